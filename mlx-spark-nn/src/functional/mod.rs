//! The formula of each layer, as a function of its input and parameters. Channels come last.

mod attention;
mod convolution;
mod dense;
mod normalization;
mod pooling;
mod positions;
mod recurrent;
mod upsample;

use mlx_spark_array::shape::resolve_axis;
use mlx_spark_array::{Array, Result, Window, ensure};

pub use attention::{causal_mask, multi_head_attention};
pub use convolution::{conv, conv_transpose};
pub use dense::{bilinear, dropout, linear, lora, lora_weight};
pub use normalization::{
    batch_norm, batch_statistics, group_norm, instance_norm, running_statistics,
};
pub use pooling::{avg_pool, max_pool};
pub use positions::{
    alibi, alibi_bias, alibi_slopes, partial_wavelengths, sinusoidal, sinusoidal_frequencies,
};
pub use recurrent::{gru, lstm, rnn};
pub use upsample::{Interpolation, upsample};

/// `x + bias`, if there is a bias.
pub fn add_bias(x: Array, bias: Option<&Array>) -> Result<Array> {
    match bias {
        Some(bias) => mlx_spark_ops::add(x, bias),
        None => Ok(x),
    }
}

/// Cuts `axis` into `N` parts of one size.
pub(crate) fn equal_parts<const N: usize>(
    op: &'static str,
    x: &Array,
    axis: isize,
) -> Result<[Array; N]> {
    let axis = resolve_axis(op, axis, x.ndim())?;
    let size = x.shape()[axis];
    ensure!(size.is_multiple_of(N), op, "cannot cut an axis of size {size} into {N} equal parts");
    let mut parts = std::array::from_fn(|_| x.clone());
    for (i, part) in parts.iter_mut().enumerate() {
        *part = x.slice(Window::along(x.shape(), axis, i * size / N..(i + 1) * size / N))?;
    }
    Ok(parts)
}
