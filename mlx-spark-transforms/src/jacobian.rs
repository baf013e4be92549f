//! Whole Jacobians, as one derivative vectorised over a basis.
//!
//! Each function gives `blocks[output][argument]`, whose shape is the output's followed by the
//! argument's. The function runs once.

use mlx_spark_array::{Array, Result, ensure};

use crate::custom::Mode;
use crate::differentiate::Linearization;
use crate::rules::{identity_matrix, zeros_like};
use crate::vmap::vmap_leading;

/// The Jacobian of `function` by forward differentiation: the cheaper way for few inputs.
pub fn jacfwd(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    primals: &[Array],
) -> Result<Vec<Vec<Array>>> {
    let run = Linearization::new(Mode::Forward, function, primals)?;
    let mut blocks = vec![Vec::new(); run.outputs.len()];
    for (i, primal) in primals.iter().enumerate() {
        let columns = over_basis("jacfwd", primals, i, |tangents| run.push_forward(tangents))?;
        for (row, column) in blocks.iter_mut().zip(columns) {
            let order: Vec<usize> = (1..column.ndim()).chain([0]).collect();
            row.push(
                column
                    .transpose(&order)?
                    .reshape(&[&column.shape()[1..], primal.shape()].concat())?,
            );
        }
    }
    Ok(blocks)
}

/// The Jacobian of `function` by reverse differentiation: the cheaper way for few outputs.
pub fn jacrev(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    primals: &[Array],
) -> Result<Vec<Vec<Array>>> {
    let run = Linearization::new(Mode::Reverse, function, primals)?;
    let row = |(i, output): (usize, &Array)| {
        let rows =
            over_basis("jacrev", &run.outputs, i, |cotangents| run.gradients(cotangents.to_vec()))?;
        rows.iter()
            .map(|rows| rows.reshape(&[output.shape(), &rows.shape()[1..]].concat()))
            .collect()
    };
    run.outputs.iter().enumerate().map(row).collect()
}

/// The second derivatives of `function`, as `blocks[first argument][second argument]`. A block's
/// shape is the output's followed by both arguments'.
pub fn hessian(
    function: impl FnOnce(&[Array]) -> Result<Array>,
    primals: &[Array],
) -> Result<Vec<Vec<Array>>> {
    jacfwd(|point| Ok(jacrev(|arguments| Ok(vec![function(arguments)?]), point)?.concat()), primals)
}

/// Stacks what the linear `map` gives for each unit vector of `values[index]`, the others zero.
fn over_basis(
    op: &'static str,
    values: &[Array],
    index: usize,
    map: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
) -> Result<Vec<Array>> {
    let value = &values[index];
    let dtype = value.dtype();
    ensure!(dtype.is_float(), op, "needs real floating arrays to differentiate along, got {dtype}");
    let mut directions = values.iter().map(zeros_like).collect::<Result<Vec<_>>>()?;
    directions[index] = identity_matrix(value.size(), value.size(), dtype)?
        .reshape(&[&[value.size()], value.shape()].concat())?;
    let batched: Vec<bool> = (0..values.len()).map(|i| i == index).collect();
    vmap_leading(map, &directions, &batched)
}
