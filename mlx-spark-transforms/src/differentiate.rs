//! Forward and reverse differentiation.
//!
//! For complex values, `vjp` is the adjoint of `jvp` under `Re(conj(a) b)`: the gradient of a real
//! loss is then the direction of steepest ascent.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use mlx_spark_array::{Array, BinaryOp, Dtype, Node, Result, Spec, Trace, binary, ensure};
use rustc_hash::FxHashSet;

use crate::custom::{Mode, followed_inputs};
use crate::rules::{self, Call, sum_to, zeros_like};
use crate::tape::{ById, nodes_between};

/// One run of a function, kept so that derivatives can be taken of it any number of times.
pub(crate) struct Linearization {
    /// Keeps the graph intact even if a user's rule evaluates parts of it.
    _trace: Trace,
    arguments: Vec<Array>,
    pub outputs: Vec<Array>,
    /// The nodes through which a derivative passes, in order.
    nodes: Vec<Arc<Node>>,
    /// The arrays that have one.
    active: FxHashSet<u64>,
}

impl Linearization {
    pub fn new(
        mode: Mode,
        function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
        primals: &[Array],
    ) -> Result<Self> {
        let trace = Trace::begin();
        let arguments =
            primals.iter().map(|primal| trace.watch(primal)).collect::<Result<Vec<_>>>()?;
        let outputs = function(&arguments)?;
        let mut nodes = nodes_between(
            |array| trace.may_reach(array),
            &arguments,
            &outputs,
            |node| followed_inputs(node, mode),
        );
        let mut active: FxHashSet<u64> = arguments.iter().map(Array::id).collect();
        nodes.retain(|node| {
            let varying =
                followed_inputs(node, mode).iter().filter(|input| active.contains(&input.id()));
            let Some(inexact) = varying.map(|input| input.dtype().is_inexact()).max() else {
                return false;
            };
            let before = active.len();
            let outputs = node.output_ids().zip(node.specs());
            let varies = |dtype| rules::has_derivative(node.primitive(), inexact, dtype);
            active.extend(outputs.filter(|(_, spec)| varies(spec.dtype)).map(|(id, _)| id));
            active.len() > before
        });
        Ok(Self { _trace: trace, arguments, outputs, nodes, active })
    }

    /// The tangent of each output, given one for each argument.
    pub fn push_forward(&self, tangents: &[Array]) -> Result<Vec<Array>> {
        let tangents = conformed("jvp", "tangent", tangents, &self.arguments)?;
        let mut known: ById<Array> = self.arguments.iter().map(Array::id).zip(tangents).collect();
        for node in &self.nodes {
            let given: Vec<_> =
                node.inputs().iter().map(|input| known.get(&input.id()).cloned()).collect();
            if given.iter().all(Option::is_none) {
                continue;
            }
            let _stream = node.stream().enter();
            let results = rules::jvp(&Call::of(node)?, &given)?;
            for ((id, spec), tangent) in node.output_ids().zip(node.specs()).zip(results) {
                if let Some(tangent) = tangent.filter(|_| self.active.contains(&id)) {
                    known.insert(id, tangent.astype(spec.dtype)?.broadcast_to(&spec.shape)?);
                }
            }
        }
        let zero = |output: &Array| {
            // A zero that can be negated and added is of more use than a `false`.
            let dtype = if output.dtype() == Dtype::Bool { Dtype::F32 } else { output.dtype() };
            Array::constant(0, output.shape(), dtype)
        };
        self.outputs
            .iter()
            .map(|output| known.get(&output.id()).cloned().map_or_else(|| zero(output), Ok))
            .collect()
    }

    /// The cotangent of each argument, given one for some of the outputs. `None` stands for zero.
    pub fn pull_back(
        &self,
        cotangents: impl IntoIterator<Item = Option<Array>>,
    ) -> Result<Vec<Option<Array>>> {
        let mut known = ById::default();
        for (output, cotangent) in self.outputs.iter().zip(cotangents) {
            self.accumulate(&mut known, output, cotangent)?;
        }
        for node in self.nodes.iter().rev() {
            let _stream = node.stream().enter();
            let finished = |(id, spec): (u64, &Spec)| {
                known.remove(&id).map(|sum| sum.astype(spec.dtype)).transpose()
            };
            let given =
                node.output_ids().zip(node.specs()).map(finished).collect::<Result<Vec<_>>>()?;
            if given.iter().all(Option::is_none) {
                continue;
            }
            let wanted: Vec<bool> =
                node.inputs().iter().map(|input| self.active.contains(&input.id())).collect();
            let (call, first) = (Call::of(node)?, &node.inputs()[0]);
            if let (Some(sum), Some(cotangent)) = (known.get_mut(&first.id()), &given[0])
                && !wanted[1..].contains(&true)
                && let Some(updated) = rules::add_sparse_vjp(&call, cotangent, sum)?
            {
                *sum = updated;
                continue;
            }
            for (input, cotangent) in node.inputs().iter().zip(rules::vjp(&call, &given, &wanted)?)
            {
                self.accumulate(&mut known, input, cotangent)?;
            }
        }
        let finished = |argument: &Array| {
            known.remove(&argument.id()).map(|sum| sum.astype(argument.dtype())).transpose()
        };
        self.arguments.iter().map(finished).collect()
    }

    /// As [`Self::pull_back`], for the first outputs and with the zeros written out.
    pub fn gradients(&self, cotangents: Vec<Array>) -> Result<Vec<Array>> {
        let gradients =
            self.pull_back(cotangents.into_iter().map(Some))?.into_iter().zip(&self.arguments);
        gradients
            .map(|(gradient, argument)| gradient.map_or_else(|| zeros_like(argument), Ok))
            .collect()
    }

    /// Rules may give a cotangent the broadcast shape or another dtype; it is settled here. A sum of
    /// several is kept in the accumulator dtype, or a 16-bit weight used 300 times would lose some.
    fn accumulate(
        &self,
        known: &mut ById<Array>,
        array: &Array,
        cotangent: Option<Array>,
    ) -> Result<()> {
        let Some(cotangent) = cotangent.filter(|_| self.active.contains(&array.id())) else {
            return Ok(());
        };
        let cotangent = sum_to(&cotangent, array.shape())?.astype(array.dtype())?;
        match known.entry(array.id()) {
            Entry::Occupied(mut sum) => {
                let wide = sum.get().astype(array.dtype().accumulator())?;
                *sum.get_mut() = binary(BinaryOp::Add, wide, cotangent)?;
            }
            Entry::Vacant(slot) => drop(slot.insert(cotangent)),
        }
        Ok(())
    }
}

/// Checks that there is one of `derivatives` for each of `values`, of its shape, and casts it.
pub(crate) fn conformed(
    op: &'static str,
    what: &str,
    derivatives: &[Array],
    values: &[Array],
) -> Result<Vec<Array>> {
    let (given, needed) = (derivatives.len(), values.len());
    ensure!(given == needed, op, "needs {needed} {what}s, one for each array, got {given}");
    let conform = |(i, (derivative, value)): (usize, (&Array, &Array))| {
        let (given, needed) = (derivative.shape(), value.shape());
        ensure!(
            given == needed,
            op,
            "{what} {i} has shape {given:?}, but its array has shape {needed:?}"
        );
        derivative.astype(value.dtype())
    };
    derivatives.iter().zip(values).enumerate().map(conform).collect()
}

/// The outputs of `function` at `primals`, and their rates of change along `tangents`.
pub fn jvp(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    primals: &[Array],
    tangents: &[Array],
) -> Result<(Vec<Array>, Vec<Array>)> {
    let run = Linearization::new(Mode::Forward, function, primals)?;
    let tangents = run.push_forward(tangents)?;
    Ok((run.outputs, tangents))
}

/// The outputs of `function` at `primals`, and the gradient of their sum weighted by `cotangents`.
pub fn vjp(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    primals: &[Array],
    cotangents: &[Array],
) -> Result<(Vec<Array>, Vec<Array>)> {
    let run = Linearization::new(Mode::Reverse, function, primals)?;
    let gradients = run.gradients(conformed("vjp", "cotangent", cotangents, &run.outputs)?)?;
    Ok((run.outputs, gradients))
}

/// The outputs of `function` at `primals`, and the gradient of the first, which must be a scalar.
/// Further outputs are passed through and not differentiated.
pub fn value_and_grad(
    function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
    primals: &[Array],
) -> Result<(Vec<Array>, Vec<Array>)> {
    let run = Linearization::new(Mode::Reverse, function, primals)?;
    ensure!(
        !run.outputs.is_empty(),
        "grad",
        "the function must return a scalar, but returned nothing"
    );
    let loss = &run.outputs[0];
    ensure!(
        loss.ndim() == 0,
        "grad",
        "the function must return a scalar, not shape {:?}",
        loss.shape()
    );
    let gradients = run.gradients(vec![Array::constant(1, &[], loss.dtype())?])?;
    Ok((run.outputs, gradients))
}

/// The gradient of a scalar `function` with respect to each of `primals`.
pub fn grad(
    function: impl FnOnce(&[Array]) -> Result<Array>,
    primals: &[Array],
) -> Result<Vec<Array>> {
    Ok(value_and_grad(|arguments| Ok(vec![function(arguments)?]), primals)?.1)
}
