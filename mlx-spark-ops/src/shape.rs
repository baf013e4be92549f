//! Other arrangements of one array's elements. They share its memory wherever strides allow.

use mlx_spark_array::AxisRange;

use crate::prelude::*;

/// The same elements, in row-major order, under `shape`. One length may be -1, to take the rest.
pub fn reshape(a: &Array, shape: &[isize]) -> Result<Array> {
    Array::apply(View::Reshape { axis: 0, count: a.ndim(), sizes: shape.into() }, [a])
}

/// Merges the axes from `start_axis` to `end_axis`, both included. A range that overshoots the
/// array is clamped to it.
pub fn flatten(a: &Array, start_axis: isize, end_axis: isize) -> Result<Array> {
    let rank = a.ndim() as isize;
    if rank == 0 {
        return a.expand_dims(&[0]);
    }
    let start = check::axis("flatten", start_axis.max(-rank), a.ndim())?;
    let end = check::axis("flatten", end_axis.min(rank - 1), a.ndim())?;
    ensure!(start <= end, "flatten", "start_axis {start_axis} comes after end_axis {end_axis}");
    merge_axes(a, start, end - start + 1)
}

/// Splits `axis` into several with the lengths in `shape`, one of which may be -1.
pub fn unflatten(a: &Array, axis: isize, shape: &[isize]) -> Result<Array> {
    const OP: &str = "unflatten";
    let axis = check::axis(OP, axis, a.ndim())?;
    ensure!(!shape.is_empty(), OP, "the new shape must have at least one axis");
    let view = View::Reshape { axis, count: 1, sizes: shape.into() };
    Array::apply(view, [a]).map_err(|error| error.in_op(OP))
}

/// Removes the given axes, which must have length 1, or by default every axis of length 1.
pub fn squeeze(a: &Array, axis: impl Into<Axes>) -> Result<Array> {
    let axis = axis.into();
    let mut axes = axis.sorted("squeeze", a.ndim())?;
    if axis.listed().is_none() {
        axes.retain(|axis| a.shape()[*axis] == 1);
    }
    a.squeeze(&axes)
}

/// Inserts axes of length 1, at the given positions of the result.
pub fn expand_dims(a: &Array, axis: impl Into<Axes>) -> Result<Array> {
    let axis = axis.into();
    let Some(listed) = axis.listed() else { bail!(Type, "expand_dims", "the axes must be listed") };
    a.expand_dims(&axis.sorted("expand_dims", a.ndim() + listed.len())?)
}

/// Reorders the axes, so that axis `i` of the result is `axes[i]`. By default it reverses them.
pub fn transpose(a: &Array, axes: impl Into<Axes>) -> Result<Array> {
    let axes = axes.into();
    let mut order = axes.ordered("transpose", a.ndim())?;
    if axes.listed().is_none() {
        order.reverse();
    }
    a.transpose(&order)
}

/// Exchanges two axes.
pub fn swapaxes(a: &Array, axis1: isize, axis2: isize) -> Result<Array> {
    let mut order: AxisList = (0..a.ndim()).collect();
    let resolve = |axis| check::axis("swapaxes", axis, a.ndim());
    order.swap(resolve(axis1)?, resolve(axis2)?);
    a.transpose(&order)
}

/// Moves one axis to another position, keeping the order of the rest.
pub fn moveaxis(a: &Array, source: isize, destination: isize) -> Result<Array> {
    let source = check::axis("moveaxis", source, a.ndim())?;
    let mut order = other_axes(&[source], a.ndim());
    order.insert(check::axis("moveaxis", destination, a.ndim())?, source);
    a.transpose(&order)
}

/// Exchanges the last two axes.
pub fn matrix_transpose(a: &Array) -> Result<Array> {
    unobserved(|| check::trailing::<2>("matrix_transpose", "the input", a))?;
    swapaxes(a, -2, -1)
}

/// Reverses the order of the elements along `axis`.
pub fn flip(a: &Array, axis: impl Into<Axes>) -> Result<Array> {
    let mut window = Window::whole(a.shape());
    for axis in axis.into().ordered("flip", a.ndim())? {
        let len = a.shape()[axis];
        window.0[axis] = AxisRange { start: len.saturating_sub(1), step: -1, len };
    }
    a.slice(window)
}

/// Repeats `a` along new leading axes and along axes of length 1 until it has `shape`.
pub fn broadcast_to(a: impl Into<ArrayLike>, shape: &[usize]) -> Result<Array> {
    to_array(a)?.broadcast_to(shape)
}

/// The shape that arrays of all of `shapes` broadcast to.
pub fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    ensure!(!shapes.is_empty(), "broadcast_shapes", "needs at least one shape");
    common_shape("broadcast_shapes", shapes.iter().copied())
}

/// The arrays, each broadcast to their common shape.
pub fn broadcast_arrays(arrays: &[Array]) -> Result<Vec<Array>> {
    let shape = common_shape("broadcast_arrays", arrays.iter().map(Array::shape))?;
    arrays.iter().map(|a| a.broadcast_to(&shape)).collect()
}

/// Makes a scalar a vector of one element, and leaves anything else alone.
pub fn atleast_1d(a: &Array) -> Result<Array> {
    with_rank(a, 1)
}

/// Makes a scalar or a vector a matrix of one row, and leaves anything else alone.
pub fn atleast_2d(a: &Array) -> Result<Array> {
    with_rank(a, 2)
}

/// Gives an array of fewer than three axes the shape of [`atleast_2d`] and a last axis of length 1.
pub fn atleast_3d(a: &Array) -> Result<Array> {
    if a.ndim() < 3 { atleast_2d(a)?.expand_dims(&[2]) } else { Ok(a.clone()) }
}

/// A view of the elements of `a`, taken in row-major order, with any `shape` and `strides` from
/// `offset`. Strides count elements and default to row-major. The view must stay inside `a`.
pub fn as_strided(
    a: &Array,
    shape: Option<&[usize]>,
    strides: Option<&[isize]>,
    offset: usize,
) -> Result<Array> {
    let shape = shape.unwrap_or(a.shape());
    Spec::new(shape, a.dtype()).validate("as_strided")?;
    let strides = strides.map_or_else(|| mlx_spark_array::shape::row_major(shape), Into::into);
    Array::apply(View::AsStrided { shape: shape.into(), strides, offset }, [a])
}

/// The same bytes read as `dtype`. If its width differs, the last axis grows or shrinks to match.
pub fn view(a: &Array, dtype: Dtype) -> Result<Array> {
    a.bitcast(dtype)
}

/// The same values stored densely in row-major order, copied only if they are not already. The
/// result does not keep a much larger array alive.
pub fn contiguous(a: &Array) -> Result<Array> {
    a.contiguous()
}

/// The same values, which differentiation treats as constants.
pub fn stop_gradient(a: &Array) -> Result<Array> {
    a.stop_gradient()
}

/// The same values as `inputs`, whose evaluation also evaluates `dependencies`.
pub fn depends(inputs: &[Array], dependencies: &[Array]) -> Result<Vec<Array>> {
    let after = |input| Array::apply(View::Identity, std::iter::once(input).chain(dependencies));
    inputs.iter().map(after).collect()
}
