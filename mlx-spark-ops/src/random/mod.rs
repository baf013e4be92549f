//! Random sampling with a counter-based generator (Threefry-2x32).
//!
//! Every sampler takes an optional key. The same key always gives the same values, on any device,
//! and they are the values that MLX draws for that key. Without a key, a sampler splits one off
//! the calling thread's [`state`].

mod continuous;
mod discrete;
mod key;

pub use continuous::*;
pub use discrete::*;
pub use key::{bits, key, next_key, seed, set_state, split, state};

use crate::prelude::*;

/// The shape to draw: `shape`, to which every parameter must broadcast, or else the parameters'
/// common shape.
fn sample_shape(
    op: &'static str,
    shape: Option<&[usize]>,
    parameters: &[&Array],
) -> Result<Vec<usize>> {
    let Some(shape) = shape else {
        return common_shape(op, parameters.iter().map(|p| p.shape()));
    };
    for parameter in parameters {
        check::broadcasts_to(op, "a parameter", parameter.shape(), shape)?;
    }
    Ok(shape.to_vec())
}

/// Uniform values in `[0, 1)`. Every dtype is made from the same 32 bits an element, so a key
/// gives the same sample, up to rounding, whatever the dtype.
fn unit_interval(shape: &[usize], dtype: Dtype, key: Option<&Array>) -> Result<Array> {
    let bits = bits(shape, key)?.astype(accumulator(dtype))?;
    let unit = multiply(bits, 2f64.powi(-32))?.astype(dtype)?;
    minimum(unit, 1.0 - check::epsilon(dtype) / 2.0)
}
