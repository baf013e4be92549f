//! Encodings of position. Rotary encoding itself is `ops::fast::rope`.

use std::f64::consts::TAU;

use mlx_spark_array::{Array, Dtype, Result, bail, ensure, select};
use mlx_spark_ops as ops;

use super::add_bias;
use crate::precision::widen;

/// `0, 1, .., count - 1` as `int32`.
pub(super) fn counting(count: usize) -> Result<Array> {
    ops::arange(0, count, 1, Dtype::I32)
}

/// The wavelengths of a rotary encoding in which only the first fraction `factor` of the pairs turn.
/// Those keep the ones that `base` gives; the rest are infinite.
pub fn partial_wavelengths(dims: usize, base: f64, factor: f64) -> Result<Array> {
    ensure!(
        factor > 0.0 && factor <= 1.0,
        "rope",
        "partial_rotary_factor {factor} is not in (0, 1]"
    );
    let features = counting(dims / 2)?.astype(Dtype::F32)? * 2.0;
    let wavelengths = ops::power(base, &features / dims as f64)?;
    select(&ops::less(features, (dims as f64 * factor).floor())?, wavelengths, f64::INFINITY)
}

/// `dims / 2` frequencies that fall geometrically from `max_freq` to `min_freq`, in radians. With
/// `full_turns`, the limits are given in turns.
pub fn sinusoidal_frequencies(
    dims: usize,
    min_freq: f64,
    max_freq: f64,
    full_turns: bool,
) -> Result<Array> {
    const OP: &str = "sinusoidal";
    ensure!(dims > 0 && dims.is_multiple_of(2), OP, "dims must be positive and even, not {dims}");
    ensure!(min_freq > 0.0 && max_freq > 0.0, OP, "the frequencies must be positive");
    let step = (min_freq / max_freq).ln() / (dims / 2 - 1).max(1) as f64;
    Ok(ops::exp(&(counting(dims / 2)? * step))? * (max_freq * if full_turns { TAU } else { 1.0 }))
}

/// The sines, then the cosines, of each position times each frequency, on a new last axis.
pub fn sinusoidal(
    positions: &Array,
    frequencies: &Array,
    scale: f64,
    cos_first: bool,
) -> Result<Array> {
    let positions = positions.expand_dims(&[positions.ndim()])?;
    let ([positions, frequencies], dtype) = widen("sinusoidal", [&positions, frequencies])?;
    let angles = positions * frequencies;
    let mut halves = [ops::sin(&angles)?, ops::cos(&angles)?];
    if cos_first {
        halves.reverse();
    }
    (ops::concatenate(&halves, -1)? * scale).astype(dtype)
}

/// Each head's ALiBi penalty for one position of distance, as `[heads, 1, 1]`.
pub fn alibi_slopes(num_heads: usize, dtype: Dtype) -> Result<Array> {
    ensure!(num_heads > 0, "alibi", "needs at least one head");
    // Heads past the largest power of two take the slopes that lie between the others'.
    let whole = (1usize << num_heads.ilog2()) as f64;
    let head = counting(num_heads)?.astype(Dtype::F32)?;
    let rank = select(&ops::less(&head, whole)?, &head + 1.0, &head + (0.5 - whole))?;
    ops::power(2.0, rank * (-8.0 / whole))?.astype(dtype)?.reshape(&[num_heads, 1, 1])
}

/// The ALiBi bias `[1, heads, end - offset, keys]` for the queries at positions `offset..end`.
pub fn alibi_bias(
    end: usize,
    keys: usize,
    num_heads: usize,
    offset: usize,
    dtype: Dtype,
) -> Result<Array> {
    let queries = end.saturating_sub(offset);
    let positions = ops::add(counting(queries)?.reshape(&[1, 1, queries, 1])?, offset)?;
    let distances = ops::abs(&ops::subtract(positions, counting(keys)?)?)?;
    ops::multiply(-distances, alibi_slopes(num_heads, Dtype::F32)?)?.astype(dtype)
}

/// Adds the ALiBi bias, and `mask`, to `[batch, heads, queries, keys]` scores whose first query is at
/// position `offset`.
pub fn alibi(scores: &Array, offset: usize, mask: Option<&Array>) -> Result<Array> {
    let &[_, heads, queries, keys] = scores.shape() else {
        bail!(Value, "alibi", "needs [batch, heads, queries, keys], not {scores:?}");
    };
    let end = queries.saturating_add(offset);
    ops::add(scores, add_bias(alibi_bias(end, keys, heads, offset, scores.dtype())?, mask)?)
}
