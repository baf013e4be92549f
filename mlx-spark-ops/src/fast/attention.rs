//! Scaled dot-product attention.

use mlx_spark_array::Attention;

use super::{dispatch_one, is_fused};
use crate::prelude::*;

const OP: &str = "scaled_dot_product_attention";

/// Which keys each query sees. The last query stands at the position of the last key.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions<'a> {
    /// Hides the keys after a query's position.
    pub causal: bool,
    /// Hides the keys that are this far from a query's position, or further.
    pub window_size: Option<usize>,
    /// Booleans that are true where a key is seen, or numbers to add to the scores. It broadcasts
    /// to `[B, H, T, S]`.
    pub mask: Option<&'a Array>,
    /// One more score for each head, `[H]`, that takes a share of the weight but has no value.
    pub sinks: Option<&'a Array>,
    /// Makes it an error if the device has no kernel, since the definition stores every score.
    pub force_fused: bool,
}

impl AttentionOptions<'_> {
    /// Each query sees the keys up to its own position.
    pub const CAUSAL: Self =
        Self { causal: true, window_size: None, mask: None, sinks: None, force_fused: false };
}

/// `softmax(scale * q k^T) v` for queries `[B, H, T, D]`, keys `[B, G, S, D]` and values
/// `[B, G, S, E]`, giving `[B, H, T, E]`.
///
/// `G` must divide `H`, and each key head serves `H / G` neighbouring query heads. A query that
/// sees no key gives zeros.
pub fn scaled_dot_product_attention(
    q: &Array,
    k: &Array,
    v: &Array,
    scale: f32,
    options: AttentionOptions,
) -> Result<Array> {
    let AttentionOptions { causal, window_size: window, mask, sinks, force_fused } = options;
    let dtype = q.dtype().promote(k.dtype()).promote(v.dtype());
    let without_widening = |name: &str, extra: &Array| {
        let own = extra.dtype();
        ensure!(own.promote(dtype) == dtype, OP, "{name} of {own} would widen the {dtype} result");
        extra.astype(dtype)
    };
    let mut inputs = vec![q.astype(dtype)?, k.astype(dtype)?, v.astype(dtype)?];
    if let Some(mask) = mask {
        let is_boolean = mask.dtype() == Dtype::Bool;
        inputs.push(if is_boolean { mask.clone() } else { without_widening("a mask", mask)? });
    }
    inputs.extend(sinks.map(|sinks| without_widening("sinks", sinks)).transpose()?);

    let (mask, sinks) = (mask.is_some(), sinks.is_some());
    let op = FastOp::Attention(Attention { scale, causal, window, mask, sinks });
    ensure!(
        !force_fused || is_fused(&op, &inputs)?,
        OP,
        "this device has no fused kernel for {dtype} queries {:?} and values {:?} with these options",
        q.shape(),
        v.shape()
    );
    dispatch_one(op, &inputs)
}

pub(super) fn compose(settings: Attention, inputs: &[Array]) -> Result<Array> {
    let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
    let [batch, heads, queries, _] = check::dims(OP, "q", q)?;
    let [_, key_heads, keys, value_width] = check::dims(OP, "v", v)?;
    let wide = q.dtype().accumulator();
    // The queries that share a key head are the rows of one product.
    let grouped =
        |x: &Array| x.reshape(&[batch, key_heads, heads / key_heads * queries, x.shape()[3]]);

    let scaled = grouped(&multiply(q.astype(wide)?, settings.scale)?)?;
    let scores = matmul(&scaled, &matrix_transpose(k)?)?.reshape(&[batch, heads, queries, keys])?;
    let mut scores = hide_by_position(settings, scores, queries, keys)?;
    if settings.mask {
        scores = match inputs[3].dtype() {
            Dtype::Bool => r#where(&inputs[3], scores, f64::NEG_INFINITY)?,
            _ => add(scores, &inputs[3])?,
        };
    }
    if settings.sinks {
        let sinks = inputs[inputs.len() - 1].expand_dims(&[1, 2])?;
        scores = concatenate(&[scores, sinks.broadcast_to(&[batch, heads, queries, 1])?], 3)?;
    }
    let weights = exp(&subtract(&scores, shift(&scores, &[3])?)?)?;
    let total = sum(&weights, 3, true)?;
    let mixed = matmul(&grouped(&narrow(&weights, 3, 0, keys)?)?, v)?;
    let mixed = mixed.reshape(&[batch, heads, queries, value_width])?;
    divide(mixed, r#where(equal(&total, 0.0)?, 1.0, total)?)?.astype(q.dtype())
}

fn hide_by_position(
    settings: Attention,
    mut scores: Array,
    queries: usize,
    keys: usize,
) -> Result<Array> {
    let position = add(iota(queries, Dtype::I64)?, keys as i64 - queries as i64)?;
    let age = subtract(position.expand_dims(&[1])?, iota(keys, Dtype::I64)?)?;
    if settings.causal {
        scores = r#where(greater_equal(&age, 0)?, scores, f64::NEG_INFINITY)?;
    }
    if let Some(window) = settings.window {
        let near = less(abs(&age)?, window.min(keys + queries))?;
        scores = r#where(near, scores, f64::NEG_INFINITY)?;
    }
    Ok(scores)
}
