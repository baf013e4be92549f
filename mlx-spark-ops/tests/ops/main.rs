//! The composed definitions against plain loops, and the bit-exact formats against MLX.

mod definitions;
mod gated_delta;
mod indexing;
mod quantization;
mod random;

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_ops as ops;

/// Standard normal values that depend only on `seed`.
fn sample(shape: &[usize], dtype: Dtype, seed: u64) -> Result<Array> {
    mlx_spark_cpu::install();
    ops::random::normal(shape, dtype, None, None, Some(&ops::random::key(seed)?))
}

#[track_caller]
fn assert_close(actual: &Array, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>().unwrap();
    assert_eq!(actual.len(), expected.len());
    for (i, (got, want)) in actual.iter().zip(expected).enumerate() {
        assert!((got - want).abs() <= tolerance * (1.0 + want.abs()), "at {i}: {got}, not {want}");
    }
}
