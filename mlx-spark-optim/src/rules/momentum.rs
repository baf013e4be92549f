//! Methods that keep only a momentum.

use mlx_spark_array::{Array, Result, Shape, ensure};
use mlx_spark_ops as ops;

use super::{alike, blend, check_decays, decayed, penalized};
use crate::{Clock, Rule};

/// Gradient descent, by default with no momentum and no weight decay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sgd {
    /// The share of the velocity that is kept at each step.
    pub momentum: f64,
    /// The strength of an L2 penalty.
    pub weight_decay: f64,
    /// The share of the gradient that is withheld from the velocity.
    pub dampening: f64,
    /// Whether to step from where the velocity leads.
    pub nesterov: bool,
}

impl Rule for Sgd {
    fn validate(&self) -> Result<()> {
        let valid = !self.nesterov || (self.momentum > 0.0 && self.dampening == 0.0);
        ensure!(valid, "SGD", "Nesterov's method needs a momentum and no dampening");
        Ok(())
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        let mut direction = penalized(g, self.weight_decay, w);
        if self.momentum > 0.0 {
            state[0] = &state[0] * self.momentum + &direction * (1.0 - self.dampening);
            direction = if self.nesterov {
                direction + &state[0] * self.momentum
            } else {
                state[0].clone()
            };
        }
        Ok(w - direction * &clock.learning_rate)
    }
}

/// Steps by the sign of a momentum.
#[derive(Clone, Copy, Debug)]
pub struct Lion {
    /// The momentum's weight in the step's direction, and in its own update.
    pub betas: [f64; 2],
    /// The share of the weights that is removed at each step, for a learning rate of one.
    pub weight_decay: f64,
}

impl Default for Lion {
    fn default() -> Self {
        Self { betas: [0.9, 0.99], weight_decay: 0.0 }
    }
}

impl Rule for Lion {
    fn validate(&self) -> Result<()> {
        check_decays("Lion", "betas", &self.betas)
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["m"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        let direction = ops::sign(&blend(&state[0], self.betas[0], g))?;
        state[0] = blend(&state[0], self.betas[1], g);
        Ok(decayed(w, self.weight_decay, &clock.learning_rate) - direction * &clock.learning_rate)
    }
}

/// Momentum that is made nearly orthogonal before each step. A parameter with more than two axes
/// counts as a matrix of its first; vectors get plain momentum.
#[derive(Clone, Copy, Debug)]
pub struct Muon {
    /// The share of the momentum that is kept at each step.
    pub momentum: f64,
    /// The strength of an L2 penalty.
    pub weight_decay: f64,
    /// Whether to step from where the momentum leads.
    pub nesterov: bool,
    /// The number of Newton-Schulz iterations.
    pub ns_steps: u8,
}

impl Default for Muon {
    fn default() -> Self {
        Self { momentum: 0.95, weight_decay: 0.01, nesterov: true, ns_steps: 5 }
    }
}

impl Muon {
    /// Pushes each singular value of `matrix` towards one, with Jordan's quintic.
    fn orthogonalize(&self, matrix: &Array) -> Result<Array> {
        const COEFFICIENTS: [f64; 3] = [3.4445, -4.7750, 2.0315];
        let [a, b, c] = COEFFICIENTS;
        // The Gram matrix is taken over the shorter side.
        let order = if matrix.shape()[0] > matrix.shape()[1] { [1, 0] } else { [0, 1] };
        let norm = ops::sqrt(&ops::sum(&(matrix * matrix), .., false)?)?;
        let mut x = matrix.transpose(&order)? / (norm + 1e-7);
        for _ in 0..self.ns_steps {
            let gram = ops::matmul(&x, &x.transpose(&[1, 0])?)?;
            let polynomial = &gram * b + ops::matmul(&gram, &gram)? * c;
            x = &x * a + ops::matmul(&polynomial, &x)?;
        }
        x.transpose(&order)
    }
}

impl Rule for Muon {
    fn validate(&self) -> Result<()> {
        check_decays("Muon", "momentum", &[self.momentum])
    }

    fn slots(&self, shape: &[usize]) -> Vec<(&'static str, Shape)> {
        alike(&["v"], shape)
    }

    fn apply(&self, w: &Array, g: &Array, state: &mut [Array], clock: &Clock) -> Result<Array> {
        let g = penalized(g, self.weight_decay, w);
        state[0] = blend(&state[0], self.momentum, &g);
        let mut direction =
            if self.nesterov { blend(&state[0], self.momentum, &g) } else { state[0].clone() };
        if let [.., rows, columns] = *w.shape() {
            let orthogonal = self.orthogonalize(&ops::flatten(&direction, 1, -1)?)?;
            direction =
                orthogonal.reshape(w.shape())? * (rows as f64 / columns as f64).max(1.0).sqrt();
        }
        Ok(w - direction * &clock.learning_rate)
    }
}
