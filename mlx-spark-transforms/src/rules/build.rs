//! Short forms of the primitives that rules are written in. Axes count from the front.

use mlx_spark_array::{
    Array, ArrayLike, Axes, AxisRange, BinaryOp, Dtype, Kernel, ReduceOp, Result, UnaryOp, Window,
    binary, select,
};

pub(crate) fn zeros_like(array: &Array) -> Result<Array> {
    Array::constant(0, array.shape(), array.dtype())
}

pub(super) fn equal(a: &Array, b: impl Into<ArrayLike>) -> Result<Array> {
    binary(BinaryOp::Equal, a, b)
}

pub(super) fn less(a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<Array> {
    binary(BinaryOp::Less, a, b)
}

pub(super) fn conjugate(array: &Array) -> Result<Array> {
    array.unary(UnaryOp::Conjugate)
}

/// The reduction over increasing `axes`, which stay with size 1.
pub(super) fn reduce(op: ReduceOp, array: &Array, axes: &[usize]) -> Result<Array> {
    if axes.is_empty() {
        return Ok(array.clone());
    }
    Array::apply(Kernel::Reduce { op, axes: Axes::from_slice(axes), dtype: array.dtype() }, [array])
}

/// Undoes a broadcast from `shape`, by summing over the repeated axes.
pub(crate) fn sum_to(array: &Array, shape: &[usize]) -> Result<Array> {
    if array.shape() == shape {
        return Ok(array.clone());
    }
    let added = array.ndim() - shape.len();
    let repeated =
        |&axis: &usize| array.shape()[axis] != if axis < added { 1 } else { shape[axis - added] };
    let add = if array.dtype() == Dtype::Bool { ReduceOp::Max } else { ReduceOp::Sum };
    reduce(add, array, &(0..array.ndim()).filter(repeated).collect::<Axes>())?.reshape(shape)
}

pub(crate) fn move_axis(array: &Array, from: usize, to: usize) -> Result<Array> {
    let mut order: Axes = (0..array.ndim()).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    array.transpose(&order)
}

/// `array` with the first axis of `sized`: its own if it is `batched`, or else a repetition.
pub(crate) fn with_batch_axis(array: &Array, batched: bool, sized: &Array) -> Result<Array> {
    if batched {
        Ok(array.clone())
    } else {
        array.broadcast_to(&[&sized.shape()[..1], array.shape()].concat())
    }
}

/// `array` reversed along `axes`.
pub(super) fn flip(array: &Array, axes: impl IntoIterator<Item = usize>) -> Result<Array> {
    let mut window = Window::whole(array.shape());
    for axis in axes {
        let len = array.shape()[axis];
        window.0[axis] = AxisRange { start: len.saturating_sub(1), step: -1, len };
    }
    array.slice(window)
}

/// `0, 1, ..` in row-major order, under `shape`.
pub(super) fn positions(shape: &[usize]) -> Result<Array> {
    let len = shape.iter().product();
    let dtype = if len <= i32::MAX as usize { Dtype::I32 } else { Dtype::I64 };
    Array::apply(Kernel::Iota { len, dtype }, [])?.reshape(shape)
}

/// Each position on `axis`, shaped to broadcast against `array`.
pub(super) fn positions_along(array: &Array, axis: usize) -> Result<Array> {
    let mut shape = vec![1; array.ndim()];
    shape[axis] = array.shape()[axis];
    positions(&shape)
}

pub(crate) fn identity_matrix(rows: usize, columns: usize, dtype: Dtype) -> Result<Array> {
    equal(&positions(&[rows, 1])?, positions(&[columns])?)?.astype(dtype)
}

/// `array`'s elements at `indices` along `axis`; the other axes correspond.
pub(super) fn take_along(array: &Array, indices: &Array, axis: usize) -> Result<Array> {
    let last = array.ndim() - 1;
    let taken = Array::apply(
        Kernel::Gather { axis: last },
        [&move_axis(array, axis, last)?, &move_axis(indices, axis, last)?],
    )?;
    move_axis(&taken, last, axis)
}

pub(super) fn matmul(a: &Array, b: &Array) -> Result<Array> {
    Array::apply(Kernel::Matmul, [a, b])
}

/// The last two axes swapped.
pub(super) fn transposed(matrix: &Array) -> Result<Array> {
    move_axis(matrix, matrix.ndim() - 1, matrix.ndim() - 2)
}

/// The conjugate transpose.
pub(super) fn adjoint(matrix: &Array) -> Result<Array> {
    transposed(&conjugate(matrix)?)
}

/// `array` where `mask` is true and zero elsewhere, even where `array` is not finite.
pub(super) fn masked(mask: &Array, array: &Array) -> Result<Array> {
    select(mask, array, 0)
}
