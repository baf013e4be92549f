//! Convolution layers of one to three spatial axes. Each list of sizes has one entry for each axis,
//! or one for all.

use mlx_spark_array::{Array, Result, bail};
use mlx_spark_ops as ops;

use super::add_bias;

fn per_axis<const N: usize>(sizes: &[usize]) -> Result<[usize; N]> {
    match (sizes, sizes.try_into()) {
        (&[size], _) => Ok([size; N]),
        (_, Ok(sizes)) => Ok(sizes),
        _ => bail!(Value, "conv", "the sizes {sizes:?} do not fit {N} spatial axes"),
    }
}

fn per_axes<const N: usize, const M: usize>(lists: [&[usize]; M]) -> Result<[[usize; N]; M]> {
    let mut sizes = [[0; N]; M];
    for (slot, list) in sizes.iter_mut().zip(lists) {
        *slot = per_axis(list)?;
    }
    Ok(sizes)
}

/// Convolves `[batch, spatial.., channels]` with `[outputs, kernel.., channels / groups]`.
pub fn conv(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    stride: &[usize],
    padding: &[usize],
    dilation: &[usize],
    groups: usize,
) -> Result<Array> {
    let sizes = [stride, padding, dilation];
    let y = match weight.ndim() {
        3 => per_axes(sizes).and_then(|[[s], [p], [d]]| ops::conv1d(x, weight, s, p, d, groups)),
        4 => per_axes(sizes).and_then(|[s, p, d]| ops::conv2d(x, weight, s, p, d, groups)),
        _ => per_axes(sizes).and_then(|[s, p, d]| ops::conv3d(x, weight, s, p, d, groups)),
    };
    add_bias(y?, bias)
}

/// The transpose of [`conv`]. `output_padding` lengthens each axis of the result at its end.
pub fn conv_transpose(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    stride: &[usize],
    padding: &[usize],
    dilation: &[usize],
    output_padding: &[usize],
) -> Result<Array> {
    use ops::{conv_transpose1d as one, conv_transpose2d as two, conv_transpose3d as three};
    let sizes = [stride, padding, dilation, output_padding];
    let y = match weight.ndim() {
        3 => per_axes(sizes).and_then(|[[s], [p], [d], [o]]| one(x, weight, s, p, d, o, 1)),
        4 => per_axes(sizes).and_then(|[s, p, d, o]| two(x, weight, s, p, d, o, 1)),
        _ => per_axes(sizes).and_then(|[s, p, d, o]| three(x, weight, s, p, d, o, 1)),
    };
    add_bias(y?, bias)
}
