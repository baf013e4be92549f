//! Activations as 16-bit integers, with a scale for each group.
//!
//! A value is rounded by at most 2^-16 of the largest in its group: 256 times less than BF16
//! rounds that largest value.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u32x16};

use crate::products::vector::{Float, LANES, with_simd};

/// The largest level, which leaves room to add an 8-bit code without overflow.
const LIMIT: f32 = (i16::MAX - u8::MAX as i16) as f32;
/// Smaller groups are scaled as if they reached this, so that the scale's inverse is finite.
const SMALLEST: f32 = 1e-33;

/// Rows of activations: each value is its level times its group's scale.
pub struct Levels<'a> {
    pub levels: &'a mut [i16],
    pub scales: &'a mut [f32],
    /// The sum of each group's values, which the weights' bias multiplies.
    pub sums: &'a mut [f32],
}

impl Levels<'_> {
    /// Rounds `values` into these levels, leaving in `values` what the rounding lost. A group with
    /// an infinity or a NaN gets a scale that is not finite.
    pub fn round(&mut self, values: &mut [f32], group_size: usize) {
        let groups =
            values.chunks_exact_mut(group_size).zip(self.levels.chunks_exact_mut(group_size));
        with_simd!(simd => for (group, (values, levels)) in groups.enumerate() {
            (self.scales[group], self.sums[group]) = round_group(simd, values, levels);
        });
    }
}

#[inline(always)]
fn round_group<S: Simd>(simd: S, values: &mut [f32], levels: &mut [i16]) -> (f32, f32) {
    let (values, levels) = (values.as_chunks_mut::<LANES>().0, levels.as_chunks_mut().0);
    // Magnitudes are ordered as their bits are, with NaN on top.
    let mut largest = u32x16::splat(simd, SMALLEST.to_bits());
    for values in &*values {
        largest = largest.max(f32::load(simd, values).abs().to_bits());
    }
    let largest = f32::from_bits(largest.reduce_max());
    let (scale, inverse) = (largest / LIMIT, LIMIT / largest);
    let mut sum = f32x16::splat(simd, 0.0);
    for (values, levels) in values.iter_mut().zip(levels) {
        let exact = f32::load(simd, values);
        let rounded = (exact * inverse).round_ties_even();
        let (low, high) = rounded.to_int::<i32x16<S>>().split();
        low.saturating_narrow(high).store_array(levels);
        rounded.mul_add(-scale, exact).store_array(values);
        sum += rounded;
    }
    (scale, sum.reduce_sum() * scale)
}
