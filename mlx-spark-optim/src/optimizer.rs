//! A rule applied to every parameter of a module.

use std::collections::BTreeMap;

use mlx_spark_array::{Array, Dtype, Result, error};
use mlx_spark_nn::{Module, ModuleExt, Parameters};

use crate::{Clock, Rule, Schedule, State, step};

/// A [`Rule`], a [`Schedule`] and the state of each parameter.
///
/// To treat groups of parameters differently, give each group's gradients to its own optimizer.
#[derive(Debug)]
pub struct Optimizer {
    /// The learning rate of each step.
    pub schedule: Schedule,
    pub(crate) rule: Box<dyn Rule>,
    pub(crate) steps: u64,
    pub(crate) states: BTreeMap<String, State>,
}

impl Optimizer {
    /// An optimizer that has taken no step.
    pub fn new(rule: impl Rule + 'static, learning_rate: impl Into<Schedule>) -> Self {
        let schedule = learning_rate.into();
        Self { schedule, rule: Box::new(rule), steps: 0, states: BTreeMap::new() }
    }

    /// How many steps it has taken.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> Result<Array> {
        self.schedule.at(&Array::constant(self.steps, &[], Dtype::U64)?)
    }

    /// Takes a step on the parameters that `gradients` names. After an error, nothing has changed.
    ///
    /// The step is lazy: evaluate the parameters and [`Optimizer::state_arrays`] before the next.
    pub fn update(&mut self, model: &dyn Module, gradients: &Parameters) -> Result<()> {
        let clock = Clock {
            learning_rate: self.learning_rate()?,
            step: Array::constant(self.steps + 1, &[], Dtype::U64)?,
        };
        let params: BTreeMap<_, _> = model.params().into_iter().collect();
        let mut changes = Vec::with_capacity(gradients.len());
        for (name, gradient) in gradients {
            let param = params.get(name);
            let param =
                param.ok_or_else(|| error!(Value, "optimizer", "the model has no {name}"))?;
            let mut state = self.states.get(name).cloned().unwrap_or_default();
            let value = step(&*self.rule, &param.get(), gradient, &mut state, &clock);
            changes.push((name, param, value.map_err(|error| error.context(name))?, state));
        }
        for (name, param, value, state) in changes {
            param.set(value);
            self.states.insert(name.clone(), state);
        }
        self.steps += 1;
        Ok(())
    }

    /// Every array of state.
    pub fn state_arrays(&self) -> Vec<Array> {
        self.states.values().flat_map(State::values).cloned().collect()
    }
}
