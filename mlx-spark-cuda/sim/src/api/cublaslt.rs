//! The stand-in for cuBLASLt, written from its documentation.
//!
//! The algorithm that it offers uses every liberty that the preference grants: it needs the
//! alignment that was promised and a workspace, and it is valid only for the problem it was found for.

use super::{Code, Out, Statuses, put};
use crate::device::Device;
use crate::fault::{Fault, Result, ensure, fault};
use crate::float::Format;
use crate::memory::Place;
use crate::vendor::gemm::{Gemm, Operation};
use crate::vendor::{Element, Layout};

const CUBLAS: Statuses =
    Statuses { no_context: 1, invalid_handle: 7, invalid_value: 7, not_supported: 15, failed: 13 };
/// What the search assumes of each matrix unless told otherwise, and what a workspace needs.
const FULL_ALIGNMENT: u64 = 256;
const WORKSPACE_BYTES: u64 = 1024;

struct Library;

#[derive(Clone, Copy)]
struct Preference {
    workspace_bytes: u64,
    /// Of A, B, C and D.
    alignments: [u64; 4],
}

struct Algorithm(Gemm, Preference);

/// A `cublasLtMatmulHeuristicResult_t`. The first word of its algorithm is a handle.
#[derive(Default)]
#[repr(C)]
struct Heuristic {
    algorithm: [usize; 8],
    workspace_bytes: u64,
    state: Code,
    waves: f32,
    reserved: [i32; 4],
}

/// The value of an attribute, which must have exactly the size that the header gives it.
struct Attribute {
    value: *const u8,
    len: usize,
}

impl Attribute {
    /// # Safety
    /// `value` points to `len` readable bytes.
    unsafe fn read<T: Copy + Into<i64>>(&self) -> Result<u64> {
        ensure!(
            self.len == size_of::<T>(),
            InvalidValue,
            "the attribute has {} bytes, not {}",
            size_of::<T>(),
            self.len
        );
        // SAFETY: the caller's promise, and any bits are an integer.
        let value = unsafe { self.value.cast::<T>().read_unaligned() }.into();
        value
            .try_into()
            .map_err(|_| fault!(NotSupported, "the simulator does not accept a negative attribute"))
    }
}

fn unknown_attribute(attribute: u32) -> Fault {
    fault!(NotSupported, "the simulator does not know attribute {attribute}")
}

impl Device {
    fn gemm(&mut self, library: usize, operation: usize, layouts: [usize; 4]) -> Result<Gemm> {
        self.objects.get::<Library>(library)?;
        let [a, b, c, d] = layouts.map(|layout| self.objects.get::<Layout>(layout).copied());
        let gemm = Gemm { operation: *self.objects.get(operation)?, layouts: [a?, b?, c?, d?] };
        gemm.check().map(|()| gemm)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    130_000
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(library: Out<usize>) -> Code {
    CUBLAS.call("cublasLtCreate", |device| put(library, device.objects.insert(Library)))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(operation: Out<usize>, compute: u32, scale: u32) -> Code {
    CUBLAS.call("cublasLtMatmulDescCreate", |device| {
        let compute = match compute {
            68 | 69 => Format::F32,
            70 | 71 => Format::F64,
            _ => {
                return Err(fault!(
                    NotSupported,
                    "the simulator does not know compute type {compute}"
                ));
            }
        };
        put(
            operation,
            device.objects.insert(Operation {
                compute,
                scale: Element::from_code(scale)?,
                transposed: [false; 2],
            }),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulDescSetAttribute(
    operation: usize,
    attribute: u32,
    value: *const u8,
    len: usize,
) -> Code {
    CUBLAS.call("cublasLtMatmulDescSetAttribute", |device| {
        // Attributes 3 and 4 are the operations on A and B.
        let transposed = &mut device.objects.get::<Operation>(operation)?.transposed;
        let transposed = transposed
            .get_mut(attribute.wrapping_sub(3) as usize)
            .ok_or_else(|| unknown_attribute(attribute))?;
        // SAFETY: the caller gives the size of its value.
        let code = unsafe { Attribute { value, len }.read::<i32>()? };
        ensure!(code <= 1, NotSupported, "the simulator does not know operation {code}");
        *transposed = code == 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    layout: Out<usize>,
    element: u32,
    rows: usize,
    columns: usize,
    leading: i64,
) -> Code {
    CUBLAS.call("cublasLtMatrixLayoutCreate", |device| {
        let sizes = 1..=i32::MAX as usize;
        ensure!(
            sizes.contains(&rows) && sizes.contains(&columns),
            InvalidValue,
            "a matrix cannot be {rows} x {columns}"
        );
        ensure!(
            leading >= rows as i64,
            InvalidValue,
            "the leading dimension {leading} is less than the {rows} rows"
        );
        let (element, leading) = (Element::from_code(element)?, leading as usize);
        put(
            layout,
            device.objects.insert(Layout {
                element,
                rows,
                columns,
                leading,
                batch: 1,
                batch_stride: 0,
            }),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatrixLayoutSetAttribute(
    layout: usize,
    attribute: u32,
    value: *const u8,
    len: usize,
) -> Code {
    CUBLAS.call("cublasLtMatrixLayoutSetAttribute", |device| {
        let (layout, value) = (device.objects.get::<Layout>(layout)?, Attribute { value, len });
        // SAFETY: the caller gives the size of its value.
        unsafe {
            match attribute {
                5 => layout.batch = value.read::<i32>()? as usize,
                6 => layout.batch_stride = value.read::<i64>()? as usize,
                _ => return Err(unknown_attribute(attribute)),
            }
        }
        ensure!(layout.batch > 0, InvalidValue, "a batch cannot be empty");
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(preference: Out<usize>) -> Code {
    CUBLAS.call("cublasLtMatmulPreferenceCreate", |device| {
        put(
            preference,
            device
                .objects
                .insert(Preference { workspace_bytes: 0, alignments: [FULL_ALIGNMENT; 4] }),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmulPreferenceSetAttribute(
    preference: usize,
    attribute: u32,
    value: *const u8,
    len: usize,
) -> Code {
    CUBLAS.call("cublasLtMatmulPreferenceSetAttribute", |device| {
        let (preference, value) =
            (device.objects.get::<Preference>(preference)?, Attribute { value, len });
        // SAFETY: the caller gives the size of its value.
        unsafe {
            match attribute {
                1 => preference.workspace_bytes = value.read::<i64>()?.min(WORKSPACE_BYTES),
                // The reduction schemes: sums are never split here.
                3 => _ = value.read::<u32>()?,
                5..=8 => preference.alignments[attribute as usize - 5] = value.read::<u32>()?,
                _ => return Err(unknown_attribute(attribute)),
            }
        }
        ensure!(
            preference.alignments.iter().all(|bytes| bytes.is_power_of_two()),
            InvalidValue,
            "an alignment is not a power of two"
        );
        Ok(())
    })
}

macro_rules! destructors {
    ($($name:ident: $object:ty),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: usize) -> Code {
            // These objects live on the host, so they need no context.
            let code = super::with_device(stringify!($name), |device| device.objects.remove::<$object>(handle));
            if code == 0 { 0 } else { CUBLAS.invalid_handle }
        }
    )+};
}

destructors! {
    cublasLtDestroy: Library,
    cublasLtMatmulDescDestroy: Operation,
    cublasLtMatrixLayoutDestroy: Layout,
    cublasLtMatmulPreferenceDestroy: Preference
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    library: usize,
    operation: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    preference: usize,
    wanted: i32,
    results: Out<Heuristic>,
    found: Out<i32>,
) -> Code {
    CUBLAS.call("cublasLtMatmulAlgoGetHeuristic", |device| {
        ensure!(wanted > 0, InvalidValue, "no algorithm was asked for");
        let (gemm, preference) = (
            device.gemm(library, operation, [a, b, c, d])?,
            *device.objects.get::<Preference>(preference)?,
        );
        let mut best =
            Heuristic { workspace_bytes: preference.workspace_bytes, ..Heuristic::default() };
        best.algorithm[0] = device.objects.insert(Algorithm(gemm, preference));
        put(results, best)?;
        put(found, 1)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasLtMatmul(
    library: usize,
    operation: usize,
    alpha: *const u8,
    a: u64,
    a_layout: usize,
    b: u64,
    b_layout: usize,
    beta: *const u8,
    c: u64,
    c_layout: usize,
    d: u64,
    d_layout: usize,
    algorithm: Option<&usize>,
    workspace: u64,
    workspace_bytes: u64,
    stream: usize,
) -> Code {
    CUBLAS.call("cublasLtMatmul", |device| {
        let (gemm, matrices) = (
            device.gemm(library, operation, [a_layout, b_layout, c_layout, d_layout])?,
            [a, b, c, d],
        );
        let algorithm = algorithm.ok_or_else(|| {
            fault!(NotSupported, "the simulator needs an algorithm from the heuristic")
        })?;
        let &mut Algorithm(planned, preference) = device.objects.get(*algorithm)?;
        ensure!(planned == gemm, NotSupported, "the algorithm was found for another problem");
        for (((name, address), alignment), layout) in
            "ABCD".chars().zip(matrices).zip(preference.alignments).zip(gemm.layouts)
        {
            let alignment = alignment.clamp(layout.element.bytes() as u64, FULL_ALIGNMENT);
            ensure!(
                address.is_multiple_of(alignment),
                NotSupported,
                "{name} at {address:#x} is not aligned to {alignment} bytes"
            );
        }
        ensure!(
            c != d || gemm.layouts[2] == gemm.layouts[3],
            InvalidValue,
            "C and D are one matrix with two layouts"
        );
        ensure!(a != d && b != d, InvalidValue, "D is also a factor");
        let needed = preference.workspace_bytes;
        ensure!(
            workspace_bytes >= needed,
            InvalidValue,
            "the algorithm needs a workspace of {needed} bytes"
        );
        ensure!(
            workspace.is_multiple_of(FULL_ALIGNMENT),
            InvalidValue,
            "the workspace is not aligned to 256 bytes"
        );
        if workspace_bytes > 0 {
            device.check_range(workspace, workspace_bytes as usize, Place::Device)?;
        }
        ensure!(!alpha.is_null() && !beta.is_null(), InvalidValue, "alpha or beta is null");
        let scale = gemm.operation.scale;
        let [alpha, beta] = [alpha, beta].map(|value| {
            // SAFETY: the caller gives host values of the scale type.
            let mut parts =
                scale.decode(unsafe { std::slice::from_raw_parts(value, scale.bytes()) });
            [(); 2].map(|()| parts.next().unwrap_or_default())
        });
        device.submit_library(
            "cublasLtMatmul",
            stream,
            (workspace, needed as usize),
            move |memory| gemm.run(memory, matrices, alpha, beta),
        )
    })
}
