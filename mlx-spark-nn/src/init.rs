//! Initial values for parameters, drawn from the thread's random state.
//!
//! A weight's first axis is its outputs and its last its inputs; any between are a kernel's.

use std::str::FromStr;

use mlx_spark_array::{Array, Dtype, Error, Result, Spec, Window, bail, ensure};
use mlx_spark_ops::{self as ops, random};

const OP: &str = "init";

/// Which side of a weight decides the variance of a He initialiser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// The inputs of one output, which preserves the variance going forward.
    In,
    /// The outputs of one input, which preserves it going backward.
    Out,
}

impl FromStr for Fan {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "fan_in" => Ok(Self::In),
            "fan_out" => Ok(Self::Out),
            _ => bail!(Value, OP, "mode must be 'fan_in' or 'fan_out', not {name:?}"),
        }
    }
}

impl Fan {
    fn of(self, shape: &[usize]) -> Result<f64> {
        let [outputs, kernel @ .., inputs] = shape else {
            bail!(Value, OP, "needs an array of at least 2 dimensions, not shape {shape:?}");
        };
        let side = if self == Self::In { inputs } else { outputs };
        Ok(kernel.iter().chain([side]).map(|&size| size as f64).product::<f64>().max(1.0))
    }
}

fn normal(shape: &[usize], std: f64, dtype: Dtype) -> Result<Array> {
    random::normal(shape, dtype, None, Some(std.into()), None)
}

fn uniform(shape: &[usize], limit: f64, dtype: Dtype) -> Result<Array> {
    random::uniform(-limit, limit, shape, dtype, None)
}

fn inverse_root(fan: usize) -> f64 {
    (fan.max(1) as f64).sqrt().recip()
}

/// Uniform within `1 / sqrt(fan)` of zero: how linear and recurrent layers start.
pub fn fan_uniform(shape: &[usize], fan: usize) -> Result<Array> {
    uniform(shape, inverse_root(fan), Dtype::F32)
}

/// Normal with variance `1 / fan`: how embeddings start.
pub fn fan_normal(shape: &[usize], fan: usize) -> Result<Array> {
    normal(shape, inverse_root(fan), Dtype::F32)
}

/// The starting weight of a convolution: `[out_channels, kernel.., in_channels / groups]`.
pub fn conv_weight(
    in_channels: usize,
    out_channels: usize,
    kernel: &[usize],
    groups: usize,
) -> Result<Array> {
    ensure!(
        groups > 0 && in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups),
        "conv",
        "{groups} groups must divide {in_channels} input and {out_channels} output channels"
    );
    let shape = [&[out_channels], kernel, &[in_channels / groups]].concat();
    Spec::new(&shape, Dtype::F32).validate("conv")?;
    fan_uniform(&shape, shape[1..].iter().product())
}

fn glorot_std(shape: &[usize], gain: f64) -> Result<f64> {
    Ok(gain * (2.0 / (Fan::In.of(shape)? + Fan::Out.of(shape)?)).sqrt())
}

/// Normal with variance `2 gain² / (fan_in + fan_out)`.
pub fn glorot_normal(shape: &[usize], gain: f64, dtype: Dtype) -> Result<Array> {
    normal(shape, glorot_std(shape, gain)?, dtype)
}

/// Uniform with variance `2 gain² / (fan_in + fan_out)`.
pub fn glorot_uniform(shape: &[usize], gain: f64, dtype: Dtype) -> Result<Array> {
    uniform(shape, 3f64.sqrt() * glorot_std(shape, gain)?, dtype)
}

/// Normal with variance `gain² / fan`.
pub fn he_normal(shape: &[usize], mode: Fan, gain: f64, dtype: Dtype) -> Result<Array> {
    normal(shape, gain / mode.of(shape)?.sqrt(), dtype)
}

/// Uniform with variance `gain² / fan`.
pub fn he_uniform(shape: &[usize], mode: Fan, gain: f64, dtype: Dtype) -> Result<Array> {
    uniform(shape, gain * (3.0 / mode.of(shape)?).sqrt(), dtype)
}

fn matrix(shape: &[usize]) -> Result<[usize; 2]> {
    let &[rows, columns] = shape else {
        bail!(Value, OP, "needs a matrix, not a {}D array of shape {shape:?}", shape.len());
    };
    Ok([rows, columns])
}

/// The identity matrix. `shape` must be square.
pub fn identity(shape: &[usize], dtype: Dtype) -> Result<Array> {
    let [rows, columns] = matrix(shape)?;
    ensure!(rows == columns, OP, "the identity needs a square matrix, not shape {shape:?}");
    ops::identity(rows, dtype)
}

/// A normal matrix with the fraction `sparsity` of each row, rounded up, set to zero.
pub fn sparse(shape: &[usize], sparsity: f64, mean: f64, std: f64, dtype: Dtype) -> Result<Array> {
    let [_, columns] = matrix(shape)?;
    ensure!((0.0..=1.0).contains(&sparsity), OP, "sparsity is {sparsity}, not in [0, 1]");
    let order = ops::argsort(&random::uniform(0.0, 1.0, shape, Dtype::F32, None)?, 1)?;
    let zeroed = (sparsity * columns as f64).ceil() as usize;
    let zeroed = order.slice(Window::along(shape, 1, 0..zeroed))?;
    let values = random::normal(shape, dtype, Some(mean.into()), Some(std.into()), None)?;
    ops::put_along_axis(&values, &zeroed, &Array::constant(0, &[], dtype)?, 1)
}

/// A matrix with orthonormal rows or columns, whichever are fewer, times `gain`.
pub fn orthogonal(shape: &[usize], gain: f64, dtype: Dtype) -> Result<Array> {
    let [rows, columns] = matrix(shape)?;
    // Factorising the tall shape takes memory in proportion to the result, not to its longer side
    // squared.
    let tall = normal(&[rows.max(columns), rows.min(columns)], 1.0, Dtype::F32)?;
    let (q, r) = ops::linalg::qr(&tall)?;
    // Fixing the signs makes the distribution uniform over orthogonal matrices.
    let q = q * ops::sign(&ops::diagonal(&r, 0, 0, 1)?)? * gain;
    if rows < columns { q.transpose(&[1, 0])? } else { q }.astype(dtype)
}
