//! Attention in several heads.

use mlx_spark_array::{Array, Dtype, Result, bail, bf16, f16};
use mlx_spark_ops::{self as ops, fast};

const OP: &str = "multi_head_attention";

/// Splits the features of projected `[batch, length, features]` inputs into heads, attends in each
/// and joins the results.
///
/// `mask` broadcasts to `[batch, heads, queries, keys]`. It is added to the scores or, if boolean,
/// marks the keys that may be attended to.
pub fn multi_head_attention(
    queries: &Array,
    keys: &Array,
    values: &Array,
    num_heads: usize,
    mask: Option<&Array>,
) -> Result<Array> {
    let split = |x: &Array| match *x.shape() {
        [batch, length, features] if num_heads > 0 && features.is_multiple_of(num_heads) => {
            x.reshape(&[batch, length, num_heads, features / num_heads])?.transpose(&[0, 2, 1, 3])
        }
        _ => bail!(Value, OP, "needs [batch, length, a multiple of {num_heads}], not {x:?}"),
    };
    let (queries, keys, values) = (split(queries)?, split(keys)?, split(values)?);
    let scale = (queries.shape()[3] as f32).sqrt().recip();
    let dtype =
        |mask: &Array| if mask.dtype() == Dtype::Bool { Dtype::Bool } else { queries.dtype() };
    let mask = mask.map(|mask| mask.astype(dtype(mask))).transpose()?;
    let options = fast::AttentionOptions { mask: mask.as_ref(), ..Default::default() };
    let heads = fast::scaled_dot_product_attention(&queries, &keys, &values, scale, options)?;
    ops::flatten(&heads.transpose(&[0, 2, 1, 3])?, 2, 3)
}

/// The `[length, length]` additive mask that hides later positions, with the lowest finite value of
/// `dtype`.
pub fn causal_mask(length: usize, dtype: Dtype) -> Result<Array> {
    let lowest = match dtype {
        Dtype::F16 => f16::MIN.into(),
        Dtype::BF16 => bf16::MIN.into(),
        Dtype::F32 => f32::MIN.into(),
        Dtype::F64 => f64::MIN,
        _ => bail!(Value, "causal_mask", "needs a floating-point dtype, not {dtype}"),
    };
    ops::triu(&Array::constant(lowest, &[length, length], dtype)?, 1)
}
