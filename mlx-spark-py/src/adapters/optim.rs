//! The steps of the Python optimizers, whose settings are attributes that may change at any time.

use std::path::PathBuf;

use mlx_spark_array::Array;
use mlx_spark_nn::Parameters;
use mlx_spark_ops::random;
use mlx_spark_optim::{self as optim, Checkpoint, Clock, Rule, State};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{FromPython, ToPython};
use crate::error::{Result, raise};
use crate::eval::detached;

/// The rule called `name`, with the settings that `optimizer` has now.
fn rule(name: &str, optimizer: &Bound<'_, PyAny>) -> Result<Box<dyn Rule>> {
    macro_rules! read {
        ($rule:ident { $($field:ident),+ $(; $($given:tt)+)? }) => {
            optim::$rule {
                $($field: FromPython::from_python(&optimizer.getattr(stringify!($field))?)?,)+
                $($($given)+)?
            }
        };
    }
    Ok(match name {
        "SGD" => Box::new(read!(Sgd { momentum, weight_decay, dampening, nesterov })),
        "RMSprop" => Box::new(read!(RmsProp { alpha, eps })),
        "Adagrad" => Box::new(read!(Adagrad { eps })),
        "AdaDelta" => Box::new(read!(AdaDelta { rho, eps })),
        "Adam" => Box::new(read!(Adam { betas, eps, bias_correction })),
        "AdamW" => {
            let adam = read!(Adam { betas, eps, bias_correction });
            Box::new(read!(AdamW { weight_decay; adam }))
        }
        "Adamax" => Box::new(read!(Adamax { betas, eps })),
        "Lion" => Box::new(read!(Lion { betas, weight_decay })),
        "Muon" => Box::new(read!(Muon { momentum, weight_decay, nesterov, ns_steps })),
        "Adafactor" => Box::new(read!(Adafactor {
            eps,
            clip_threshold,
            decay_rate,
            beta_1,
            weight_decay,
            scale_parameter,
            relative_step,
            warmup_init
        })),
        _ => raise!(PyValueError, "[optimizer] there is no rule {name:?}"),
    })
}

fn store(state: State, dict: &Bound<'_, PyDict>) -> Result<()> {
    for (slot, value) in state {
        dict.set_item(slot, value.to_python(dict.py())?)?;
    }
    Ok(())
}

/// Checks the settings of an optimizer.
pub fn validate_rule(name: &str, optimizer: &Bound<'_, PyAny>) -> Result<()> {
    Ok(rule(name, optimizer)?.validate()?)
}

/// Puts the starting state for `parameter` into the dict `state`.
pub fn start_state(
    name: &str,
    optimizer: &Bound<'_, PyAny>,
    parameter: &Array,
    state: &Bound<'_, PyAny>,
) -> Result<()> {
    store(optim::initial_state(&*rule(name, optimizer)?, parameter)?, state.cast()?)
}

/// The parameter after one step. The dict `state` is updated in place.
pub fn take_step(
    name: &str,
    optimizer: &Bound<'_, PyAny>,
    parameter: &Array,
    gradient: &Array,
    state: &Bound<'_, PyAny>,
    learning_rate: &Array,
    step: &Array,
) -> Result<Array> {
    let (rule, dict) = (rule(name, optimizer)?, state.cast::<PyDict>()?);
    // A subclass may keep entries of its own, which need not be arrays.
    let mut state = State::new();
    for (slot, _) in rule.slots(parameter.shape()) {
        if let Some(value) = dict.get_item(slot)? {
            state.insert(slot.into(), Array::from_python(&value)?);
        }
    }
    let clock = Clock { learning_rate: learning_rate.clone(), step: step.clone() };
    let updated = optim::step(&*rule, parameter, gradient, &mut state, &clock)?;
    store(state, dict).map(|()| updated)
}

/// The inverse root of Adafactor's estimate of the squared gradient.
pub fn preconditioner(rows: &Array, columns: &Array) -> Result<Array> {
    Ok(optim::Adafactor::preconditioner(rows, columns)?)
}

/// Writes a checkpoint. `groups` holds the parameters, the optimizer's state and the accumulated
/// gradients; `progress` is the accumulation step and the position as JSON.
pub fn save_checkpoint(
    file: PathBuf,
    groups: &Bound<'_, PyAny>,
    steps: u64,
    training: bool,
    identity: &Bound<'_, PyAny>,
    progress: (u64, String),
) -> Result<()> {
    let [parameters, optimizer, accumulated] = FromPython::from_python(groups)?;
    let Ok(position) = progress.1.parse() else {
        raise!(PyValueError, "[checkpoint] the position is not JSON");
    };
    let checkpoint = Checkpoint {
        parameters,
        optimizer,
        random_state: random::state()?,
        steps,
        training,
        identity: FromPython::from_python(identity)?,
        progress: optim::Progress { position, accumulation_step: progress.0, accumulated },
    };
    detached(groups.py(), || checkpoint.save(file))
}

/// Reads a checkpoint of the run with these `parameters` and this `identity`, and restores the random
/// state. It returns what `save_checkpoint` took as `groups`, `training` and `progress`.
pub fn load_checkpoint<'py>(
    file: PathBuf,
    parameters: &Bound<'py, PyAny>,
    identity: &Bound<'py, PyAny>,
) -> Result<Bound<'py, PyAny>> {
    let saved = Checkpoint::load(file)?;
    saved.check(&FromPython::from_python(identity)?, &Parameters::from_python(parameters)?)?;
    random::set_state(saved.random_state)?;
    let optim::Progress { position, accumulation_step, accumulated } = saved.progress;
    let groups = vec![saved.parameters, saved.optimizer, accumulated];
    (groups, saved.training, (accumulation_step, position.to_string())).to_python(identity.py())
}
