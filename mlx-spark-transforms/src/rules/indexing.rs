//! The derivatives of gathers, scatters and sorts.

use mlx_spark_array::{Array, Kernel, Result, ScatterOp, ensure, select};

use super::build::{equal, masked, positions, take_along, zeros_like};
use super::{Call, Derivatives};

/// Refuses to differentiate with respect to index arrays.
pub(super) fn check_indices(
    call: &Call,
    mut differentiated: impl Iterator<Item = bool>,
) -> Result<()> {
    ensure!(
        !differentiated.any(|index| index),
        call.primitive.name(),
        "has no derivative with respect to its indices; pass them through stop_gradient"
    );
    Ok(())
}

/// The places that a gather reads or a scatter writes.
struct Places<'a> {
    axis: usize,
    indices: &'a [Array],
}

impl Places<'_> {
    fn gather(&self, source: &Array) -> Result<Array> {
        Array::apply(Kernel::Gather { axis: self.axis }, [source].into_iter().chain(self.indices))
    }

    fn scatter(&self, op: ScatterOp, target: &Array, updates: &Array) -> Result<Array> {
        let updates = updates.astype(target.dtype())?;
        Array::apply(
            Kernel::Scatter { op, axis: self.axis },
            [target, &updates].into_iter().chain(self.indices),
        )
    }
}

/// `sum` plus the cotangent of the gather's source.
pub(super) fn gather_vjp(
    axis: usize,
    call: &Call,
    cotangent: &Array,
    sum: &Array,
) -> Result<Array> {
    Places { axis, indices: &call.inputs[1..] }.scatter(ScatterOp::Add, sum, cotangent)
}

/// Whether the scatter is linear in its target and updates.
pub(super) fn is_linear(op: ScatterOp) -> bool {
    matches!(op, ScatterOp::Replace | ScatterOp::Add)
}

pub(super) fn scatter_vjp(
    op: ScatterOp,
    axis: usize,
    call: &Call,
    cotangent: &Array,
) -> Result<Derivatives> {
    let places = Places { axis, indices: &call.inputs[2..] };
    let of_updates = places.gather(cotangent)?;
    if op == ScatterOp::Add {
        return Ok(vec![Some(cotangent.clone()), Some(of_updates)]);
    }
    // Of updates to one place only the last counts, so number them and see which number stays.
    let (indexed, rank) = (axis + places.indices.len(), places.indices[0].ndim());
    let numbers = positions(&of_updates.shape()[..rank])?;
    let board = Array::constant(0, &cotangent.shape()[..indexed], numbers.dtype())?;
    let stayed = equal(&places.gather(&places.scatter(op, &board, &numbers)?)?, &numbers)?;
    let stayed = stayed.expand_dims(&(rank..of_updates.ndim()).collect::<Vec<_>>())?;
    let of_target = places.scatter(op, cotangent, &Array::constant(0, &[], cotangent.dtype())?)?;
    Ok(vec![Some(of_target), Some(masked(&stayed, &of_updates)?)])
}

pub(super) fn scatter_jvp(
    op: ScatterOp,
    axis: usize,
    call: &Call,
    tangents: &[Array],
) -> Result<Array> {
    let places = Places { axis, indices: &call.inputs[2..] };
    let (target, updates, y) = (&call.inputs[0], &call.inputs[1], &call.outputs[0]);
    let add = |target: &Array, updates: &Array| places.scatter(ScatterOp::Add, target, updates);
    match op {
        ScatterOp::Replace | ScatterOp::Add => places.scatter(op, &tangents[0], &tangents[1]),
        ScatterOp::Max | ScatterOp::Min => {
            // Tied extremes share the change evenly.
            let (kept, won) = (equal(target, y)?, equal(updates, places.gather(y)?)?);
            let ties = add(&kept.astype(y.dtype())?, &won)?;
            Ok(add(&masked(&kept, &tangents[0])?, &masked(&won, &tangents[1])?)? / ties)
        }
        ScatterOp::Multiply => {
            // The product of the other updates to a place, with zeros counted instead of divided by.
            let is_zero = equal(updates, 0)?;
            let factors = select(&is_zero, 1, updates)?;
            let zeros_here = places.gather(&add(&zeros_like(y)?, &is_zero)?)?;
            let others = places.gather(&places.scatter(op, target, &factors)?)? / factors;
            let others = masked(&equal(&zeros_here, &is_zero)?, &others)?;
            let product =
                places.scatter(op, &Array::constant(1, y.shape(), y.dtype())?, updates)?;
            add(&(product * &tangents[0]), &(others * &tangents[1]))
        }
    }
}

pub(super) fn sort_jvp(axis: usize, partial: bool, call: &Call, tangent: &Array) -> Result<Array> {
    let order = |x: &Array| Array::apply(Kernel::Sort { axis, indices: true, kth: None }, [x]);
    let sorted = take_along(tangent, &order(&call.inputs[0])?, axis)?;
    // A partition's arrangement is the backend's choice, so it is read off the ranks of the result.
    if partial { take_along(&sorted, &order(&order(&call.outputs[0])?)?, axis) } else { Ok(sorted) }
}
