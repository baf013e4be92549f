//! One step of an optimization method on one tensor.

use std::collections::BTreeMap;
use std::fmt::Debug;

use mlx_spark_array::{Array, Dtype, Result, Shape, ensure, unobserved};

const OP: &str = "optimizer";

/// What a rule remembers of one parameter, by name.
pub type State = BTreeMap<String, Array>;

/// Where training stands. These are arrays, so that a compiled step can take them as inputs.
#[derive(Clone, Debug)]
pub struct Clock {
    /// The learning rate of this step.
    pub learning_rate: Array,
    /// The number of this step, counting from one.
    pub step: Array,
}

/// An optimization method. Its `Debug` form identifies it, and its settings, in checkpoints.
pub trait Rule: Debug + Send + Sync {
    /// Checks the settings.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// The name and shape of each array of state for a parameter of `shape`. They start at zero.
    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)>;

    /// Gives the new value of the parameter `w` for its gradient `g`, and updates `state`, which is
    /// in the order of [`Rule::slots`].
    ///
    /// Every array has one dtype, `float32` or better, and its expected shape; those of `clock` are
    /// scalars. So arithmetic operators among them cannot fail.
    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array>;
}

/// Half precision cannot hold a slow average or a squared gradient: one stalls and the other
/// vanishes.
fn state_dtype(parameter: &Array) -> Dtype {
    parameter.dtype().to_inexact().accumulator()
}

/// The state with which `rule` starts on `parameter`.
pub fn initial_state(rule: &dyn Rule, parameter: &Array) -> Result<State> {
    let zeros = |(name, shape): (&str, Shape)| {
        Ok((name.into(), Array::constant(0, &shape, state_dtype(parameter))?))
    };
    rule.slots(parameter.shape()).into_iter().map(zeros).collect()
}

/// The value of `parameter` after one step, in its own dtype. State that is missing starts at zero.
pub fn step(
    rule: &dyn Rule,
    parameter: &Array,
    gradient: &Array,
    state: &mut State,
    clock: &Clock,
) -> Result<Array> {
    rule.validate()?;
    let dtype = state_dtype(parameter);
    let conform = |name: &str, array: &Array, shape: &[usize]| {
        let given = unobserved(|| array.shape());
        ensure!(given == shape, OP, "{name} has shape {given:?}, where {shape:?} is needed");
        array.astype(dtype)
    };
    let scalar = |name: &str, array: &Array| {
        ensure!(array.size() == 1, OP, "{name} must be one number, not {array:?}");
        array.reshape(&[])?.astype(dtype.to_real())
    };
    let clock = Clock {
        learning_rate: scalar("the learning rate", &clock.learning_rate)?,
        step: scalar("the step", &clock.step)?,
    };
    let slots = rule.slots(parameter.shape());
    let recall = |(name, shape): &(&str, Shape)| match state.get(*name) {
        Some(value) => conform(name, value, shape),
        None => Array::constant(0, shape, dtype),
    };
    let mut values = slots.iter().map(recall).collect::<Result<Vec<_>>>()?;
    let gradient = conform("the gradient", gradient, parameter.shape())?;
    let updated = rule.apply(&parameter.astype(dtype)?, &gradient, &mut values, &clock)?;
    state.extend(slots.iter().map(|(name, _)| name.to_string()).zip(values));
    updated.astype(parameter.dtype().to_inexact())
}
