//! Indexing with NumPy's rules. Arrays are values, so writing returns a new array; it reuses the
//! old one's memory when nothing else holds it.
//!
//! ```
//! # use mlx_spark_ops::{self as ops, idx, index::{self, Index}};
//! # mlx_spark_cpu::install();
//! let a = ops::zeros(&[4, 6], None)?;
//! let a = index::set(&a, &idx![.., -1], 1.0)?;
//! let corner = index::get(&a, &idx![2.., Index::NewAxis, 4..])?;
//! assert_eq!(corner.shape(), [2, 1, 2]);
//! # Ok::<(), mlx_spark_array::Error>(())
//! ```

mod plan;

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use mlx_spark_array::ScatterOp;
use plan::Plan;

use crate::prelude::*;

const OP: &str = "index";

/// One entry of an index. Negative positions count from the end.
#[derive(Clone, Debug)]
pub enum Index {
    /// One position; the axis is removed.
    At(isize),
    /// Evenly spaced positions. The bounds are clamped to the axis.
    Slice {
        /// The first position, by default the end that `step` leads away from.
        start: Option<isize>,
        /// The position to stop before.
        stop: Option<isize>,
        /// The distance between positions, which must not be 0.
        step: isize,
    },
    /// All of as many axes as the other entries leave.
    Ellipsis,
    /// A new axis of length 1.
    NewAxis,
    /// Integer positions on one axis, or a boolean mask over as many axes as it has.
    Array(Array),
}

/// Builds an array of [`Index`](crate::index::Index) from positions, ranges and arrays.
#[macro_export]
macro_rules! idx {
    ($($entry:expr),* $(,)?) => { [$($crate::index::Index::from($entry)),*] };
}

macro_rules! index_from {
    ($($source:ty, $convert:expr;)+) => {$(
        impl From<$source> for Index {
            fn from(value: $source) -> Self {
                let convert: fn($source) -> Self = $convert;
                convert(value)
            }
        }
    )+};
}

index_from! {
    isize, Self::At;
    Array, Self::Array;
    &Array, |array| Self::Array(array.clone());
    RangeFull, |_| Self::Slice { start: None, stop: None, step: 1 };
    Range<isize>, |r| Self::Slice { start: Some(r.start), stop: Some(r.end), step: 1 };
    RangeFrom<isize>, |r| Self::Slice { start: Some(r.start), stop: None, step: 1 };
    RangeTo<isize>, |r| Self::Slice { start: None, stop: Some(r.end), step: 1 };
}

/// How [`update`] combines a value with the element in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Adds the value.
    Add,
    /// Subtracts the value.
    Subtract,
    /// Multiplies by the value.
    Multiply,
    /// Divides by the value.
    Divide,
    /// Keeps the larger.
    Maximum,
    /// Keeps the smaller.
    Minimum,
}

/// `a[index]`. Reading through a boolean mask evaluates the mask, since it decides the shape.
pub fn get(a: &Array, index: &[Index]) -> Result<Array> {
    Plan::new(a.shape(), index)?.read(a)
}

/// `a` after `a[index] = value`. The value is cast to `a`'s dtype and broadcast.
pub fn set(a: &Array, index: &[Index], value: impl Into<ArrayLike>) -> Result<Array> {
    let value = cast(value, a.dtype())?;
    match index {
        [Index::Array(mask)] if mask.dtype() == Dtype::Bool && value.size() > 0 => {
            set_masked(a, mask, &value)
        }
        _ => Plan::new(a.shape(), index)?.write(a, &value, ScatterOp::Replace),
    }
}

/// `a` with `value` combined into `a[index]`. A place that the index names several times is
/// updated each time.
pub fn update(
    a: &Array,
    index: &[Index],
    value: impl Into<ArrayLike>,
    how: Update,
) -> Result<Array> {
    let plan = Plan::new(a.shape(), index)?;
    let dtype = if how == Update::Divide { a.dtype().to_inexact() } else { a.dtype() };
    let value = cast(value, dtype)?;
    if !plan.has_arrays() {
        let old = plan.read(a)?;
        let value = fit(&value, old.shape())?;
        let new = match how {
            Update::Add => add(old, value),
            Update::Subtract => subtract(old, value),
            Update::Multiply => multiply(old, value),
            Update::Divide => divide(old, value),
            Update::Maximum => maximum(old, value),
            Update::Minimum => minimum(old, value),
        };
        return plan.write(a, &new?.astype(a.dtype())?, ScatterOp::Replace);
    }
    match how {
        Update::Add => plan.write(a, &value, ScatterOp::Add),
        Update::Subtract => plan.write(a, &negative(&value)?, ScatterOp::Add),
        Update::Multiply => plan.write(a, &value, ScatterOp::Multiply),
        Update::Maximum => plan.write(a, &value, ScatterOp::Max),
        Update::Minimum => plan.write(a, &value, ScatterOp::Min),
        Update::Divide => {
            let divisors = plan.write(&ones_like(a, dtype)?, &value, ScatterOp::Multiply)?;
            let quotients = divide(a, &divisors)?.astype(a.dtype())?;
            // Large integers would not survive a division by 1 in floating point.
            if dtype == a.dtype() {
                Ok(quotients)
            } else {
                r#where(equal(divisors, 1)?, a, quotients)
            }
        }
    }
}

/// Writes through a lone mask without evaluating it, so that this can be compiled and mapped.
/// Values beyond the number of true entries are ignored.
fn set_masked(a: &Array, mask: &Array, value: &Array) -> Result<Array> {
    plan::check_mask(mask, a.shape())?;
    let rest = &a.shape()[mask.ndim()..];
    let spread = |x: &Array| expand_dims(x, Axes::resolved(&Vec::from_iter(mask.ndim()..a.ndim())));
    let value = without_leading_ones(value, rest.len())?;
    if value.ndim() <= rest.len() {
        return r#where(spread(mask)?, fit(&value, rest)?, a);
    }
    let rows = fit(&value, &[&value.shape()[..1], rest].concat())?;
    let order = cumsum(mask, None, false, false, None)?.reshape(mask.shape())?;
    r#where(spread(mask)?, take(&rows, &r#where(mask, order, 0)?, 0)?, a)
}

/// Drops leading axes of length 1 until `rank` are left, or the first is longer.
fn without_leading_ones(value: &Array, rank: usize) -> Result<Array> {
    let spare = 0..value.ndim().saturating_sub(rank);
    let axes: AxisList = spare.take_while(|&axis| value.shape()[axis] == 1).collect();
    value.squeeze(&axes)
}

/// `value`, checked to broadcast to `shape`.
fn fit(value: &Array, shape: &[usize]) -> Result<Array> {
    let value = without_leading_ones(value, shape.len())?;
    check::broadcasts_to(OP, "a value", value.shape(), shape)?;
    Ok(value)
}
