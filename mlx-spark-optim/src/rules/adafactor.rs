//! Adafactor, whose state for a matrix is a row and a column.

use mlx_spark_array::{Array, Result, Shape, ensure};
use mlx_spark_ops::{self as ops, mean, rsqrt};

use super::{alike, blend, check_decays, check_eps, decayed};
use crate::{Clock, Rule};

/// Like Adam, but it keeps only the row and column means of a matrix's squared gradients.
#[derive(Clone, Copy, Debug)]
pub struct Adafactor {
    /// Added to the squared gradient; and the least size assumed for a parameter.
    pub eps: [f64; 2],
    /// The largest root mean square of a step, before the learning rate.
    pub clip_threshold: f64,
    /// At step `t`, the new squared gradient has the weight `t^decay_rate` in its average.
    pub decay_rate: f64,
    /// The share kept of a moving average of the steps, if there is to be one.
    pub beta_1: Option<f64>,
    /// The share of the weights that is removed at each step, for a learning rate of one.
    pub weight_decay: f64,
    /// Whether the rate is multiplied by the parameter's root mean square.
    pub scale_parameter: bool,
    /// Whether the rate is `min(0.01, 1 / sqrt(t))`, whatever learning rate is given.
    pub relative_step: bool,
    /// Whether that rate's limit is `1e-6 t` instead of 0.01.
    pub warmup_init: bool,
}

impl Default for Adafactor {
    fn default() -> Self {
        Self {
            eps: [1e-30, 1e-3],
            clip_threshold: 1.0,
            decay_rate: -0.8,
            beta_1: None,
            weight_decay: 0.0,
            scale_parameter: true,
            relative_step: true,
            warmup_init: false,
        }
    }
}

fn root_mean_square(x: &Array) -> Result<Array> {
    ops::sqrt(&mean(&(x * x), .., false)?)
}

impl Adafactor {
    /// The inverse root of the rank-one matrix that has these means of its rows and columns.
    pub fn preconditioner(rows: &Array, columns: &Array) -> Result<Array> {
        let rows = rsqrt(&ops::divide(rows, mean(rows, -1, true)?)?)?;
        ops::multiply(ops::expand_dims(&rows, -1)?, ops::expand_dims(&rsqrt(columns)?, -2)?)
    }

    fn rate(&self, w: &Array, Clock { learning_rate, step }: &Clock) -> Result<Array> {
        let rate = match (self.relative_step, self.warmup_init) {
            (false, _) => learning_rate.clone(),
            (true, false) => ops::minimum(1e-2, rsqrt(step)?)?,
            (true, true) => ops::minimum(step * 1e-6, rsqrt(step)?)?,
        };
        Ok(if self.scale_parameter {
            rate * ops::maximum(root_mean_square(w)?, self.eps[1])?
        } else {
            rate
        })
    }
}

impl Rule for Adafactor {
    fn validate(&self) -> Result<()> {
        const OP: &str = "Adafactor";
        ensure!(self.clip_threshold > 0.0, OP, "clip_threshold must be >0");
        check_decays(OP, "beta_1", self.beta_1.as_slice()).and(check_eps(OP, self.eps[0]))
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        let mut slots = match *shape {
            [ref batch @ .., rows, columns] => {
                let vector = |size| batch.iter().copied().chain([size]).collect();
                vec![("exp_avg_sq_row", vector(rows)), ("exp_avg_sq_col", vector(columns))]
            }
            _ => alike(&["exp_avg_sq"], shape),
        };
        if self.beta_1.is_some() {
            slots.extend(alike(&["exp_avg"], shape));
        }
        slots
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        let novelty = ops::power(&clock.step, self.decay_rate)?;
        let average = |old: &Array, new: Array| old * (1.0 - &novelty) + new * &novelty;
        let squared = g * g + self.eps[0];
        let direction = if w.ndim() >= 2 {
            state[0] = average(&state[0], mean(&squared, -1, false)?);
            state[1] = average(&state[1], mean(&squared, -2, false)?);
            Self::preconditioner(&state[0], &state[1])? * g
        } else {
            state[0] = average(&state[0], squared);
            rsqrt(&state[0])? * g
        };
        let excess = ops::maximum(root_mean_square(&direction)? / self.clip_threshold, 1.0)?;
        let rate = self.rate(w, clock)?;
        let mut change = direction * (&rate / excess);
        if let (Some(beta), Some(average)) = (self.beta_1, state.last_mut()) {
            *average = blend(average, beta, &change);
            change = average.clone();
        }
        Ok(decayed(w, self.weight_decay, &rate) - change)
    }
}
