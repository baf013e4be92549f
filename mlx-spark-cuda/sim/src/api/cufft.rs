//! The stand-in for cuFFT, written from its documentation: dense batches of one-dimensional
//! transforms in single precision, with a work area that the caller supplies.

use super::{Code, Out, Statuses, put};
use crate::device::Device;
use crate::fault::{Result, ensure, fault};
use crate::streams::DEFAULT;
use crate::vendor::fft::{Kind, Transform};

const CUFFT: Statuses =
    Statuses { no_context: 7, invalid_handle: 1, invalid_value: 4, not_supported: 16, failed: 6 };
/// Data, real data too, must be aligned as a `cufftComplex`.
const ALIGNMENT: u64 = 8;
const WORK_BYTES: usize = 512;

struct Plan {
    allocates: bool,
    transform: Option<Transform>,
    work_area: u64,
    stream: usize,
}

fn with_plan(name: &str, plan: i32, body: impl FnOnce(&mut Plan) -> Result) -> Code {
    CUFFT.call(name, |device| body(device.objects.get(plan as usize)?))
}

#[unsafe(no_mangle)]
extern "C" fn cufftGetVersion(version: Out<i32>) -> Code {
    put(version, 12_000).map_or(CUFFT.invalid_value, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cufftCreate(plan: Out<i32>) -> Code {
    CUFFT.call("cufftCreate", |device| {
        put(
            plan,
            device.objects.insert(Plan {
                allocates: true,
                transform: None,
                work_area: 0,
                stream: DEFAULT,
            }) as i32,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftDestroy(plan: i32) -> Code {
    CUFFT.call("cufftDestroy", |device| device.objects.remove::<Plan>(plan as usize))
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetAutoAllocation(plan: i32, allocates: i32) -> Code {
    with_plan("cufftSetAutoAllocation", plan, |plan| {
        ensure!(plan.transform.is_none(), InvalidHandle, "the plan has already been made");
        plan.allocates = allocates != 0;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftMakePlanMany64(
    plan: i32,
    rank: i32,
    length: Option<&i64>,
    input_embedding: *const i64,
    _input_stride: i64,
    _input_distance: i64,
    output_embedding: *const i64,
    _output_stride: i64,
    _output_distance: i64,
    kind: u32,
    batch: i64,
    work_bytes: Out<usize>,
) -> Code {
    with_plan("cufftMakePlanMany64", plan, |plan| {
        ensure!(plan.transform.is_none(), InvalidHandle, "a plan can be made only once");
        let is_dense = input_embedding.is_null() && output_embedding.is_null();
        ensure!(
            rank == 1 && is_dense && !plan.allocates,
            NotSupported,
            "the simulator does not know this form of plan"
        );
        let length = length.copied().unwrap_or_default();
        ensure!(
            length > 0 && batch > 0,
            InvalidValue,
            "a plan cannot have {batch} transforms of length {length}"
        );
        let kind = match kind {
            0x29 => Kind::ComplexToComplex,
            0x2a => Kind::RealToComplex,
            0x2c => Kind::ComplexToReal,
            _ => {
                return Err(fault!(
                    NotSupported,
                    "the simulator does not know transform type {kind:#x}"
                ));
            }
        };
        plan.transform = Some(Transform { kind, length: length as usize, batch: batch as usize });
        put(work_bytes, WORK_BYTES)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetWorkArea(plan: i32, work_area: u64) -> Code {
    with_plan("cufftSetWorkArea", plan, |plan| {
        plan.work_area = work_area;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetStream(plan: i32, stream: usize) -> Code {
    with_plan("cufftSetStream", plan, |plan| {
        plan.stream = stream;
        Ok(())
    })
}

fn execute(
    device: &mut Device,
    plan: i32,
    kind: Kind,
    [input, output]: [u64; 2],
    sign: i32,
) -> Result {
    let &mut Plan { transform, work_area, stream, .. } = device.objects.get(plan as usize)?;
    let transform = transform.filter(|transform| transform.kind == kind);
    let transform =
        transform.ok_or_else(|| fault!(InvalidHandle, "the plan was not made for {kind:?}"))?;
    ensure!(sign.abs() == 1, InvalidValue, "{sign} is not a direction");
    ensure!(
        (input | output | work_area).is_multiple_of(ALIGNMENT),
        InvalidValue,
        "a pointer is not aligned as a complex value"
    );
    let [read, written] = transform.bytes().map(|bytes| bytes as u64);
    let is_apart = input + read <= output || output + written <= input;
    // A real transform in place would need a padded layout.
    ensure!(
        is_apart || input == output && kind == Kind::ComplexToComplex,
        NotSupported,
        "the input and the output overlap"
    );
    device.submit_library("cuFFT", stream, (work_area, WORK_BYTES), move |memory| {
        transform.run(memory, input, output, sign.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftExecC2C(plan: i32, input: u64, output: u64, sign: i32) -> Code {
    CUFFT.call("cufftExecC2C", |device| {
        execute(device, plan, Kind::ComplexToComplex, [input, output], sign)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftExecR2C(plan: i32, input: u64, output: u64) -> Code {
    CUFFT.call("cufftExecR2C", |device| {
        execute(device, plan, Kind::RealToComplex, [input, output], -1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftExecC2R(plan: i32, input: u64, output: u64) -> Code {
    CUFFT.call("cufftExecC2R", |device| {
        execute(device, plan, Kind::ComplexToReal, [input, output], 1)
    })
}
