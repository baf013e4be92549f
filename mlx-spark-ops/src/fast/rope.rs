//! Rotary position embeddings.

use mlx_spark_array::Rope;

use super::dispatch_one;
use crate::prelude::*;

const OP: &str = "rope";

/// Rotates pairs of the first `dims` features of `a` (`[B, .., T, D]`) by their token's position.
///
/// Pair `i` of token `t` turns by `(offset + t) * scale / period`. The period is
/// `base^(2i / dims)` or `freqs[i]`; give exactly one of the two. The pair is features `2i` and
/// `2i + 1` if `traditional`, and otherwise `i` and `i + dims / 2`. `offset` is one integer, or
/// one for each of the `B` sequences.
pub fn rope(
    a: &Array,
    dims: usize,
    traditional: bool,
    base: Option<f32>,
    scale: f32,
    offset: impl Into<ArrayLike>,
    freqs: Option<&Array>,
) -> Result<Array> {
    rotate(Rope { dims, traditional, base, scale }, a, &to_array(offset)?, freqs)
}

fn rotate(settings: Rope, a: &Array, offset: &Array, freqs: Option<&Array>) -> Result<Array> {
    ensure!(a.ndim() >= 3, OP, "the input needs at least 3 axes, not shape {:?}", a.shape());
    ensure!(settings.base.is_some() != freqs.is_some(), OP, "give exactly one of base and freqs");
    check::integers(OP, "the offsets", offset)?;
    let heads = a.ndim() - 3;
    let mut inputs = vec![merge_axes(a, 1, heads)?, with_rank(&saturate(offset, Dtype::I32)?, 1)?];
    inputs.extend(freqs.map(|freqs| freqs.astype(Dtype::F32)).transpose()?);
    let turned = dispatch_one(FastOp::Rope(settings), &inputs)?;
    match heads {
        0 => turned.squeeze(&[1]),
        1 => Ok(turned),
        _ => turned.reshape(a.shape()),
    }
}

pub(super) fn compose(
    settings: Rope,
    x: &Array,
    offsets: &Array,
    periods: Option<&Array>,
) -> Result<Array> {
    let Rope { dims, traditional, base, scale } = settings;
    let [_, _, tokens, width] = check::dims(OP, "x", x)?;
    let wide = x.dtype().accumulator();
    let periods = match periods {
        Some(periods) => periods.astype(wide)?,
        None => power(base.unwrap_or(1.0), divide(iota(dims / 2, wide)?, dims / 2)?)?,
    };
    let positions = add(offsets.expand_dims(&[1, 2])?, iota(tokens, Dtype::I64)?)?.astype(wide)?;
    let angles = divide(multiply(positions, scale)?.expand_dims(&[3])?, periods)?;
    let (cos, sin) = (cos(&angles)?, sin(&angles)?);

    let (pairs, member) = if traditional { ([-1, 2], 4) } else { ([2, -1], 3) };
    let pairs = unflatten(&narrow(x, 3, 0, dims)?, 3, &pairs)?;
    let (a, b) = (pick(&pairs, member, 0)?, pick(&pairs, member, 1)?);
    let first = subtract(multiply(&a, &cos)?, multiply(&b, &sin)?)?.astype(x.dtype())?;
    let second = add(multiply(b, cos)?, multiply(a, sin)?)?.astype(x.dtype())?;
    let turned = merge_axes(&stack(&[first, second], member as isize)?, 3, 2)?;
    if dims == width {
        Ok(turned)
    } else {
        concatenate(&[turned, narrow(x, 3, dims, width - dims)?], 3)
    }
}
