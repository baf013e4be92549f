//! The derivatives of fast ops: those of their definitions, with shortcuts for the usual gradients.

use mlx_spark_array::{Array, FastOp, ReduceOp, Result, Rope, ensure, select};
use mlx_spark_ops::fast::{definition, dispatch};

use super::build::{equal, less, positions_along, reduce};
use super::{Call, Derivatives, linearize, or_zeros, vjp_of};
use crate::custom::Mode;

/// Refuses to differentiate with respect to packed codes, class indices or positions.
fn check_inputs(op: &FastOp, call: &Call, differentiated: &[bool]) -> Result<()> {
    for (i, input) in call.inputs.iter().enumerate() {
        ensure!(
            !differentiated[i] || input.dtype().is_inexact(),
            op.name(),
            "has no derivative with respect to its {} input {i}; freeze it or use stop_gradient",
            input.dtype()
        );
    }
    Ok(())
}

pub(super) fn jvp(op: &FastOp, call: &Call, tangents: &[Option<Array>]) -> Result<Derivatives> {
    let chosen: Vec<bool> = tangents.iter().map(Option::is_some).collect();
    check_inputs(op, call, &chosen)?;
    let run = linearize(Mode::Forward, |inputs| definition(op, inputs), call.inputs, &chosen)?;
    let given: Vec<Array> = tangents.iter().flatten().cloned().collect();
    Ok(run.push_forward(&given)?.into_iter().map(Some).collect())
}

pub(super) fn vjp(
    op: &FastOp,
    call: &Call,
    cotangents: &[Option<Array>],
    wanted: &[bool],
) -> Result<Derivatives> {
    check_inputs(op, call, wanted)?;
    if !wanted[1..].contains(&true)
        && let Some(gradient) = first_input_vjp(op, call, &or_zeros(cotangents, &call.outputs)?[0])?
    {
        return Ok(vec![Some(gradient)]);
    }
    vjp_of(|inputs| definition(op, inputs), call.inputs, cotangents, wanted)
}

/// The gradient of the first input, where it takes less work than the definition's.
fn first_input_vjp(op: &FastOp, call: &Call, cotangent: &Array) -> Result<Option<Array>> {
    let (x, y) = (&call.inputs[0], &call.outputs[0]);
    let (last, wide) = (x.ndim() - 1, x.dtype().accumulator());
    let one = |op: FastOp, inputs: &[Array]| Ok(dispatch(op, inputs)?.swap_remove(0));
    let softmax = || -> Result<Array> { one(FastOp::Softmax, &[x.astype(wide)?]) };
    let on_cotangent =
        |op: FastOp| one(op, &[std::slice::from_ref(cotangent), &call.inputs[1..]].concat());
    Ok(Some(match *op {
        FastOp::Softmax => {
            let (y, cotangent) = (y.astype(wide)?, cotangent.astype(wide)?);
            (&cotangent - reduce(ReduceOp::Sum, &(&cotangent * &y), &[last])?) * y
        }
        FastOp::LogSumExp => softmax()? * cotangent,
        FastOp::CrossEntropy => {
            let targets = call.inputs[1].expand_dims(&[last])?;
            let targets = select(&less(&targets, 0)?, &targets + x.shape()[last], &targets)?;
            let hit = equal(&positions_along(x, last)?, targets)?;
            // Through the loss, a target out of range fails the gradient too.
            let checked = Array::apply(mlx_spark_array::View::Identity, [cotangent, y])?;
            (softmax()? - hit) * checked.expand_dims(&[last])?
        }
        FastOp::Rope(rope) => on_cotangent(FastOp::Rope(Rope { scale: -rope.scale, ..rope }))?,
        FastOp::QuantizedMatmul { format, transpose } => {
            on_cotangent(FastOp::QuantizedMatmul { format, transpose: !transpose })?
        }
        _ => return Ok(None),
    }))
}
