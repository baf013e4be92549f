//! A few queries, as in decoding. Keys and values are read in place, and a long cache is cut into
//! spans for the threads to share.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::{Problem, Softmax};
use crate::parallel::{self, Shared};
use crate::products::direct::{add_multiples, dots};
use crate::products::matrix::{Matrix, piece, pieces};
use crate::products::panels::TASK_WORK;
use crate::products::scratch::Scratch;
use crate::products::vector::{Float, LANES, exp_of_negative, with_simd};

/// The most queries of a key head for which this is faster than blocks.
pub const MOST_QUERIES: usize = 12;
/// The keys in a task.
const SPAN: usize = 256;

pub fn run(problem: &Problem) {
    let (queries, (key_width, width)) = (problem.queries(), problem.widths());
    let keys = problem.visible_to_any(&(0..queries));
    let spans = keys.len().div_ceil(SPAN);
    // For each span: the queries' sums of values, then their peaks and totals.
    let part_len = queries * (width + 2);
    let mut parts = Scratch::new(problem.key_heads() * spans * part_len);
    let shared = Shared::new(parts.as_mut_ptr());
    let work = queries * keys.len().clamp(1, SPAN) * (key_width + width);
    parallel::for_ranges(problem.key_heads() * spans, TASK_WORK.div_ceil(4 * work), &|tasks| {
        for task in tasks {
            // SAFETY: each task has its own part.
            let part = unsafe { shared.slice(task * part_len, part_len) };
            attend(problem, task / spans, piece(&keys, SPAN, task % spans), part);
        }
    });
    let grain = TASK_WORK.div_ceil(8 * spans.max(1) * part_len);
    parallel::for_ranges(problem.key_heads(), grain, &|key_heads| {
        for key_head in key_heads {
            merge(problem, key_head, &parts[key_head * spans * part_len..][..spans * part_len]);
        }
    });
}

fn attend(problem: &Problem, key_head: usize, keys: Range<usize>, part: &mut [f32]) {
    let (queries, (key_width, width)) = (problem.queries(), problem.widths());
    let (sums, softmaxes) = part.split_at_mut(queries * width);
    let mut buffer = Scratch::new(queries * (key_width + keys.len()));
    let (q, scores) = buffer.split_at_mut(queries * key_width);
    problem.read_queries(key_head, 0..queries, q);
    dots(q, Matrix::in_batch(problem.k, key_head).with_rows(keys.clone()), scores);
    for (index, scores) in scores.chunks_exact_mut(keys.len()).enumerate() {
        problem.hide(key_head, index, &keys, scores, 1);
        let Softmax { peak, total } = with_simd!(simd => exponentiate(simd, scores));
        softmaxes[2 * index..][..2].copy_from_slice(&[peak, total]);
    }
    sums.fill(0.0);
    add_multiples(scores, Matrix::in_batch(problem.v, key_head).with_rows(keys), sums);
}

/// Replaces at most [`SPAN`] scores with `exp(score - peak)`.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [f32]) -> Softmax {
    let mut padded = [[f32::NEG_INFINITY; LANES]; SPAN / LANES];
    padded.as_flattened_mut()[..scores.len()].copy_from_slice(scores);
    let padded = &mut padded[..scores.len().div_ceil(LANES)];
    let mut peaks = f32x16::splat(simd, Softmax::EMPTY.peak);
    for lanes in &*padded {
        peaks = peaks.max(f32::load(simd, lanes));
    }
    let (peak, mut totals) = (peaks.reduce_max(), f32x16::splat(simd, 0.0));
    for lanes in &mut *padded {
        let weights = exp_of_negative(simd, f32::load(simd, lanes) - peak);
        weights.store_array(lanes);
        totals += weights;
    }
    scores.copy_from_slice(&padded.as_flattened()[..scores.len()]);
    Softmax { peak, total: totals.reduce_sum() }
}

/// Combines the spans of one key head into its outputs.
fn merge(problem: &Problem, key_head: usize, parts: &[f32]) {
    let (queries, (_, width)) = (problem.queries(), problem.widths());
    let parts =
        || parts.chunks_exact(queries * (width + 2)).map(|part| part.split_at(queries * width));
    let mut merged = Scratch::new(width);
    for (index, own) in pieces(0..queries * width, width).enumerate() {
        let query = problem.query(key_head, index);
        let start = problem.empty_softmax(query);
        let peak = parts().fold(start.peak, |peak, (_, softmaxes)| peak.max(softmaxes[2 * index]));
        let mut total = start.total * (start.peak - peak).exp();
        merged.fill(0.0);
        for (sums, softmaxes) in parts() {
            let weight = (softmaxes[2 * index] - peak).exp();
            total += weight * softmaxes[2 * index + 1];
            merged
                .iter_mut()
                .zip(&sums[own.clone()])
                .for_each(|(merged, sum)| *merged += weight * sum);
        }
        // SAFETY: one task merges each key head, whose queries are its own.
        unsafe { problem.finish(query, &mut merged, total) };
    }
}
