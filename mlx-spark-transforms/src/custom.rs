//! Functions with derivative or vectorisation rules of their own.
//!
//! The function's ordinary graph stays in place. One more node takes its arguments and its results,
//! and gives the results back: a transform with a custom rule goes from there to the arguments, and
//! any other goes on through the results.

use std::any::Any;
use std::sync::Arc;

use mlx_spark_array::{
    Array, CustomOp, Dtype, Executor, Node, Operand, Primitive, Result, Shared, Spec, Stream,
    Tensor,
};

use crate::differentiate::conformed;
use crate::rules::{sum_to, with_batch_axis};
use crate::vmap::vmap_leading;

/// Gives a cotangent for each argument from the arguments, the outputs' cotangents and the outputs.
pub type VjpRule = Arc<dyn Fn(&[Array], &[Array], &[Array]) -> Result<Vec<Array>> + Send + Sync>;
/// Gives a tangent for each output from the arguments and their tangents.
pub type JvpRule = Arc<dyn Fn(&[Array], &[Array]) -> Result<Vec<Array>> + Send + Sync>;
/// Gives the outputs, each with the batch as its first axis, from the arguments and whether each of
/// those has it.
pub type VmapRule = Arc<dyn Fn(&[Array], &[bool]) -> Result<Vec<Array>> + Send + Sync>;

/// Replacements for what transforms would derive from a function's graph.
///
/// A rule sees only the function's arguments, and treats what the function closes over as constant.
/// Derivative rules survive `vmap` and `compile`.
#[derive(Clone, Default)]
pub struct CustomRules {
    /// Used by `vjp` and `grad`.
    pub vjp: Option<VjpRule>,
    /// Used by `jvp`.
    pub jvp: Option<JvpRule>,
    /// Used by `vmap`.
    pub vmap: Option<VmapRule>,
}

impl CustomRules {
    /// Gives `outputs`, which a function computed from `arguments`, these rules.
    pub fn attach(self, arguments: &[Array], outputs: Vec<Array>) -> Result<Vec<Array>> {
        if outputs.is_empty() || !arguments.iter().any(Array::is_traced) {
            return Ok(outputs);
        }
        Array::apply_many(self.into_primitive(arguments.len()), arguments.iter().chain(&outputs))
    }

    /// The primitive that [`CustomRules::attach`] applies to this many arguments and then the outputs.
    pub fn into_primitive(self, arguments: usize) -> Primitive {
        Primitive::Custom(Shared(Arc::new(WithRules { rules: self, arguments })))
    }
}

/// The kind of walk that a transform makes.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Forward,
    Reverse,
    Batch,
}

/// The inputs of `node` through which a transform passes.
pub(crate) fn followed_inputs(node: &Node, mode: Mode) -> &[Array] {
    let Some(op) = WithRules::of(node.primitive()) else { return node.inputs() };
    let (arguments, results) = node.inputs().split_at(op.arguments);
    match mode {
        Mode::Forward => {
            if op.rules.jvp.is_some() {
                arguments
            } else {
                results
            }
        }
        Mode::Reverse => {
            if op.rules.vjp.is_some() {
                arguments
            } else {
                results
            }
        }
        Mode::Batch => {
            if op.rules.vmap.is_some() {
                arguments
            } else {
                node.inputs()
            }
        }
    }
}

/// The node that carries [`CustomRules`]. Its inputs are the arguments, then the results.
pub(crate) struct WithRules {
    rules: CustomRules,
    arguments: usize,
}

impl WithRules {
    pub fn of(primitive: &Primitive) -> Option<&Self> {
        let Primitive::Custom(op) = primitive else { return None };
        (&*op.0 as &dyn Any).downcast_ref()
    }
}

impl crate::Step {
    /// The inputs that this step gives back unchanged, if it only carries custom rules.
    pub fn passed_through(&self) -> Option<&[crate::Slot]> {
        WithRules::of(&self.primitive).map(|op| &self.inputs[op.arguments..])
    }
}

impl CustomOp for WithRules {
    fn name(&self) -> &'static str {
        "custom_function"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        Ok(inputs[self.arguments..].iter().map(|result| result.spec().clone()).collect())
    }

    fn eval(
        &self,
        _: &mut Executor,
        _: Stream,
        inputs: Vec<Operand>,
        _: &[Spec],
    ) -> Result<Vec<Tensor>> {
        Ok(inputs.into_iter().skip(self.arguments).map(|result| result.tensor).collect())
    }

    fn vjp(
        &self,
        inputs: &[Array],
        outputs: &[Array],
        cotangents: &[Array],
    ) -> Result<Vec<Option<Array>>> {
        let arguments = &inputs[..self.arguments];
        let mut gradients = vec![None; inputs.len()];
        let (found, first) = match &self.rules.vjp {
            Some(rule) => (
                conformed(
                    "custom vjp",
                    "gradient",
                    &rule(arguments, cotangents, outputs)?,
                    arguments,
                )?,
                0,
            ),
            None => (cotangents.to_vec(), self.arguments),
        };
        gradients[first..]
            .iter_mut()
            .zip(found)
            .for_each(|(slot, gradient)| *slot = Some(gradient));
        Ok(gradients)
    }

    fn jvp(&self, inputs: &[Array], outputs: &[Array], tangents: &[Array]) -> Result<Vec<Array>> {
        let (of_arguments, of_results) = tangents.split_at(self.arguments);
        match &self.rules.jvp {
            Some(rule) => conformed(
                "custom jvp",
                "tangent",
                &rule(&inputs[..self.arguments], of_arguments)?,
                outputs,
            ),
            None => Ok(of_results.to_vec()),
        }
    }

    fn vmap(&self, inputs: &[Array], batched: &[bool]) -> Result<Vec<Array>> {
        let sized = &inputs[batched.iter().position(|&batched| batched).unwrap_or(0)];
        let (arguments, results) = inputs.split_at(self.arguments);
        let (mapped, mapped_results) = batched.split_at(self.arguments);
        let results = match &self.rules.vmap {
            Some(rule) => rule(arguments, mapped)?,
            None => {
                let stack = |(result, &batched)| with_batch_axis(result, batched, sized);
                results.iter().zip(mapped_results).map(stack).collect::<Result<_>>()?
            }
        };
        let rules = CustomRules {
            vjp: self.rules.vjp.clone().map(|rule| batched_vjp(rule, mapped.to_vec())),
            jvp: self
                .rules
                .jvp
                .clone()
                .map(|rule| batched_jvp(rule, mapped.to_vec(), sized.shape()[0])),
            vmap: None,
        };
        rules.attach(arguments, results)
    }
}

fn batched_vjp(rule: VjpRule, mapped: Vec<bool>) -> VjpRule {
    Arc::new(move |arguments, cotangents, outputs| {
        let all = [arguments, cotangents, outputs].concat();
        let mut batched = mapped.clone();
        batched.resize(all.len(), true);
        let per_example = |all: &[Array]| {
            let (arguments, rest) = all.split_at(arguments.len());
            let gradients = rule(arguments, &rest[..cotangents.len()], &rest[cotangents.len()..])?;
            conformed("custom vjp", "gradient", &gradients, arguments)
        };
        let gradients = vmap_leading(per_example, &all, &batched)?;
        gradients
            .iter()
            .zip(arguments)
            .map(|(gradient, argument)| sum_to(gradient, argument.shape()))
            .collect()
    })
}

fn batched_jvp(rule: JvpRule, mapped: Vec<bool>, size: usize) -> JvpRule {
    Arc::new(move |arguments, tangents| {
        // The results may be batched only through what the function closed over, so a dummy input
        // gives the batch its size.
        let dummy = Array::constant(false, &[size], Dtype::Bool)?;
        let all = [arguments, tangents, &[dummy]].concat();
        let count = arguments.len();
        vmap_leading(
            |all| rule(&all[..count], &all[count..2 * count]),
            &all,
            &[&mapped[..], &mapped, &[true]].concat(),
        )
    })
}
