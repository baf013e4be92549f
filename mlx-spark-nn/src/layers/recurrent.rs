//! Recurrent layers, with MLX's parameter names. As a [`Layer`], each starts from a zero state and
//! gives the hidden state at every step.

use mlx_spark_array::{Array, Result};

use super::optional;
use crate::init::fan_uniform;
use crate::param::value;
use crate::{Layer, Param, activations, functional, module};

/// The input weight, hidden weight and bias of `gates` stacked gates.
fn stacked(
    gates: usize,
    inputs: usize,
    hidden: usize,
    bias: bool,
) -> Result<(Param, Param, Option<Param>)> {
    let rows = hidden.saturating_mul(gates);
    let sample = |shape: &[usize]| fan_uniform(shape, hidden);
    let (input, recurrent) = (sample(&[rows, inputs])?, sample(&[rows, hidden])?);
    Ok((input.into(), recurrent.into(), optional(bias, || sample(&[rows]))?))
}

/// [`functional::rnn`] with its parameters.
#[derive(Debug)]
pub struct Rnn {
    /// The activation; `tanh` at first.
    pub nonlinearity: fn(&Array) -> Result<Array>,
    input: Param,
    recurrent: Param,
    bias: Option<Param>,
}

module!(Rnn { input as "Wxh", recurrent as "Whh", bias });

impl Rnn {
    /// A layer with a state of `hidden_size`.
    pub fn new(input_size: usize, hidden_size: usize, bias: bool) -> Result<Self> {
        let (input, recurrent, bias) = stacked(1, input_size, hidden_size, bias)?;
        Ok(Self { nonlinearity: activations::tanh, input, recurrent, bias })
    }

    /// The state at every step, continuing from `hidden`.
    pub fn run(&self, x: &Array, hidden: Option<&Array>) -> Result<Array> {
        let (input, recurrent, bias) = (self.input.get(), self.recurrent.get(), value(&self.bias));
        functional::rnn(x, hidden, &input, &recurrent, bias.as_ref(), &self.nonlinearity)
    }
}

impl Layer for Rnn {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.run(x, None)
    }
}

/// [`functional::gru`] with its parameters.
#[derive(Debug)]
pub struct Gru {
    input: Param,
    recurrent: Param,
    bias: Option<Param>,
    candidate_bias: Option<Param>,
}

module!(Gru { input as "Wx", recurrent as "Wh", bias as "b", candidate_bias as "bhn" });

impl Gru {
    /// A layer with a state of `hidden_size`.
    pub fn new(input_size: usize, hidden_size: usize, bias: bool) -> Result<Self> {
        let (input, recurrent, bias) = stacked(3, input_size, hidden_size, bias)?;
        let candidate_bias = optional(bias.is_some(), || fan_uniform(&[hidden_size], hidden_size))?;
        Ok(Self { input, recurrent, bias, candidate_bias })
    }

    /// The state at every step, continuing from `hidden`.
    pub fn run(&self, x: &Array, hidden: Option<&Array>) -> Result<Array> {
        let (input, recurrent) = (self.input.get(), self.recurrent.get());
        let (bias, candidate_bias) = (value(&self.bias), value(&self.candidate_bias));
        functional::gru(x, hidden, &input, &recurrent, bias.as_ref(), candidate_bias.as_ref())
    }
}

impl Layer for Gru {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.run(x, None)
    }
}

/// [`functional::lstm`] with its parameters.
#[derive(Debug)]
pub struct Lstm {
    input: Param,
    recurrent: Param,
    bias: Option<Param>,
}

module!(Lstm { input as "Wx", recurrent as "Wh", bias });

impl Lstm {
    /// A layer with a state of `hidden_size`.
    pub fn new(input_size: usize, hidden_size: usize, bias: bool) -> Result<Self> {
        let (input, recurrent, bias) = stacked(4, input_size, hidden_size, bias)?;
        Ok(Self { input, recurrent, bias })
    }

    /// The hidden and cell states at every step, continuing from such a pair.
    pub fn run(&self, x: &Array, state: Option<(&Array, &Array)>) -> Result<(Array, Array)> {
        let (input, recurrent, bias) = (self.input.get(), self.recurrent.get(), value(&self.bias));
        let (hidden, cell) = state.unzip();
        functional::lstm(x, hidden, cell, &input, &recurrent, bias.as_ref())
    }
}

impl Layer for Lstm {
    fn forward(&self, x: &Array) -> Result<Array> {
        Ok(self.run(x, None)?.0)
    }
}
