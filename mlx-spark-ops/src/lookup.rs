//! Reading and writing at positions held in arrays.
//!
//! A negative index counts from the end. One that is out of range is an `Index` error when the
//! result is evaluated.

use mlx_spark_array::ScatterOp;

use crate::prelude::*;

/// Looks up several neighbouring axes at once, the first of which is `axis`.
///
/// The index arrays broadcast together, and their shape takes the place of the indexed axes.
pub fn gather(a: &Array, indices: &[Array], axis: isize) -> Result<Array> {
    let axis = check::axis("gather", axis, a.ndim())?;
    let indices = align("gather", indices, axis)?;
    Array::apply(Kernel::Gather { axis }, [a].into_iter().chain(&indices))
}

/// A copy of `a` with `updates` combined into the places that [`gather`] would read.
pub fn scatter(
    a: &Array,
    indices: &[Array],
    updates: impl Into<ArrayLike>,
    axis: isize,
    op: ScatterOp,
) -> Result<Array> {
    let axis = check::axis("scatter", axis, a.ndim())?;
    let (updates, indices) = (cast(updates, a.dtype())?, align("scatter", indices, axis)?);
    Array::apply(Kernel::Scatter { op, axis }, [a, &updates].into_iter().chain(&indices))
}

/// Gives index arrays one dtype, one rank, and `batch` more leading axes.
fn align(op: &'static str, indices: &[Array], batch: usize) -> Result<Vec<Array>> {
    let rank = batch + indices.iter().map(Array::ndim).max().unwrap_or(0);
    let mixed = indices.iter().any(|index| index.dtype() != indices[0].dtype());
    let align = |index: &Array| {
        check::integers(op, "indices", index)?;
        with_rank(&if mixed { saturate(index, Dtype::I64)? } else { index.clone() }, rank)
    };
    indices.iter().map(align).collect()
}

/// Converts indices to a signed dtype such that those out of range stay out of range.
pub(crate) fn saturate(indices: &Array, dtype: Dtype) -> Result<Array> {
    let mut indices = indices.clone();
    if let Some((from, to)) = indices.dtype().integer_range().zip(dtype.integer_range()) {
        if from.0 < to.0 {
            indices = maximum(indices, to.0 as i64)?;
        }
        if from.1 > to.1 {
            indices = minimum(indices, to.1 as i64)?;
        }
    }
    indices.astype(dtype)
}

/// The slices of `a` at `indices` along `axis`, or without an axis the elements of the flattened
/// array. The shape of `indices` takes the place of that axis.
pub fn take(a: &Array, indices: &Array, axis: impl Into<Option<isize>>) -> Result<Array> {
    let (a, axis) = check::axis_or_flat("take", a, axis.into())?;
    gather(&a, std::slice::from_ref(indices), axis as isize).map_err(|error| error.in_op("take"))
}

/// `a` and `indices`, the former broadcast against the latter on every axis but `axis`.
fn along_axis(
    op: &'static str,
    a: &Array,
    indices: &Array,
    axis: Option<isize>,
) -> Result<(Array, usize)> {
    let (a, axis) = check::axis_or_flat(op, a, axis)?;
    ensure!(
        a.ndim() == indices.ndim(),
        op,
        "indices of shape {:?} must have as many axes as the array, of shape {:?}",
        indices.shape(),
        a.shape()
    );
    let mut others = indices.shape().to_vec();
    others[axis] = 1;
    let shape = common_shape(op, [a.shape(), &others])?;
    Ok((if shape == a.shape() { a } else { broadcast_to(a, &shape)? }, axis))
}

/// Looks up each row along `axis` with its own indices, such as those from [`argsort`].
///
/// `indices` has as many axes as `a`, and the other axes broadcast. Without an axis, `a` is
/// flattened first.
pub fn take_along_axis(
    a: &Array,
    indices: &Array,
    axis: impl Into<Option<isize>>,
) -> Result<Array> {
    const OP: &str = "take_along_axis";
    check::integers(OP, "indices", indices)?;
    let (a, axis) = along_axis(OP, a, indices, axis.into())?;
    let later: AxisList = (axis + 1..a.ndim()).collect();
    if later.iter().all(|&later| indices.shape()[later] == 1) {
        // One index serves a whole block, which a backend copies in one piece.
        return Array::apply(Kernel::Gather { axis }, [&a, &indices.squeeze(&later)?]);
    }
    let turn = |x: &Array| swapaxes(x, axis as isize, -1);
    turn(&Array::apply(Kernel::Gather { axis: a.ndim() - 1 }, [&turn(&a)?, &turn(indices)?])?)
}

/// A copy of `a` with `values` written where [`take_along_axis`] would read. Of several writes to
/// one place, the last stays.
pub fn put_along_axis(
    a: &Array,
    indices: &Array,
    values: &Array,
    axis: impl Into<Option<isize>>,
) -> Result<Array> {
    const OP: &str = "put_along_axis";
    let given = axis.into();
    let (target, axis) = along_axis(OP, a, indices, given)?;
    if indices.size() == 0 {
        return Ok(a.clone());
    }
    let turn = |x: &Array| swapaxes(x, axis as isize, -1);
    let values = with_rank(&values.astype(a.dtype())?, target.ndim())?;
    let kernel = Kernel::Scatter { op: ScatterOp::Replace, axis: target.ndim() - 1 };
    let written = Array::apply(kernel, [&turn(&target)?, &turn(&values)?, &turn(indices)?]);
    let written = turn(&written.map_err(|error| error.in_op(OP))?)?;
    if given.is_none() { written.reshape(a.shape()) } else { Ok(written) }
}

/// For each of `axes`, that axis and the positions of a block of `size` from its start index.
fn block_positions(
    op: &'static str,
    a: &Array,
    starts: &Array,
    axes: &[isize],
    size: &[usize],
) -> Result<Vec<(usize, Array)>> {
    let axes = Axes::from(axes).ordered(op, a.ndim())?;
    check::integers(op, "the start indices", starts)?;
    ensure!(
        starts.ndim() <= 1 && starts.size() == axes.len(),
        op,
        "{} axes need as many start indices, but got shape {:?}",
        axes.len(),
        starts.shape()
    );
    let fits = size.len() == a.ndim() && size.iter().zip(a.shape()).all(|(part, all)| part <= all);
    ensure!(fits, op, "a block of shape {size:?} does not fit in shape {:?}", a.shape());
    let starts = saturate(&with_rank(starts, 1)?, Dtype::I64)?;
    let positions = |(i, &axis): (usize, &usize)| {
        Ok((axis, add(pick(&starts, 0, i)?, iota(size[axis], Dtype::I64)?)?))
    };
    axes.iter().enumerate().map(positions).collect()
}

/// The block of shape `slice_size` that begins at `start_indices` on `axes`, and at 0 on the
/// others. As the start is an array, a compiled function can move it without tracing again.
pub fn slice(
    a: &Array,
    start_indices: &Array,
    axes: &[isize],
    slice_size: &[usize],
) -> Result<Array> {
    let positions = block_positions("slice", a, start_indices, axes, slice_size)?;
    let mut block = a.clone();
    for (axis, &length) in slice_size.iter().enumerate() {
        block = match positions.iter().find(|(moved, _)| *moved == axis) {
            Some((_, positions)) => take(&block, positions, axis as isize)?,
            None => narrow(&block, axis, 0, length)?,
        };
    }
    Ok(block)
}

/// A copy of `a` with `update` written over the block that begins at `start_indices` on `axes`,
/// and at 0 on the others. If nothing else holds `a`, it is written in place.
pub fn slice_update(
    a: &Array,
    update: &Array,
    start_indices: &Array,
    axes: &[isize],
) -> Result<Array> {
    let size = [&a.shape()[..a.ndim().saturating_sub(update.ndim())], update.shape()].concat();
    let mut positions = block_positions("slice_update", a, start_indices, axes, &size)?;
    positions.sort_by_key(|(axis, _)| *axis);
    let mut index: Vec<Index> = size.iter().map(|&length| (..length as isize).into()).collect();
    // Indexing every axis between the first and last that move keeps the axes in their order.
    if let Some(((first, _), (last, _))) = positions.first().zip(positions.last()) {
        for axis in *first..=*last {
            let along = match positions.iter().find(|(moved, _)| *moved == axis) {
                Some((_, positions)) => positions.clone(),
                None => iota(size[axis], Dtype::I64)?,
            };
            let shape = [vec![size[axis]], vec![1; last - axis]].concat();
            index[axis] = Index::Array(along.reshape(&shape)?);
        }
    }
    index::set(a, &index, update)
}

/// The `uint32` coordinates of the non-zero elements, in row-major order: one array for each axis.
///
/// Their length depends on the values, so this evaluates `a`, and cannot be compiled or mapped.
pub fn nonzero(a: &Array) -> Result<Vec<Array>> {
    const OP: &str = "nonzero";
    ensure!(a.ndim() > 0, OP, "a scalar has no coordinates");
    ensure!(a.size() <= u32::MAX as usize, OP, "shape {:?} has positions beyond uint32", a.shape());
    let mask = flatten(&a.astype(Dtype::Bool)?, 0, -1)?;
    let counts = mask.astype(Dtype::U32)?;
    let count = sum(&counts, 0, false)?.item::<u32>().map_err(|error| error.in_op(OP))? as usize;

    // Zeros all go to one spare slot.
    let slots = r#where(mask, cumsum(&counts, 0, false, false, None)?, count)?;
    let places = iota(a.size(), Dtype::U32)?;
    let flat = scatter(&zeros(&[count + 1], Dtype::U32)?, &[slots], places, 0, ScatterOp::Replace)?;
    let flat = narrow(&flat, 0, 0, count)?;
    let strides = mlx_spark_array::shape::row_major(a.shape());
    let coordinate =
        |(&stride, &length): (&isize, &usize)| remainder(floor_divide(&flat, stride)?, length);
    strides.iter().zip(a.shape()).map(coordinate).collect()
}
