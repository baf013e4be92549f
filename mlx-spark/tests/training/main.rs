//! Modules, optimizers, files and conversion, through the Rust API. The formulas are compared with
//! NumPy in the Python package's tests.

mod convert;
mod files;
mod modules;
mod resume;

use std::fmt::Debug;

use mlx_spark::ops::random;
use mlx_spark::{Array, Device, Dtype, Result};

fn start() {
    mlx_spark::init_on(Device::Cpu).unwrap();
    random::seed(7).unwrap();
}

fn normal(shape: &[usize]) -> Array {
    random::normal(shape, Dtype::F32, None, None, None).unwrap()
}

#[track_caller]
fn assert_close(a: &Array, b: &Array, tolerance: f32) {
    assert_eq!(a.shape(), b.shape());
    for (a, b) in a.to_vec::<f32>().unwrap().into_iter().zip(b.to_vec::<f32>().unwrap()) {
        assert!((a - b).abs() <= tolerance, "{a} is not {b}");
    }
}

#[track_caller]
fn assert_refused<T: Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
