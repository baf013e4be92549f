//! Learning rates as functions of the number of steps taken.
//!
//! The step is an array, so a schedule can be part of a compiled training step.

use std::f64::consts::PI;

use mlx_spark_array::{Array, Dtype, Result, ensure, select};
use mlx_spark_ops as ops;

/// How far `step` is through `steps`, from zero to one.
fn fraction(op: &'static str, step: &Array, steps: f64) -> Result<Array> {
    ensure!(steps > 0.0, op, "the number of steps must be positive, not {steps}");
    Ok(ops::minimum(step.astype(Dtype::F32)?, steps)? / steps)
}

/// `init * decay_rate^step`.
pub fn exponential_decay(step: &Array, init: f64, decay_rate: f64) -> Result<Array> {
    ensure!(decay_rate >= 0.0, "exponential_decay", "the rate must not be negative: {decay_rate}");
    // A rate near one would lose most of its distance from one in `float32`; its logarithm does not.
    let exponent = decay_rate.ln().max(f32::MIN.into());
    Ok(ops::exp(&(step.astype(Dtype::F32)? * exponent))? * init)
}

/// `init`, multiplied by `decay_rate` after every `step_size` steps.
pub fn step_decay(step: &Array, init: f64, decay_rate: f64, step_size: u64) -> Result<Array> {
    ensure!(step_size > 0, "step_decay", "step_size must be positive");
    exponential_decay(&ops::floor_divide(step, step_size)?, init, decay_rate)
}

/// Half a cosine from `init` down to `end` over `decay_steps` steps, and `end` after that.
pub fn cosine_decay(step: &Array, init: f64, decay_steps: f64, end: f64) -> Result<Array> {
    let angle = fraction("cosine_decay", step, decay_steps)? * PI;
    Ok((ops::cos(&angle)? + 1.0) * ((init - end) / 2.0) + end)
}

/// A line from `init` to `end` over `steps` steps, and `end` after that.
pub fn linear_schedule(step: &Array, init: f64, end: f64, steps: f64) -> Result<Array> {
    let done = fraction("linear_schedule", step, steps)?;
    Ok((1.0 - &done) * init + done * end)
}

/// The steps taken since `boundary`, and zero before it, for the schedule that starts there.
pub fn steps_since(step: &Array, boundary: u64) -> Result<Array> {
    ops::subtract(ops::maximum(step, boundary)?, boundary)
}

/// The rate `before` until `boundary`, and the rate `after` from there on.
pub fn switch_at(step: &Array, boundary: u64, before: &Array, after: &Array) -> Result<Array> {
    select(&ops::less(step, boundary)?, before, after)
}

/// A schedule as a value, for an [`Optimizer`](crate::Optimizer). A number converts to a constant.
#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// The same rate throughout.
    Constant(f64),
    /// [`step_decay`], which is [`exponential_decay`] for a `step_size` of one.
    Decay {
        /// The first rate.
        init: f64,
        /// The factor applied each time.
        decay_rate: f64,
        /// The steps between those times.
        step_size: u64,
    },
    /// [`cosine_decay`].
    Cosine {
        /// The first rate.
        init: f64,
        /// The last rate.
        end: f64,
        /// The steps from one to the other.
        steps: u64,
    },
    /// [`linear_schedule`].
    Linear {
        /// The first rate.
        init: f64,
        /// The last rate.
        end: f64,
        /// The steps from one to the other.
        steps: u64,
    },
    /// One schedule until a step, then another; see [`Schedule::then`].
    Joined(Box<Schedule>, u64, Box<Schedule>),
}

impl Schedule {
    /// This schedule until step `boundary`, then `next` from its own step zero.
    #[must_use]
    pub fn then(self, boundary: u64, next: Self) -> Self {
        Self::Joined(Box::new(self), boundary, Box::new(next))
    }

    /// The rate once `step` steps have been taken.
    pub fn at(&self, step: &Array) -> Result<Array> {
        match *self {
            Self::Constant(rate) => Array::constant(rate, &[], Dtype::F32),
            Self::Decay { init, decay_rate, step_size } => {
                step_decay(step, init, decay_rate, step_size)
            }
            Self::Cosine { init, end, steps } => cosine_decay(step, init, steps as f64, end),
            Self::Linear { init, end, steps } => linear_schedule(step, init, end, steps as f64),
            Self::Joined(ref first, boundary, ref second) => {
                let after = second.at(&steps_since(step, boundary)?)?;
                switch_at(step, boundary, &first.at(step)?, &after)
            }
        }
    }
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Self {
        Self::Constant(rate)
    }
}
