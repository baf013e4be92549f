//! One derivative rule for each primitive.
//!
//! Every primitive has a `jvp`. Linear ones also have a `vjp`, and the rest get theirs by
//! transposing their `jvp`, so each derivative is written once. A rule may leave its result with a
//! broadcast shape or a wider dtype, which its caller settles.

mod batching;
mod build;
mod elementwise;
mod fast;
mod indexing;
mod linalg;
mod linear;
mod reductions;

use mlx_spark_array::{
    Array, BinaryOp, Dtype, Kernel, LinalgOp, Node, Primitive, ReduceOp, Result, ScalarOp, ScanOp,
    UnaryOp, View, bail, ensure,
};
use mlx_spark_ops::fast::dispatch;

pub(crate) use batching::Batch;
pub(crate) use build::{identity_matrix, move_axis, sum_to, with_batch_axis, zeros_like};

use crate::custom::Mode;
use crate::differentiate::{Linearization, conformed};

/// A derivative for each input or output; `None` stands for zero.
type Derivatives = Vec<Option<Array>>;

/// One application of a primitive, as a rule sees it.
pub(crate) struct Call<'a> {
    primitive: &'a Primitive,
    inputs: &'a [Array],
    outputs: Vec<Array>,
}

impl<'a> Call<'a> {
    pub fn of(node: &'a Node) -> Result<Self> {
        let (primitive, inputs) = (node.primitive(), node.inputs());
        let mut outputs: Vec<_> = (0..node.specs().len()).map(|i| node.output(i)).collect();
        if outputs.iter().any(Option::is_none) {
            // An output that nobody kept is computed again, if the rule turns out to use it.
            let again = Array::apply_many(primitive.clone(), inputs)?;
            outputs
                .iter_mut()
                .zip(again)
                .for_each(|(output, again)| _ = output.get_or_insert(again));
        }
        Ok(Self { primitive, inputs, outputs: outputs.into_iter().flatten().collect() })
    }

    /// The same primitive on other inputs.
    fn with<'b>(&self, inputs: impl IntoIterator<Item = &'b Array>) -> Result<Array> {
        Array::apply(self.primitive.clone(), inputs)
    }
}

/// Applies `primitive` to inputs whose shapes, or whose device, may not have a fast op's kernel.
pub(crate) fn rebuild(primitive: &Primitive, inputs: &[Array]) -> Result<Vec<Array>> {
    match primitive {
        Primitive::Kernel(Kernel::Fast(op)) => dispatch(op.clone(), inputs),
        _ => Array::apply_many(primitive.clone(), inputs),
    }
}

/// Whether an output of `dtype` varies with the varying inputs, of which some are `inexact`.
///
/// An integer computed from floats is piecewise constant. Integer arguments are differentiated as
/// if they were real, through arithmetic and rearrangement.
pub(crate) fn has_derivative(primitive: &Primitive, inexact: bool, dtype: Dtype) -> bool {
    use BinaryOp::{And, FloorDivide, LeftShift, Or, RightShift, Xor};
    use UnaryOp::{Ceil, Floor, Not, Round, Trunc};
    match primitive {
        Primitive::View(View::StopGradient)
        | Primitive::Map(ScalarOp::Unary(Not | Floor | Ceil | Trunc | Round))
        | Primitive::Map(ScalarOp::Binary(FloorDivide | And | Or | Xor | LeftShift | RightShift))
        | Primitive::Kernel(
            Kernel::ArgReduce { .. } | Kernel::Sort { indices: true, .. } | Kernel::RandomBits(_),
        ) => false,
        _ => dtype.is_inexact() || (dtype.is_integer() && !inexact),
    }
}

/// The tangent of each output, given at least one tangent of an input.
pub(crate) fn jvp(call: &Call, tangents: &[Option<Array>]) -> Result<Derivatives> {
    let dense = || or_zeros(tangents, call.inputs);
    let tangent = match call.primitive {
        Primitive::Map(op) => return Ok(vec![elementwise::jvp(*op, call, tangents)?]),
        Primitive::View(View::Identity) => return Ok(vec![tangents[0].clone()]),
        Primitive::View(view) => {
            linear::check_bitcast(view, call)?;
            call.with(&dense()?)?
        }
        Primitive::SliceUpdate(_) | Primitive::Concatenate(_) => call.with(&dense()?)?,
        Primitive::Kernel(kernel) => match kernel {
            Kernel::Reduce { op: ReduceOp::Sum, .. }
            | Kernel::Scan { op: ScanOp::Sum, .. }
            | Kernel::Fft { .. } => call.with(&dense()?)?,
            Kernel::Reduce { op, axes, .. } => {
                reductions::reduce_jvp(*op, axes, call, &dense()?[0])?
            }
            &Kernel::Scan { op, axis, reverse, inclusive } => {
                reductions::scan_jvp(op, axis, reverse, inclusive, &call.inputs[0], &dense()?[0])?
            }
            &Kernel::Sort { axis, kth, .. } => {
                indexing::sort_jvp(axis, kth.is_some(), call, &dense()?[0])?
            }
            Kernel::Gather { .. } => {
                indexing::check_indices(call, tangents[1..].iter().map(Option::is_some))?;
                call.with(dense()?[..1].iter().chain(&call.inputs[1..]))?
            }
            &Kernel::Scatter { op, axis } => {
                indexing::check_indices(call, tangents[2..].iter().map(Option::is_some))?;
                indexing::scatter_jvp(op, axis, call, &dense()?)?
            }
            Kernel::Matmul | Kernel::Conv(_) => {
                return Ok(vec![linear::bilinear_jvp(call, tangents)?]);
            }
            Kernel::Linalg(op) => return linalg::jvp(*op, call, tangents),
            Kernel::Fast(op) => return fast::jvp(op, call, tangents),
            Kernel::Iota { .. } | Kernel::ArgReduce { .. } | Kernel::RandomBits(_) => {
                return Ok(vec![None]);
            }
        },
        Primitive::Custom(op) => {
            let found = op.jvp(call.inputs, &call.outputs, &dense()?)?;
            return Ok(conformed(op.name(), "tangent", &found, &call.outputs)?
                .into_iter()
                .map(Some)
                .collect());
        }
        Primitive::Constant(..) | Primitive::Placeholder(_) | Primitive::Load(..) => {
            return Ok(vec![None]);
        }
        Primitive::Fused(..) => {
            bail!(Unsupported, "fused", "only a compiled plan may hold fused programs")
        }
    };
    Ok(vec![Some(tangent)])
}

/// The cotangent of each `wanted` input, given at least one cotangent of an output.
pub(crate) fn vjp(
    call: &Call,
    cotangents: &[Option<Array>],
    wanted: &[bool],
) -> Result<Derivatives> {
    let dense = or_zeros(cotangents, &call.outputs)?;
    let (cotangent, x) = (&dense[0], &call.inputs[0]);
    let gradient = match call.primitive {
        Primitive::Map(op) => return elementwise::vjp(*op, call, cotangent, wanted),
        Primitive::View(view) => linear::view_vjp(view, call, cotangent)?,
        Primitive::SliceUpdate(window) => return linear::slice_update_vjp(window, cotangent),
        Primitive::Concatenate(axis) => return linear::concatenate_vjp(*axis, call, cotangent),
        Primitive::Kernel(Kernel::Reduce { op: ReduceOp::Sum, .. }) => {
            cotangent.astype(x.dtype())?.broadcast_to(x.shape())?
        }
        &Primitive::Kernel(Kernel::Scan { op: op @ ScanOp::Sum, axis, reverse, inclusive }) => {
            Array::apply(Kernel::Scan { op, axis, reverse: !reverse, inclusive }, [cotangent])?
        }
        &Primitive::Kernel(Kernel::Gather { axis }) => {
            indexing::check_indices(call, wanted[1..].iter().copied())?;
            // A frequent token's row would stop growing if it were summed in 16 bits.
            let zeros = Array::constant(0, x.shape(), x.dtype().accumulator())?;
            indexing::gather_vjp(axis, call, cotangent, &zeros)?
        }
        &Primitive::Kernel(Kernel::Scatter { op, axis }) if indexing::is_linear(op) => {
            indexing::check_indices(call, wanted[2..].iter().copied())?;
            return indexing::scatter_vjp(op, axis, call, cotangent);
        }
        Primitive::Kernel(Kernel::Matmul) => return linear::matmul_vjp(call, cotangent, wanted),
        Primitive::Kernel(Kernel::Conv(conv)) => {
            return linear::conv_vjp(conv, call, cotangent, wanted);
        }
        &Primitive::Kernel(Kernel::Fft { kind, axis }) => {
            linear::fft_vjp(kind, axis, x, cotangent)?
        }
        &Primitive::Kernel(Kernel::Linalg(LinalgOp::SolveTriangular { upper, unit_diagonal })) => {
            return linalg::solve_triangular_vjp(upper, unit_diagonal, call, cotangent);
        }
        Primitive::Kernel(Kernel::Fast(op)) => return fast::vjp(op, call, cotangents, wanted),
        Primitive::Custom(op) => {
            let found = op.vjp(call.inputs, &call.outputs, &dense)?;
            let fits = |(gradient, input): (&Option<Array>, &Array)| {
                gradient.as_ref().is_none_or(|g| g.shape() == input.shape())
            };
            let valid = found.len() == call.inputs.len() && found.iter().zip(call.inputs).all(fits);
            ensure!(
                valid,
                op.name(),
                "its vjp rule gave {found:?} for the inputs {:?}",
                call.inputs
            );
            return Ok(found);
        }
        _ => return transposed_jvp(call, cotangents, wanted),
    };
    Ok(vec![Some(gradient)])
}

/// `sum` plus the cotangent of the first input, if the primitive reads only a part of that input.
/// Updating just that part keeps a loop over an array's rows linear in their number.
pub(crate) fn add_sparse_vjp(call: &Call, cotangent: &Array, sum: &Array) -> Result<Option<Array>> {
    let wide = || sum.astype(sum.dtype().accumulator());
    Ok(Some(match call.primitive {
        Primitive::View(View::Slice(window)) => {
            let sum = wide()?;
            sum.slice_update(window.clone(), &(sum.slice(window.clone())? + cotangent))?
        }
        &Primitive::Kernel(Kernel::Gather { axis }) => {
            indexing::gather_vjp(axis, call, cotangent, &wide()?)?
        }
        _ => return Ok(None),
    }))
}

/// A `jvp` is linear in its tangents, so its own `vjp`, taken anywhere, is the primitive's.
fn transposed_jvp(
    call: &Call,
    cotangents: &[Option<Array>],
    wanted: &[bool],
) -> Result<Derivatives> {
    let zeros = call.inputs.iter().map(zeros_like).collect::<Result<Vec<_>>>()?;
    let linear_map = |tangents: &[Array]| {
        let tangents: Vec<_> =
            tangents.iter().zip(wanted).map(|(t, &wanted)| wanted.then(|| t.clone())).collect();
        let found = or_zeros(&jvp(call, &tangents)?, &call.outputs)?;
        found
            .iter()
            .zip(&call.outputs)
            .map(|(t, output)| t.astype(output.dtype())?.broadcast_to(output.shape()))
            .collect()
    };
    vjp_of(linear_map, &zeros, cotangents, wanted)
}

/// Runs `function` on `inputs`, differentiating the `chosen` ones only.
fn linearize(
    mode: Mode,
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    inputs: &[Array],
    chosen: &[bool],
) -> Result<Linearization> {
    let positions = || (0..inputs.len()).filter(|&i| chosen[i]);
    let partial = |variables: &[Array]| {
        let mut all = inputs.to_vec();
        positions().zip(variables).for_each(|(i, variable)| all[i] = variable.clone());
        function(&all)
    };
    Linearization::new(mode, partial, &positions().map(|i| inputs[i].clone()).collect::<Vec<_>>())
}

/// The cotangents of the `wanted` inputs of `function`.
pub(crate) fn vjp_of(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    inputs: &[Array],
    cotangents: &[Option<Array>],
    wanted: &[bool],
) -> Result<Derivatives> {
    let run = linearize(Mode::Reverse, function, inputs, wanted)?;
    let mut found = run.pull_back(cotangents.iter().cloned())?.into_iter();
    Ok(wanted.iter().map(|&wanted| if wanted { found.next().flatten() } else { None }).collect())
}

/// `derivatives`, with zeros like `values` where there is none.
pub(crate) fn or_zeros(derivatives: &[Option<Array>], values: &[Array]) -> Result<Vec<Array>> {
    derivatives
        .iter()
        .zip(values)
        .map(|(known, value)| known.clone().map_or_else(|| zeros_like(value), Ok))
        .collect()
}

/// The sum of those `terms` that are not zero.
fn total(terms: impl IntoIterator<Item = Option<Array>>) -> Option<Array> {
    terms.into_iter().flatten().reduce(|sum, term| sum + term)
}
