//! Reductions. Floats accumulate pairwise in `float32` or better.

use mlx_spark_array::ReduceOp;

use crate::prelude::*;

/// Reduces increasing `axes` into `dtype`.
fn reduce(op: ReduceOp, a: &Array, axes: &[usize], dtype: Dtype, keepdims: bool) -> Result<Array> {
    if axes.is_empty() {
        return a.astype(dtype);
    }
    let reduced = Array::apply(Kernel::Reduce { op, axes: axes.into(), dtype }, [a])?;
    drop_axes(reduced, axes, keepdims)
}

/// Removes the increasing `axes`, which have length 1, unless they are to be kept.
pub(crate) fn drop_axes(a: Array, axes: &[usize], keepdims: bool) -> Result<Array> {
    if keepdims { Ok(a) } else { a.squeeze(axes) }
}

/// The dtype of a sum or product: narrow integers widen to 32 bits.
fn total_dtype(dtype: Dtype) -> Dtype {
    match dtype {
        Dtype::Bool | Dtype::I8 | Dtype::I16 => Dtype::I32,
        Dtype::U8 | Dtype::U16 => Dtype::U32,
        _ => dtype,
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $op:ident $dtype:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
            let axes = axis.into().sorted(stringify!($name), a.ndim())?;
            let dtype: fn(Dtype) -> Dtype = $dtype;
            reduce(ReduceOp::$op, a, &axes, dtype(a.dtype()), keepdims)
        }
    )+};
}

reductions! {
    /// The sum over `axis`. Booleans and integers narrower than 32 bits are widened to 32 bits.
    sum Sum total_dtype;
    /// The product over `axis`. Booleans and integers narrower than 32 bits are widened to 32 bits.
    prod Prod total_dtype;

    /// Whether every element over `axis` is non-zero.
    all Min |_| Dtype::Bool;
    /// Whether any element over `axis` is non-zero.
    any Max |_| Dtype::Bool;
}

fn extreme(
    name: &'static str,
    op: ReduceOp,
    a: &Array,
    axis: Axes,
    keepdims: bool,
) -> Result<Array> {
    let axes = axis.sorted(name, a.ndim())?;
    let has_elements = unobserved(|| axes.iter().all(|&axis| a.shape()[axis] > 0));
    ensure!(has_elements, name, "axes {axes:?} of shape {:?} hold no elements", a.shape());
    reduce(op, a, &axes, a.dtype(), keepdims)
}

/// The largest element over `axis`, or NaN if there is one.
pub fn max(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    extreme("max", ReduceOp::Max, a, axis.into(), keepdims)
}

/// The smallest element over `axis`, or NaN if there is one.
pub fn min(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    extreme("min", ReduceOp::Min, a, axis.into(), keepdims)
}

/// The smallest and the largest element over `axis`.
pub fn minmax(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<(Array, Array)> {
    let axis = axis.into();
    Ok((min(a, axis.clone(), keepdims)?, max(a, axis, keepdims)?))
}

/// How many elements over `axis` are non-zero, as `int32`.
pub fn count_nonzero(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    let axes = axis.into().sorted("count_nonzero", a.ndim())?;
    reduce(ReduceOp::Sum, &a.astype(Dtype::Bool)?, &axes, Dtype::I32, keepdims)
}

/// The sum over `axes` divided by their size less `ddof`, left in the accumulator's dtype so that
/// a 16-bit sum cannot overflow.
fn average(a: &Array, axes: &[usize], ddof: f64, keepdims: bool) -> Result<Array> {
    let dtype = accumulator(a.dtype());
    let total = reduce(ReduceOp::Sum, a, axes, dtype, keepdims)?;
    let count: usize = axes.iter().map(|&axis| a.shape()[axis]).product();
    divide(total, (count as f64 - ddof).max(0.0))
}

/// The mean over `axis`. Integers give `float32`.
pub fn mean(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    let axes = axis.into().sorted("mean", a.ndim())?;
    average(a, &axes, 0.0, keepdims)?.astype(a.dtype().to_inexact())
}

fn variance(op: &'static str, a: &Array, axis: Axes, keepdims: bool, ddof: isize) -> Result<Array> {
    let axes = axis.sorted(op, a.ndim())?;
    let deviations = subtract(a, average(a, &axes, 0.0, true)?)?;
    average(&squared_magnitude(&deviations)?, &axes, ddof as f64, keepdims)
}

/// The variance over `axis`: the summed squared distance from the mean, divided by the number of
/// elements less `ddof`.
pub fn var(a: &Array, axis: impl Into<Axes>, keepdims: bool, ddof: isize) -> Result<Array> {
    variance("var", a, axis.into(), keepdims, ddof)?.astype(a.dtype().to_inexact().to_real())
}

/// The standard deviation over `axis`: the square root of [`var`].
pub fn std(a: &Array, axis: impl Into<Axes>, keepdims: bool, ddof: isize) -> Result<Array> {
    let deviation = sqrt(&variance("std", a, axis.into(), keepdims, ddof)?)?;
    deviation.astype(a.dtype().to_inexact().to_real())
}

/// The middle element over `axis`, or the mean of the middle two. Any NaN makes it NaN.
pub fn median(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    const OP: &str = "median";
    let axes = axis.into().sorted(OP, a.ndim())?;
    let length: usize = axes.iter().map(|&axis| a.shape()[axis]).product();
    ensure!(length > 0, OP, "axes {axes:?} of shape {:?} hold no elements", a.shape());
    let kept = other_axes(&axes, a.ndim());
    let rows = merge_axes(&a.transpose(&[&kept[..], &axes].concat())?, kept.len(), axes.len())?;
    let sorted = sort(&rows, -1)?;
    let at = |position| pick(&sorted, kept.len(), position)?.astype(accumulator(a.dtype()));
    let mut middle = at(length / 2)?;
    if length.is_multiple_of(2) {
        // Halving first keeps the mean of two huge values finite.
        middle = add(multiply(middle, 0.5)?, multiply(at(length / 2 - 1)?, 0.5)?)?;
    }
    let last = at(length - 1)?;
    let median = r#where(isnan(&last)?, last, middle)?.astype(a.dtype().to_inexact())?;
    if keepdims { median.expand_dims(&axes) } else { Ok(median) }
}

fn arg_reduce(max: bool, a: &Array, axis: Option<isize>, keepdims: bool) -> Result<Array> {
    let (x, along) = check::axis_or_flat(if max { "argmax" } else { "argmin" }, a, axis)?;
    let positions = Array::apply(Kernel::ArgReduce { max, axis: along }, [&x])?;
    match axis {
        None if keepdims => positions.reshape(&vec![1; a.ndim()]),
        _ => drop_axes(positions, &[along], keepdims),
    }
}

/// The `uint32` position of the first largest element, or of the first NaN, along `axis`.
/// Without an axis, it is a position in the flattened array.
pub fn argmax(a: &Array, axis: impl Into<Option<isize>>, keepdims: bool) -> Result<Array> {
    arg_reduce(true, a, axis.into(), keepdims)
}

/// The `uint32` position of the first smallest element, or of the first NaN, along `axis`.
/// Without an axis, it is a position in the flattened array.
pub fn argmin(a: &Array, axis: impl Into<Option<isize>>, keepdims: bool) -> Result<Array> {
    arg_reduce(false, a, axis.into(), keepdims)
}
