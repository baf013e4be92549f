//! The evaluator, the transforms and `compile`, on the CPU.

mod compile;
mod custom;
mod evaluation;
mod export;
mod rules;
mod transforms;

use mlx_spark::{Array, Device, Dtype, Stream, StreamGuard};

/// Gives the test a stream of its own, so that the counters are its own too.
fn start() -> StreamGuard {
    mlx_spark::init_on(Device::Cpu).unwrap();
    Stream::new(Device::Cpu).unwrap().enter()
}

fn vector(values: &[f64]) -> Array {
    Array::from_slice(values, &[values.len()]).unwrap()
}

fn scalar(value: f64) -> Array {
    Array::from_slice(&[value], &[]).unwrap()
}

/// The elements as real numbers; a complex one gives two.
fn values(array: &Array) -> Vec<f64> {
    let flat = array.reshape(&[array.size()]).unwrap();
    if array.dtype().is_complex() { flat.bitcast(Dtype::F32).unwrap() } else { flat }
        .to_vec()
        .unwrap()
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (i, (a, b)) in got.iter().zip(want).enumerate() {
        assert!(
            a == b || (a - b).abs() <= tolerance * (1.0 + b.abs()),
            "element {i}: {got:?} is not {want:?}"
        );
    }
}
