//! Rotary positions.

use std::f64::consts::TAU;

use mlx_spark_array::{Result, Rope, Tensor};

use super::{rows, vector};
use crate::math;
use crate::memory::Scratch;
use crate::parallel::{self, Shared};
use crate::simd::vectorized;

pub(super) fn rope(
    rope: &Rope,
    x: &Tensor,
    offsets: &Tensor,
    periods: Option<&Tensor>,
    output: &Tensor,
) -> Result<()> {
    let (heads, tokens, dims) = (x.shape()[1], x.shape()[2], rope.dims);
    let table = rotations(&turns_per_token(rope, periods)?, offsets, tokens)?;
    let (table, sequences, traditional) = (&table[..], offsets.size(), rope.traditional);
    rows(x, output, 2, &|batch| {
        vectorized(
            #[inline(always)]
            || {
                for (index, row, results) in batch.lanes::<f32, f32>() {
                    let sequence = if sequences == 1 { 0 } else { index / (heads * tokens) };
                    let (cos, sin) = table[(sequence * tokens + index % tokens) * dims..][..dims]
                        .split_at(dims / 2);
                    if dims < row.len() {
                        results[dims..].copy_from_slice(&row[dims..]);
                    }
                    let turn = |a: f32, b: f32, i: usize| {
                        [a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]]
                    };
                    if traditional {
                        let pairs = results.as_chunks_mut().0.iter_mut().zip(row.as_chunks().0);
                        for ((result, &[a, b]), i) in pairs.zip(0..dims / 2) {
                            *result = turn(a, b, i);
                        }
                    } else {
                        let ((a, b), (first, second)) = (
                            row[..dims].split_at(dims / 2),
                            results[..dims].split_at_mut(dims / 2),
                        );
                        for i in 0..dims / 2 {
                            [first[i], second[i]] = turn(a[i], b[i], i);
                        }
                    }
                }
            },
        );
        Ok(())
    })
}

/// How far each pair turns from one token to the next, in whole turns.
fn turns_per_token(rope: &Rope, periods: Option<&Tensor>) -> Result<Vec<f64>> {
    let fastest = f64::from(rope.scale) / TAU;
    if let Some(periods) = periods {
        return Ok(vector(periods)?.iter().map(|&period| fastest / f64::from(period)).collect());
    }
    let ratio = rope.base.map_or(1.0, f64::from).powf(-2.0 / rope.dims as f64);
    Ok(std::iter::successors(Some(fastest), |rate| Some(rate * ratio))
        .take(rope.dims / 2)
        .collect())
}

/// The cosines and then the sines for each token after each offset; all heads share them. Angles
/// are reduced in `f64`, because `f32` is a hundredth of a radian out by position 200,000.
fn rotations(rates: &[f64], offsets: &Tensor, tokens: usize) -> Result<Scratch<f32>> {
    let dims = 2 * rates.len();
    let mut table = Scratch::new(offsets.size() * tokens * dims)?;
    let entries = Shared::new(table.as_mut_ptr());
    parallel::for_ranges(offsets.size() * tokens, parallel::grain(8 * dims), &|range| {
        for index in range {
            // SAFETY: the offset is in its `int32` tensor, and each task has its own table rows.
            let (offset, row) = unsafe {
                let offset =
                    *offsets.data::<i32>().offset((index / tokens) as isize * offsets.strides()[0]);
                (offset, entries.slice(index * dims, dims))
            };
            let position = f64::from(offset) + (index % tokens) as f64;
            let (cosines, sines) = row.split_at_mut(rates.len());
            vectorized(
                #[inline(always)]
                || {
                    for ((cos, sin), rate) in cosines.iter_mut().zip(sines).zip(rates) {
                        let turns = position * rate;
                        let angle = ((turns - turns.round_ties_even()) * TAU) as f32;
                        (*cos, *sin) = (math::cos(angle), math::sin(angle));
                    }
                },
            );
        }
    });
    Ok(table)
}
