//! New arrays of constants and ranges.

use crate::prelude::*;

/// An array of `shape` filled with `vals`, which broadcasts to it. The dtype is that of `vals`
/// unless one is given.
pub fn full(
    shape: &[usize],
    vals: impl Into<ArrayLike>,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    filled(shape, vals.into(), dtype.into())
}

fn filled(shape: &[usize], vals: ArrayLike, dtype: Option<Dtype>) -> Result<Array> {
    let is_number = matches!(vals, ArrayLike::Scalar(_));
    let vals = match dtype {
        Some(dtype) => vals.into_dtype("full", dtype)?,
        None => vals.into_array()?,
    };
    match vals.as_constant() {
        Some(number) if is_number => Array::constant(number, shape, vals.dtype()),
        _ => vals.broadcast_to(shape).map_err(|error| error.in_op("full")),
    }
}

/// An array of zeros, `float32` unless another dtype is given.
pub fn zeros(shape: &[usize], dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    Array::constant(0, shape, dtype.into().unwrap_or(Dtype::F32))
}

/// An array of ones, `float32` unless another dtype is given.
pub fn ones(shape: &[usize], dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    Array::constant(1, shape, dtype.into().unwrap_or(Dtype::F32))
}

/// An array filled with `vals`, with the shape of `a` and by default its dtype.
pub fn full_like(
    a: &Array,
    vals: impl Into<ArrayLike>,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    full(a.shape(), vals, dtype.into().unwrap_or(a.dtype()))
}

/// An array of zeros with the shape of `a` and by default its dtype.
pub fn zeros_like(a: &Array, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    full_like(a, 0, dtype)
}

/// An array of ones with the shape of `a` and by default its dtype.
pub fn ones_like(a: &Array, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    full_like(a, 1, dtype)
}

/// The numbers `start, start + step, ..` that come before `stop`; fewer than 2^31 of them.
///
/// The dtype defaults to `float32` if any argument is a float, and otherwise to `int32`, or to
/// `int64` if an argument needs it. An integer dtype truncates the first two values and continues
/// with their difference.
pub fn arange(
    start: impl Into<Scalar>,
    stop: impl Into<Scalar>,
    step: impl Into<Scalar>,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    range([start.into(), stop.into(), step.into()], dtype.into())
}

fn range(bounds: [Scalar; 3], dtype: Option<Dtype>) -> Result<Array> {
    const OP: &str = "arange";
    let natural = bounds.iter().fold(Dtype::I32, |all, bound| all.promote(bound.default_dtype()));
    let dtype = dtype.unwrap_or(natural);
    ensure!(dtype != Dtype::Bool, OP, "cannot count in bool");
    ensure!(!natural.is_complex(), OP, "the bounds and the step must be real");
    let len = range_length(bounds)?;
    let [start, _, step] = bounds;
    let (start, step, counted) = match (start, step) {
        _ if dtype.is_inexact() => (start, step, dtype.accumulator()),
        (Scalar::Int(_), Scalar::Int(_)) => (start, step, dtype),
        _ => {
            let (first, second) = (start.to_f64(), start.to_f64() + step.to_f64());
            let step = (second as i128).wrapping_sub(first as i128);
            (Scalar::Int(first as i128), Scalar::Int(step), dtype)
        }
    };
    // These constants wrap, so that a negative step works in an unsigned dtype.
    let constant = |value| Array::constant(value, &[], counted);
    let mut values = iota(len, counted)?;
    if step.to_f64() != 1.0 && len > 1 {
        values = multiply(values, constant(step)?)?;
    }
    if start.to_f64() != 0.0 {
        values = add(values, constant(start)?)?;
    }
    values.astype(dtype)
}

fn range_length(bounds: [Scalar; 3]) -> Result<usize> {
    const OP: &str = "arange";
    let [start, stop, step] = bounds.map(Scalar::to_f64);
    let valid = start.is_finite() && stop.is_finite() && !step.is_nan() && step != 0.0;
    ensure!(valid, OP, "cannot count from {start} to {stop} in steps of {step}");
    let length = match bounds {
        [Scalar::Int(start), Scalar::Int(stop), Scalar::Int(step)] => {
            let distance = stop.saturating_sub(start).saturating_mul(step.signum()).max(0);
            distance.unsigned_abs().div_ceil(step.unsigned_abs()) as f64
        }
        _ if (stop - start) * step.signum() > 0.0 => ((stop - start) / step).ceil().max(1.0),
        _ => 0.0,
    };
    ensure!(
        length <= f64::from(i32::MAX),
        OP,
        "{length} values are too many; the limit is 2^31 - 1"
    );
    Ok(length as usize)
}

/// `num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint` is
/// set. The dtype is `float32` unless another is given.
pub fn linspace(
    start: f64,
    stop: f64,
    num: usize,
    endpoint: bool,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    let dtype = dtype.into().unwrap_or(Dtype::F32);
    let intervals = num.saturating_sub(usize::from(endpoint)).max(1) as f64;
    let wide = accumulator(dtype).to_real();
    let index = iota(num, wide)?;
    // Measuring from the nearer end makes both ends exact.
    let offset = |steps: &Array| match dtype.is_inexact() {
        true => multiply(steps, stop / intervals - start / intervals),
        // Dividing last keeps whole results whole, so that truncation does not lower them.
        false => divide(multiply(steps, stop - start)?, intervals),
    };
    let from_start = add(offset(&index)?, start)?;
    let from_stop = add(offset(&subtract(&index, intervals)?)?, stop)?;
    r#where(less(index, intervals / 2.0)?, from_start, from_stop)?.astype(dtype)
}

check::named_choices! {
    /// The order of the first two axes of a [`meshgrid`].
    GridIndexing "indexing" {
        /// The first vector runs along columns and the second along rows, as on a plot.
        #[default]
        Cartesian "xy",
        /// Each vector runs along the axis of its own position.
        Matrix "ij",
    }
}

/// Coordinate arrays for the grid that the flattened `arrays` span.
///
/// With `sparse`, they keep length 1 on the other axes. `indexing` is `"ij"`, or `"xy"` to swap
/// the first two axes.
pub fn meshgrid(arrays: &[Array], sparse: bool, indexing: GridIndexing) -> Result<Vec<Array>> {
    let swapped = indexing == GridIndexing::Cartesian && arrays.len() > 1;
    let along_own_axis = |(i, a): (usize, &Array)| {
        let mut shape = vec![1; arrays.len()];
        shape[if swapped && i < 2 { 1 - i } else { i }] = a.size();
        a.reshape(&shape)
    };
    let vectors = arrays.iter().enumerate().map(along_own_axis).collect::<Result<Vec<_>>>()?;
    if sparse { Ok(vectors) } else { broadcast_arrays(&vectors) }
}
