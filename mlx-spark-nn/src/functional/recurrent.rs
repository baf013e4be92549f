//! Recurrent layers over `[batch, length, features]` or `[length, features]`.
//!
//! Each returns its state at every step. A missing starting state is zero. The inputs of all steps
//! are projected in one product, which leaves one small product in each step.

use mlx_spark_array::{Array, Result, ensure};
use mlx_spark_ops::{self as ops, add, multiply, sigmoid, tanh};

use super::{equal_parts, linear};

/// The projected input of each step.
fn steps(op: &'static str, x: &Array, weight: &Array, bias: Option<&Array>) -> Result<Vec<Array>> {
    let has_steps = matches!(x.shape(), [.., length, _] if *length > 0);
    ensure!(has_steps, op, "needs [.., length, features] with at least one step, not {x:?}");
    ops::unstack(&linear(x, weight, bias)?, -2)
}

/// `given`, or the zero state for steps whose input stacks `gates` blocks.
fn start(given: Option<&Array>, input: &Array, gates: usize) -> Result<Array> {
    let mut shape = input.shape().to_vec();
    shape[input.ndim() - 1] /= gates;
    given.cloned().map_or_else(|| Array::constant(0, &shape, input.dtype()), Ok)
}

/// The Elman network `h = nonlinearity(input_weight x + hidden_weight h + bias)`.
pub fn rnn(
    x: &Array,
    hidden: Option<&Array>,
    input_weight: &Array,
    hidden_weight: &Array,
    bias: Option<&Array>,
    nonlinearity: &dyn Fn(&Array) -> Result<Array>,
) -> Result<Array> {
    let mut states = steps("rnn", x, input_weight, bias)?;
    let mut hidden = start(hidden, &states[0], 1)?;
    for state in &mut states {
        hidden = nonlinearity(&linear(&hidden, hidden_weight, Some(state))?)?;
        *state = hidden.clone();
    }
    ops::stack(&states, -2)
}

/// A gated recurrent unit, whose weights stack the reset, update and candidate rows.
/// `candidate_bias` joins the hidden state's share of the candidate, before the reset gate.
pub fn gru(
    x: &Array,
    hidden: Option<&Array>,
    input_weight: &Array,
    hidden_weight: &Array,
    bias: Option<&Array>,
    candidate_bias: Option<&Array>,
) -> Result<Array> {
    let mut states = steps("gru", x, input_weight, bias)?;
    let mut hidden = start(hidden, &states[0], 3)?;
    for state in &mut states {
        let [x_reset, x_update, x_new] = equal_parts("gru", state, -1)?;
        let [h_reset, h_update, h_new] =
            equal_parts("gru", &linear(&hidden, hidden_weight, None)?, -1)?;
        let reset = sigmoid(&add(x_reset, h_reset)?)?;
        let update = sigmoid(&add(x_update, h_update)?)?;
        let recalled = multiply(reset, super::add_bias(h_new, candidate_bias)?)?;
        let candidate = tanh(&add(x_new, recalled)?)?;
        hidden = add(multiply(1.0 - &update, candidate)?, multiply(update, hidden)?)?;
        *state = hidden.clone();
    }
    ops::stack(&states, -2)
}

/// A long short-term memory, whose weights stack the input, forget, candidate and output rows. It
/// returns the hidden states and the cell states.
pub fn lstm(
    x: &Array,
    hidden: Option<&Array>,
    cell: Option<&Array>,
    input_weight: &Array,
    hidden_weight: &Array,
    bias: Option<&Array>,
) -> Result<(Array, Array)> {
    let inputs = steps("lstm", x, input_weight, bias)?;
    let (mut hidden, mut cell) = (start(hidden, &inputs[0], 4)?, start(cell, &inputs[0], 4)?);
    let (mut hiddens, mut cells) = (Vec::new(), Vec::new());
    for input in &inputs {
        let gates = linear(&hidden, hidden_weight, Some(input))?;
        let [write, forget, candidate, read] = equal_parts("lstm", &gates, -1)?;
        cell = add(multiply(sigmoid(&forget)?, cell)?, sigmoid(&write)? * tanh(&candidate)?)?;
        hidden = multiply(sigmoid(&read)?, tanh(&cell)?)?;
        hiddens.push(hidden.clone());
        cells.push(cell.clone());
    }
    Ok((ops::stack(&hiddens, -2)?, ops::stack(&cells, -2)?))
}
