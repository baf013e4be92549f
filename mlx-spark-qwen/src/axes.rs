//! Shorthands for shapes whose rank is known.

use std::ops::Range;

use mlx_spark_array::{Array, Result, Window};

use crate::error::invalid;

/// The part of `x` that `range` selects on `axis`.
pub(crate) fn narrow(x: &Array, axis: usize, range: Range<usize>) -> Result<Array> {
    if range == (0..x.shape()[axis]) {
        return Ok(x.clone());
    }
    x.slice(Window::along(x.shape(), axis, range))
}

/// The last `count` steps of `x`, whose axis 1 is time.
pub(crate) fn last_steps(x: &Array, count: usize) -> Result<Array> {
    let steps = x.shape()[1];
    narrow(x, 1, steps - count..steps)
}

/// The sizes of `x`, which must have `N` axes.
pub(crate) fn dims<const N: usize>(x: &Array) -> Result<[usize; N]> {
    let wrong = |_| invalid(format!("expected an array with {N} axes, got shape {:?}", x.shape()));
    x.shape().try_into().map_err(wrong)
}

/// `[B, T, H, D]` as `[B, H, T, D]`, and back.
pub(crate) fn swap_heads_and_steps(x: &Array) -> Result<Array> {
    x.transpose(&[0, 2, 1, 3])
}

/// One sequence of token ids, as `[1, T]`.
pub(crate) fn token_row(tokens: &[u32]) -> Result<Array> {
    Array::from_slice(tokens, &[1, tokens.len()])
}
