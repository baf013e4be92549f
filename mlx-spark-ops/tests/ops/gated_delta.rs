//! The chunked definition against one step at a time in float64.

use mlx_spark_array::{Array, Dtype, FastOp, Result};
use mlx_spark_ops::{self as ops, fast, linalg};

use crate::{assert_close, sample};

const BATCH: usize = 2;
const KEY_HEADS: usize = 2;
const HEADS: usize = 4;
const KEY_WIDTH: usize = 5;
const VALUE_WIDTH: usize = 3;

/// q, k, v, the decay, beta, the state and the mask. About a sixth of the decays and of the betas
/// are exactly 0, and as many exactly 1.
fn inputs(steps: usize, decay_width: &[usize], dtype: Dtype) -> Result<Vec<Array>> {
    let unit = |seed| {
        let x = sample(&[BATCH, steps, KEY_HEADS, KEY_WIDTH], dtype, seed)?;
        ops::divide(&x, linalg::norm(&x, None, -1, true)?)
    };
    let gate = |width: &[usize], seed| {
        let x = sample(&[&[BATCH, steps, HEADS], width].concat(), dtype, seed)?;
        ops::clip(&ops::multiply(ops::add(x, 1.0)?, 0.5)?, Some(0.into()), Some(1.into()))
    };
    Ok(vec![
        unit(1)?,
        unit(2)?,
        sample(&[BATCH, steps, HEADS, VALUE_WIDTH], dtype, 3)?,
        gate(decay_width, 4)?,
        gate(&[], 5)?,
        sample(&[BATCH, HEADS, VALUE_WIDTH, KEY_WIDTH], dtype, 6)?,
        ops::greater(sample(&[BATCH, steps], dtype, 7)?, -1.0)?,
    ])
}

fn assert_matches_serial_loop(outputs: [&Array; 2], inputs: &[Array], tolerance: f64) {
    let [q, k, v, decay, beta, mut state, mask] =
        std::array::from_fn(|i| inputs[i].to_vec::<f64>().unwrap());
    let steps = inputs[0].shape()[1];
    let mut y = vec![0.0; v.len()];
    for cell in (0..beta.len()).filter(|cell| mask[cell / HEADS] != 0.0) {
        let (token, head) = (cell / HEADS, cell % HEADS);
        let key = (token * KEY_HEADS + head / (HEADS / KEY_HEADS)) * KEY_WIDTH;
        let dot =
            |row: &[f64], x: &[f64]| row.iter().zip(&x[key..]).map(|(s, x)| s * x).sum::<f64>();
        let own = &mut state[(token / steps * HEADS + head) * VALUE_WIDTH * KEY_WIDTH..];
        for (i, row) in own.chunks_mut(KEY_WIDTH).take(VALUE_WIDTH).enumerate() {
            let width = decay.len() / beta.len();
            row.iter_mut().enumerate().for_each(|(j, s)| *s *= decay[cell * width + j % width]);
            let update = beta[cell] * (v[cell * VALUE_WIDTH + i] - dot(row, &k));
            row.iter_mut().zip(&k[key..]).for_each(|(s, k)| *s += update * k);
            y[cell * VALUE_WIDTH + i] = dot(row, &q);
        }
    }
    assert_close(outputs[0], &y, tolerance);
    assert_close(outputs[1], &state, tolerance);
}

#[test]
fn one_decay_for_each_head() -> Result<()> {
    for steps in [0, 1, 2, 7, 16, 127, 128, 129] {
        let inputs = inputs(steps, &[], Dtype::F64)?;
        let outputs = fast::definition(&FastOp::GatedDelta, &inputs)?;
        assert_matches_serial_loop([&outputs[0], &outputs[1]], &inputs, 1e-12);
    }
    Ok(())
}

#[test]
fn one_decay_for_each_key_feature() -> Result<()> {
    for steps in [1, 5, 33] {
        let all = inputs(steps, &[KEY_WIDTH], Dtype::F64)?;
        let [q, k, v, decay, beta, state, mask] = std::array::from_fn(|i| &all[i]);
        let (y, state) = fast::gated_delta_update(q, k, v, decay, beta, Some(state), Some(mask))?;
        assert_matches_serial_loop([&y, &state], &all, 1e-12);
    }
    Ok(())
}

#[test]
fn a_repeated_key_without_decay_stays_accurate_in_float32() -> Result<()> {
    let mut inputs = inputs(128, &[], Dtype::F32)?;
    inputs[1] = ops::full_like(&inputs[1], (KEY_WIDTH as f64).sqrt().recip(), None)?;
    for gate in [3, 4] {
        inputs[gate] = ops::ones_like(&inputs[gate], None)?;
    }
    let outputs = fast::definition(&FastOp::GatedDelta, &inputs)?;
    assert_matches_serial_loop([&outputs[0], &outputs[1]], &inputs, 1e-4);
    Ok(())
}
