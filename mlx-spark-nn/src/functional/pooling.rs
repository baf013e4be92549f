//! Pooling. Maxima and means are separable, so each axis is pooled in turn.

use mlx_spark_array::{Array, Result, Window, ensure};
use mlx_spark_ops as ops;

use super::positions::counting;
use crate::precision::widened;

/// The largest value in each window of the axes before the channels. Padding is ignored.
pub fn max_pool(x: &Array, kernel: &[usize], stride: &[usize], padding: &[usize]) -> Result<Array> {
    pool("max_pool", x, [kernel, stride, padding], f64::NEG_INFINITY, ops::max)
}

/// The mean of each window of the axes before the channels. Padding counts as zeros.
pub fn avg_pool(x: &Array, kernel: &[usize], stride: &[usize], padding: &[usize]) -> Result<Array> {
    widened(x, |x| pool("avg_pool", x, [kernel, stride, padding], 0.0, ops::mean))
}

fn pool(
    op: &'static str,
    x: &Array,
    [kernel, stride, padding]: [&[usize]; 3],
    fill: f64,
    reduce: fn(&Array, isize, bool) -> Result<Array>,
) -> Result<Array> {
    let axes = kernel.len();
    ensure!(
        stride.len() == axes && padding.len() == axes && x.ndim() > axes,
        op,
        "kernel {kernel:?}, stride {stride:?} and padding {padding:?} do not fit {x:?}"
    );
    let mut pooled = x.clone();
    for (i, axis) in (x.ndim() - 1 - axes..x.ndim() - 1).enumerate() {
        let padded = pad(&pooled, axis, padding[i], fill)?;
        ensure!(
            stride[i] > 0 && (1..=padded.shape()[axis]).contains(&kernel[i]),
            op,
            "kernel {kernel:?} with stride {stride:?} and padding {padding:?} does not fit {x:?}"
        );
        pooled = reduce(&windows(&padded, axis, kernel[i], stride[i])?, axis as isize + 1, false)?;
    }
    Ok(pooled)
}

fn pad(x: &Array, axis: usize, width: usize, fill: f64) -> Result<Array> {
    if width == 0 {
        return Ok(x.clone());
    }
    let mut shape = x.shape().to_vec();
    shape[axis] = width;
    let edge = Array::constant(fill, &shape, x.dtype())?;
    ops::concatenate(&[edge.clone(), x.clone(), edge], axis as isize)
}

/// Replaces `axis` with two: the windows, and the positions in a window.
fn windows(x: &Array, axis: usize, kernel: usize, stride: usize) -> Result<Array> {
    let shape = x.shape();
    let count = (shape[axis] - kernel) / stride + 1;
    if stride == kernel || count == 1 {
        let tiled = [&shape[..axis], &[count, kernel], &shape[axis + 1..]].concat();
        return x.slice(Window::along(shape, axis, 0..count * kernel))?.reshape(&tiled);
    }
    let starts = ops::multiply(counting(count)?.reshape(&[count, 1])?, stride)?;
    ops::take(x, &ops::add(starts, counting(kernel)?)?, axis as isize)
}
