//! Affine quantization: a group's values are `scale * code + bias`.

use crate::prelude::*;

/// Keeps the scale of a constant group away from zero.
const SMALLEST_SCALE: f64 = 1e-7;

/// The codes, scales and biases of the groups along the last axis, all as floats.
pub(super) fn encode(groups: &Array, bits: usize) -> Result<[Array; 3]> {
    let top = f64::from((1 << bits) - 1);
    let (low, high) = minmax(groups, -1, true)?;
    let step = maximum(divide(subtract(&high, &low)?, top)?, SMALLEST_SCALE)?;
    let (scales, biases) = if bits == 1 { (step, low) } else { align_grid(&low, &high, &step)? };
    let codes = round(&divide(subtract(groups, &biases)?, &scales)?, 0)?;
    Ok([minimum(maximum(codes, 0.0)?, top)?, scales, biases])
}

/// Anchors code 0 at the end of larger magnitude and stretches the step so that zero falls on the
/// grid: both the dominant outlier and exact zeros then survive.
fn align_grid(low: &Array, high: &Array, step: &Array) -> Result<(Array, Array)> {
    let from_low = greater(abs(low)?, abs(high)?)?;
    let anchor = r#where(&from_low, low, high)?;
    let step = r#where(&from_low, step, negative(step)?)?;
    let steps_to_zero = round(&divide(&anchor, &step)?, 0)?;
    let at_zero = equal(&steps_to_zero, 0.0)?;
    let scales = r#where(&at_zero, step, divide(&anchor, steps_to_zero)?)?;
    Ok((scales, r#where(at_zero, 0.0, anchor)?))
}
