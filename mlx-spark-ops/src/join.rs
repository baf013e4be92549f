//! Joining, splitting, repeating and padding.

use mlx_spark_array::Primitive;

use crate::prelude::*;

/// Joins arrays along an existing axis, or without one joins the flattened arrays. Their other
/// lengths must agree, and their dtypes are promoted.
pub fn concatenate(arrays: &[Array], axis: impl Into<Option<isize>>) -> Result<Array> {
    const OP: &str = "concatenate";
    let given = axis.into();
    let Some(first) = arrays.first() else { bail!(Value, OP, "needs at least one array") };
    let axis = given.map_or(Ok(0), |axis| check::axis(OP, axis, first.ndim()))?;
    let dtype = arrays.iter().fold(first.dtype(), |all, a| all.promote(a.dtype()));
    let prepare = |a: &Array| match given {
        Some(_) => a.astype(dtype),
        None => flatten(a, 0, -1)?.astype(dtype),
    };
    match &arrays.iter().map(prepare).collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only.clone()),
        parts => Array::apply(Primitive::Concatenate(axis), parts),
    }
}

/// Joins arrays of one shape along a new axis, by default the first.
pub fn stack(arrays: &[Array], axis: impl Into<Option<isize>>) -> Result<Array> {
    const OP: &str = "stack";
    let Some(first) = arrays.first() else { bail!(Value, OP, "needs at least one array") };
    let axis = check::axis(OP, axis.into().unwrap_or(0), first.ndim() + 1)?;
    let expand = |a: &Array| {
        let (own, expected) = unobserved(|| (a.shape(), first.shape()));
        ensure!(own == expected, OP, "the shapes must be equal, but got {expected:?} and {own:?}");
        a.expand_dims(&[axis])
    };
    concatenate(&arrays.iter().map(expand).collect::<Result<Vec<_>>>()?, axis as isize)
}

/// The slices of `x` along `axis`, each without that axis. This undoes [`stack`].
pub fn unstack(x: &Array, axis: isize) -> Result<Vec<Array>> {
    let axis = check::axis("unstack", axis, x.ndim())?;
    (0..check::part_count("unstack", x.shape()[axis])?).map(|i| pick(x, axis, i)).collect()
}

/// Cuts `axis` into `sections` parts of equal length.
pub fn split(a: &Array, sections: usize, axis: isize) -> Result<Vec<Array>> {
    const OP: &str = "split";
    let axis = check::axis(OP, axis, a.ndim())?;
    let length = a.shape()[axis];
    let even = sections > 0 && length.is_multiple_of(sections);
    ensure!(even, OP, "an axis of length {length} does not split into {sections} equal parts");
    let part = length / check::part_count(OP, sections)?;
    (0..sections).map(|i| narrow(a, axis, i * part, part)).collect()
}

/// Cuts `axis` before each of `indices`, which act as the bounds of slices do.
pub fn split_at(a: &Array, indices: &[isize], axis: isize) -> Result<Vec<Array>> {
    let axis = check::axis("split", axis, a.ndim())?;
    let bounds = [&[0], indices, &[isize::MAX]].concat();
    let part = |pair: &[isize]| {
        let mut index = vec![Index::from(..); axis];
        index.push((pair[0]..pair[1]).into());
        index::get(a, &index)
    };
    bounds.windows(2).map(part).collect()
}

/// Repeats each element `repeats` times along `axis`, or along the flattened array.
pub fn repeat(array: &Array, repeats: usize, axis: impl Into<Option<isize>>) -> Result<Array> {
    let (a, axis) = check::axis_or_flat("repeat", array, axis.into())?;
    replicate("repeat", &a, axis, axis + 1, repeats)
}

/// Repeats the whole array `reps[i]` times along each axis. The shorter of the shape and `reps`
/// is extended with leading ones.
pub fn tile(a: &Array, reps: &[usize]) -> Result<Array> {
    let a = with_rank(a, reps.len())?;
    let axes = a.ndim() - reps.len()..;
    reps.iter().zip(axes).try_fold(a, |a, (&count, axis)| replicate("tile", &a, axis, axis, count))
}

/// Lengthens `axis` by `count` copies, which run along a new axis at `copies` before merging.
fn replicate(
    op: &'static str,
    a: &Array,
    axis: usize,
    copies: usize,
    count: usize,
) -> Result<Array> {
    if count == 1 {
        return Ok(a.clone());
    }
    let mut shape = a.shape().to_vec();
    shape.insert(copies, count);
    let copied = a.expand_dims(&[copies])?.broadcast_to(&shape).map_err(|error| error.in_op(op))?;
    merge_axes(&copied, axis, 2)
}

/// Moves elements `shift` places along `axis`, bringing those that leave back in at the other end.
///
/// Shifts pair up with axes, and a single one of either serves for all. Without axes, the
/// flattened array is rolled.
pub fn roll(a: &Array, shift: &[isize], axis: impl Into<Axes>) -> Result<Array> {
    const OP: &str = "roll";
    let axis = axis.into();
    let Some(axes) = axis.listed() else {
        return roll(&flatten(a, 0, -1)?, shift, 0)?.reshape(a.shape());
    };
    let count = common_shape(OP, [&[shift.len()][..], &[axes.len()]])
        .map_err(|_| error!(Value, OP, "shifts {shift:?} do not pair up with axes {axes:?}"))?[0];
    let pairs = shift.iter().cycle().zip(axes.iter().cycle()).take(count);
    pairs.into_iter().try_fold(a.clone(), |a, (shift, &given)| {
        let axis = check::axis(OP, given, a.ndim())?;
        let length = a.shape()[axis];
        let moved = shift.checked_rem_euclid(length as isize).unwrap_or(0) as usize;
        if moved == 0 {
            return Ok(a);
        }
        let kept = length - moved;
        concatenate(&[narrow(&a, axis, kept, moved)?, narrow(&a, axis, 0, kept)?], given)
    })
}

check::named_choices! {
    /// What [`pad`] adds.
    PadMode "mode" {
        /// A given value.
        #[default]
        Constant "constant",
        /// Copies of the nearest element.
        Edge "edge",
        /// The mirror image about the outermost element.
        Reflect "reflect",
        /// The mirror image about the edge, which repeats the outermost element.
        Symmetric "symmetric",
    }
}

/// Adds elements before and after each axis.
///
/// `pad_width` has a `(before, after)` pair for each axis, or one pair for all. `mode` is
/// `"constant"` for `constant_values`, `"edge"` for the nearest element, or `"reflect"` or
/// `"symmetric"` for a mirror image that leaves out or repeats the outermost element.
pub fn pad(
    a: &Array,
    pad_width: &[(usize, usize)],
    mode: PadMode,
    constant_values: impl Into<ArrayLike>,
) -> Result<Array> {
    const OP: &str = "pad";
    let paired = pad_width.len() == 1 || pad_width.len() == a.ndim();
    ensure!(paired, OP, "{} pairs of widths do not suit shape {:?}", pad_width.len(), a.shape());
    let widths = (0..a.ndim()).zip(pad_width.iter().copied().cycle());
    if mode != PadMode::Constant {
        return widths
            .into_iter()
            .try_fold(a.clone(), |a, (axis, width)| extend(a, axis, width, mode));
    }
    let (mut shape, mut inside) = (Vec::new(), Window::whole(a.shape()));
    for (axis, (before, after)) in widths {
        shape.push(check::total_length(OP, &[before, a.shape()[axis], after])?);
        inside.0[axis].start = before;
    }
    if shape == a.shape() {
        return Ok(a.clone());
    }
    full(&shape, constant_values, a.dtype())
        .map_err(|error| error.in_op(OP))?
        .slice_update(inside, a)
}

/// Pads one axis with `value`.
pub(crate) fn pad_axis(
    a: &Array,
    axis: usize,
    width: (usize, usize),
    value: impl Into<ArrayLike>,
) -> Result<Array> {
    let mut widths = vec![(0, 0); a.ndim()];
    widths[axis] = width;
    pad(a, &widths, PadMode::Constant, value)
}

/// Pads one axis with its own elements.
fn extend(a: Array, axis: usize, (before, after): (usize, usize), mode: PadMode) -> Result<Array> {
    let length = a.shape()[axis];
    let total = check::total_length("pad", &[before, length, after])?;
    if total == length {
        return Ok(a);
    }
    ensure!(length > 0, "pad", "axis {axis} is empty, so only a constant can extend it");
    let position = subtract(iota(total, Dtype::I64)?, before)?;
    let source = if mode == PadMode::Edge || length == 1 {
        minimum(maximum(position, 0)?, length - 1)?
    } else {
        let repeated = usize::from(mode == PadMode::Symmetric);
        let period = 2 * (length - 1 + repeated);
        let phase = remainder(position, period)?;
        minimum(subtract(period - repeated, &phase)?, phase)?
    };
    take(&a, &source, axis as isize)
}
