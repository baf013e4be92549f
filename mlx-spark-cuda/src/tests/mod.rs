//! Tests of what only this backend has: each path of each kernel against the CPU, and the ordering
//! of streams and memory. The conformance suite covers the meaning of the operations.
//!
//! They need a GPU or the simulator: `cargo xtask sim -- cargo test -p mlx-spark-cuda`.

mod arrays;
mod attention;
mod linalg;
mod products;
mod runtime;

use std::cell::Cell;
use std::sync::RwLock;

use mlx_spark_array::{Array, AxisRange, Device, Dtype, Primitive, Result, Window, with_stream};

use crate::gpu::Gpu;
use crate::jit::audit;

/// Tests that set limits or read statistics take this for writing, and the others for reading.
static PROCESS: RwLock<()> = RwLock::new(());

fn start() -> &'static Gpu {
    mlx_spark_cpu::install();
    crate::install();
    Gpu::get().expect("these tests need a GPU, or `cargo xtask sim`")
}

macro_rules! kernel_tests {
    ($($name:ident: $workload:path, hot = $hot:literal;)+) => {
        $(#[test]
        fn $name() -> Result<()> {
            let (_shared, gpu) = (PROCESS.read(), start());
            $workload()?;
            gpu.kernels.audit(concat!(stringify!($name), ".cu"), $hot);
            Ok(())
        })+

        #[test]
        fn every_kernel_file_has_a_test() {
            let tested = [$(concat!(stringify!($name), ".cu")),+];
            assert_eq!(audit::kernel_files().collect::<Vec<_>>(), tested);
        }
    };
}

kernel_tests! {
    attention: attention::attention, hot = true;
    conv: products::convolutions, hot = false;
    gated_delta: attention::gated_delta, hot = true;
    generate: arrays::generated, hot = false;
    index: arrays::indexing, hot = false;
    linalg: linalg::factorisations, hot = false;
    map: arrays::elementwise, hot = false;
    matmul: products::dense, hot = false;
    quantize: products::quantizing, hot = false;
    reduce: arrays::reductions_and_scans, hot = false;
    rope: attention::rope, hot = false;
    rows: arrays::rows, hot = false;
    sort: arrays::sorting, hot = false;
    weight_product: products::weights, hot = true;
}

/// The next word of this thread's SplitMix64 sequence.
fn word() -> u32 {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    STATE.set(STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let mixed = (STATE.get() ^ (STATE.get() >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
}

/// Values spread evenly over `range`, converted on the CPU.
fn uniform(range: std::ops::Range<f32>, shape: &[usize], dtype: Dtype) -> Array {
    let value =
        |_| range.start + (range.end - range.start) * (word() >> 8) as f32 / (1 << 24) as f32;
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    Array::from_slice(&values, shape).unwrap().astype(dtype).unwrap()
}

fn random(shape: &[usize], dtype: Dtype) -> Array {
    uniform(if dtype.is_inexact() { -1.0..1.0 } else { -50.0..50.0 }, shape, dtype)
}

fn part(x: &Array, axis: usize, range: impl Into<AxisRange>) -> Result<Array> {
    x.slice(Window::along(x.shape(), axis, range))
}

fn on_gpu(primitive: impl Into<Primitive>, inputs: &[&Array]) -> Result<Array> {
    Ok(with_stream(Device::Gpu, || Array::apply_many(primitive, inputs.iter().copied()))?.remove(0))
}

fn values(x: &Array) -> Result<Vec<f64>> {
    let real =
        if x.dtype().is_complex() { x.contiguous()?.bitcast(Dtype::F32)? } else { x.clone() };
    real.astype(Dtype::F64)?.to_vec()
}

/// Asserts that two arrays differ by at most a few roundings of the largest expected value: two for a
/// 16-bit float, whose sums are wider, and a hundred for sums taken in the dtype itself.
#[track_caller]
fn assert_close(found: &Array, expected: &Array, what: &dyn std::fmt::Debug) {
    assert_eq!(found.spec(), expected.spec(), "{what:?}");
    let relative = match expected.dtype() {
        Dtype::BF16 => 2.0 / 256.0,
        Dtype::F16 => 2.0 / 2048.0,
        Dtype::F32 | Dtype::C64 => 100.0 * f64::from(f32::EPSILON),
        Dtype::F64 => 100.0 * f64::EPSILON,
        _ => 0.0,
    };
    let (found, expected) = (values(found).unwrap(), values(expected).unwrap());
    let bound = relative
        * expected
            .iter()
            .filter(|value| value.is_finite())
            .fold(0.0, |high, value| value.abs().max(high));
    for (i, (a, b)) in found.iter().zip(&expected).enumerate() {
        assert!(
            a == b || (a - b).abs() <= bound,
            "{what:?}: element {i} is {a}, not {b} within {bound}"
        );
    }
}

/// Asserts that every output of a primitive is the same on the GPU as on the CPU.
#[track_caller]
fn agree(primitive: impl Into<Primitive>, inputs: &[&Array]) -> Result<()> {
    let primitive = primitive.into();
    let run = |device| {
        with_stream(device, || Array::apply_many(primitive.clone(), inputs.iter().copied()))
    };
    let specs: Vec<_> = inputs.iter().map(|input| input.spec()).collect();
    for (found, expected) in run(Device::Gpu)?.iter().zip(&run(Device::Cpu)?) {
        assert_close(found, expected, &(&primitive, &specs));
    }
    Ok(())
}
