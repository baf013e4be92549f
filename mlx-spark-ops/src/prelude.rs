//! What every module imports: the core's types, this crate's functions, and small helpers on
//! axes that count from the front.

pub(crate) use mlx_spark_array::{
    Array, ArrayLike, Axes as AxisList, Dtype, Error, FastOp, Kernel, Result, Scalar, Spec,
    Strides, View, Window, bail, bf16, ensure, error, f16, unobserved,
};
use mlx_spark_array::{Element, shape};

pub(crate) use crate::index::Index;
pub(crate) use crate::*;

/// The dtype in which floating results of `dtype` are computed.
pub(crate) fn accumulator(dtype: Dtype) -> Dtype {
    dtype.to_inexact().accumulator()
}

pub(crate) fn cast(value: impl Into<ArrayLike>, dtype: Dtype) -> Result<Array> {
    value.into().into_dtype("astype", dtype)
}

pub(crate) fn to_array(value: impl Into<ArrayLike>) -> Result<Array> {
    value.into().into_array()
}

pub(crate) fn vector<T: Element>(values: &[T]) -> Result<Array> {
    Array::from_slice(values, &[values.len()])
}

/// `0, 1, .. len - 1`.
pub(crate) fn iota(len: usize, dtype: Dtype) -> Result<Array> {
    let wide = len > i32::MAX as usize || dtype == Dtype::I64;
    let counted = if wide { Dtype::I64 } else { Dtype::I32 };
    Array::apply(Kernel::Iota { len, dtype: counted }, [])?.astype(dtype)
}

/// `|a|^2`, without the square root that a complex magnitude takes.
pub(crate) fn squared_magnitude(a: &Array) -> Result<Array> {
    if a.dtype().is_complex() { add(square(&real(a)?)?, square(&imag(a)?)?) } else { square(a) }
}

pub(crate) fn common_shape<'a>(
    op: &'static str,
    shapes: impl IntoIterator<Item = &'a [usize]>,
) -> Result<Vec<usize>> {
    shapes
        .into_iter()
        .try_fold(Vec::new(), |all, one| Ok(shape::broadcast(op, &all, one)?.to_vec()))
}

/// Counts a position on an axis of `length` from the front.
pub(crate) fn position(op: &'static str, given: isize, length: usize) -> Result<usize> {
    shape::resolve_axis(op, given, length).map_err(|_| {
        error!(Index, op, "index {given} is out of range for an axis of length {length}")
    })
}

pub(crate) fn other_axes(axes: &[usize], rank: usize) -> AxisList {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

/// `len` positions of `axis`, from `start`.
pub(crate) fn narrow(a: &Array, axis: usize, start: usize, len: usize) -> Result<Array> {
    if len == a.shape()[axis] {
        return Ok(a.clone());
    }
    a.slice(Window::along(a.shape(), axis, start..start + len))
}

/// One position of `axis`, which is removed.
pub(crate) fn pick(a: &Array, axis: usize, position: usize) -> Result<Array> {
    narrow(a, axis, position, 1)?.squeeze(&[axis])
}

/// `a` with leading axes of length 1 added until it has `rank`.
pub(crate) fn with_rank(a: &Array, rank: usize) -> Result<Array> {
    a.expand_dims(&AxisList::from_iter(0..rank.saturating_sub(a.ndim())))
}

/// Merges `count` axes from `axis` into one. With a count of 0, that is a new axis.
pub(crate) fn merge_axes(a: &Array, axis: usize, count: usize) -> Result<Array> {
    if count == 1 {
        return Ok(a.clone());
    }
    Array::apply(View::Reshape { axis, count, sizes: Strides::from_elem(-1, 1) }, [a])
}
