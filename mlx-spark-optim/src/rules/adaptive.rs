//! Methods that scale each element's step by the size of its past gradients.

use mlx_spark_array::{Array, Result, Shape};
use mlx_spark_ops::{self as ops, sqrt};

use super::{alike, blend, check_decays, check_eps, decayed};
use crate::{Clock, Rule};

/// Divides by the root of a moving average of squared gradients.
#[derive(Clone, Copy, Debug)]
pub struct RmsProp {
    /// The share of the average that is kept at each step.
    pub alpha: f64,
    /// Added to the divisor.
    pub eps: f64,
}

impl Default for RmsProp {
    fn default() -> Self {
        Self { alpha: 0.99, eps: 1e-8 }
    }
}

impl Rule for RmsProp {
    fn validate(&self) -> Result<()> {
        check_decays("RMSprop", "alpha", &[self.alpha]).and(check_eps("RMSprop", self.eps))
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        state[0] = blend(&state[0], self.alpha, &(g * g));
        Ok(w - g * &clock.learning_rate / (sqrt(&state[0])? + self.eps))
    }
}

/// Divides by the root of the sum of all squared gradients.
#[derive(Clone, Copy, Debug)]
pub struct Adagrad {
    /// Added to the divisor.
    pub eps: f64,
}

impl Default for Adagrad {
    fn default() -> Self {
        Self { eps: 1e-8 }
    }
}

impl Rule for Adagrad {
    fn validate(&self) -> Result<()> {
        check_eps("Adagrad", self.eps)
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        state[0] += g * g;
        Ok(w - g * &clock.learning_rate / (sqrt(&state[0])? + self.eps))
    }
}

/// Scales by the ratio of the sizes of past steps and past gradients.
#[derive(Clone, Copy, Debug)]
pub struct AdaDelta {
    /// The share of both averages that is kept at each step.
    pub rho: f64,
    /// Added to both before their roots.
    pub eps: f64,
}

impl Default for AdaDelta {
    fn default() -> Self {
        Self { rho: 0.9, eps: 1e-6 }
    }
}

impl Rule for AdaDelta {
    fn validate(&self) -> Result<()> {
        check_decays("AdaDelta", "rho", &[self.rho]).and(check_eps("AdaDelta", self.eps))
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["v", "u"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        state[0] = blend(&state[0], self.rho, &(g * g));
        let change = sqrt(&((&state[1] + self.eps) / (&state[0] + self.eps)))? * g;
        state[1] = blend(&state[1], self.rho, &(&change * &change));
        Ok(w - change * &clock.learning_rate)
    }
}

/// Divides a moving average of the gradient by the root of one of its square.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// The share of each average that is kept at each step.
    pub betas: [f64; 2],
    /// Added to the divisor.
    pub eps: f64,
    /// Whether to make up for the averages starting at zero. PyTorch always does; MLX by default
    /// does not.
    pub bias_correction: bool,
}

impl Default for Adam {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], eps: 1e-8, bias_correction: false }
    }
}

impl Rule for Adam {
    fn validate(&self) -> Result<()> {
        check_decays("Adam", "betas", &self.betas).and(check_eps("Adam", self.eps))
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["m", "v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        state[0] = blend(&state[0], self.betas[0], g);
        state[1] = blend(&state[1], self.betas[1], &(g * g));
        let (mut rate, mut size) = (clock.learning_rate.clone(), sqrt(&state[1])?);
        if self.bias_correction {
            // `1 - beta^step`, without cancelling most of its digits.
            let weight = |beta: f64| ops::expm1(&(&clock.step * beta.ln())).map(|less| -less);
            rate /= weight(self.betas[0])?;
            size *= ops::rsqrt(&weight(self.betas[1])?)?;
        }
        Ok(w - &state[0] * rate / (size + self.eps))
    }
}

/// [`Adam`] with weight decay that bypasses the averages.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    /// The settings that it shares with Adam.
    pub adam: Adam,
    /// The share of the weights that is removed at each step, for a learning rate of one.
    pub weight_decay: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        Self { adam: Adam::default(), weight_decay: 0.01 }
    }
}

impl Rule for AdamW {
    fn validate(&self) -> Result<()> {
        self.adam.validate()
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        self.adam.slots(shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        self.adam.apply(&decayed(w, self.weight_decay, &clock.learning_rate), g, state, clock)
    }
}

/// [`Adam`] with a decaying maximum of the gradient's size as the divisor.
#[derive(Clone, Copy, Debug)]
pub struct Adamax {
    /// The share of the average, and of the maximum, that is kept at each step.
    pub betas: [f64; 2],
    /// Added to the divisor.
    pub eps: f64,
}

impl Default for Adamax {
    fn default() -> Self {
        let Adam { betas, eps, .. } = Adam::default();
        Self { betas, eps }
    }
}

impl Rule for Adamax {
    fn validate(&self) -> Result<()> {
        check_decays("Adamax", "betas", &self.betas).and(check_eps("Adamax", self.eps))
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["m", "v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        state[0] = blend(&state[0], self.betas[0], g);
        state[1] = ops::maximum(&state[1] * self.betas[1], ops::abs(g)?)?;
        Ok(w - &state[0] * &clock.learning_rate / (&state[1] + self.eps))
    }
}
