//! Many queries, as in prefill. The queries are the lanes of panels, so both products use the
//! common tile and the running softmax never sums across a vector.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::{Problem, Softmax};
use crate::parallel;
use crate::products::matrix::{Matrix, piece, pieces};
use crate::products::panels::TASK_WORK;
use crate::products::scratch::Scratch;
use crate::products::tile::{self, Block, TILE_ROWS, Update};
use crate::products::vector::{Float, LANES, Lanes, exp_of_negative, transpose, with_simd};

/// The keys that are widened together.
const KEYS: usize = 96;
/// The bytes of queries and sums in a task, which share the second cache with the keys and values.
const TASK_BYTES: usize = 256 << 10;

pub fn run(problem: &Problem) {
    let (queries, key_heads, (key_width, width)) =
        (problem.queries(), problem.key_heads(), problem.widths());
    let cached = TASK_BYTES / ((key_width + width) * size_of::<Lanes>());
    let shared = (key_heads * queries / LANES).div_ceil(2 * parallel::threads());
    let step = cached.min(shared).clamp(1, 16) * LANES;
    let blocks = queries.div_ceil(step);
    // Later queries see more keys, and the longest tasks go first.
    let task = |task: usize| {
        attend(
            problem,
            task % key_heads,
            piece(&(0..queries), step, blocks - 1 - task / key_heads),
        );
    };
    if (key_heads * queries * problem.keys()).saturating_mul(key_width + width) < 2 * TASK_WORK {
        (0..key_heads * blocks).for_each(task);
    } else {
        parallel::for_each(key_heads * blocks, &task);
    }
}

/// Up to sixteen queries and their progress.
struct Panel<'a> {
    indices: Range<usize>,
    q: &'a mut [Lanes],
    /// The weighted sum of each feature of the values.
    sums: &'a mut [Lanes],
    peaks: Lanes,
    totals: Lanes,
}

fn attend(problem: &Problem, key_head: usize, indices: Range<usize>) {
    let (key_width, width) = problem.widths();
    let height = width.next_multiple_of(TILE_ROWS);
    let mut memory =
        Scratch::filled(indices.len().div_ceil(LANES) * (key_width + height), [0.0; LANES]);
    let mut rows = Scratch::new(LANES * key_width.max(width));
    let mut panels: Vec<_> = pieces(indices.clone(), LANES)
        .zip(memory.chunks_exact_mut(key_width + height))
        .map(|(indices, memory)| Panel::new(problem, key_head, indices, memory, &mut rows))
        .collect();

    // Blocks start at fixed places, so that sums do not depend on how the queries were shared out.
    let Range { start, end } = problem.visible_to_any(&indices);
    let visible = start - start % KEYS..end;
    let most = visible.len().min(KEYS);
    let (k_stride, v_stride) = (Block::stride_for(key_width), Block::stride_for(most));
    let mut k = Scratch::filled(most.next_multiple_of(TILE_ROWS) * k_stride, 0.0);
    let mut v = Scratch::filled(height * v_stride, 0.0);
    let mut scores = Scratch::new(KEYS);
    for keys in pieces(visible, KEYS) {
        Matrix::in_batch(problem.k, key_head).with_rows(keys.clone()).read_all(&mut k, k_stride);
        Matrix::in_batch(problem.v, key_head)
            .with_rows(keys.clone())
            .transposed()
            .read_all(&mut v, v_stride);
        let (k, v) =
            (Block { values: &k, stride: k_stride }, Block { values: &v, stride: v_stride });
        for panel in &mut panels {
            panel.meet(problem, key_head, keys.clone(), [k, v], &mut scores);
        }
    }

    for panel in panels {
        transpose(panel.sums.as_flattened(), LANES, [width, LANES], &mut rows, width);
        for ((index, sums), total) in
            panel.indices.zip(rows.chunks_exact_mut(width)).zip(panel.totals)
        {
            // SAFETY: each task has its own queries.
            unsafe { problem.finish(problem.query(key_head, index), sums, total) };
        }
    }
}

impl<'a> Panel<'a> {
    /// `memory` is zeros for the queries and sums, and `rows` is working space.
    fn new(
        problem: &Problem,
        key_head: usize,
        indices: Range<usize>,
        memory: &'a mut [Lanes],
        rows: &mut [f32],
    ) -> Self {
        let (key_width, _) = problem.widths();
        let (q, sums) = memory.split_at_mut(key_width);
        problem.read_queries(key_head, indices.clone(), rows);
        transpose(rows, key_width, [indices.len(), key_width], q.as_flattened_mut(), LANES);
        let (mut peaks, mut totals) = ([Softmax::EMPTY.peak; LANES], [Softmax::EMPTY.total; LANES]);
        for (lane, index) in indices.clone().enumerate() {
            Softmax { peak: peaks[lane], total: totals[lane] } =
                problem.empty_softmax(problem.query(key_head, index));
        }
        Self { indices, q, sums, peaks, totals }
    }

    /// Takes in `keys`, given as a block with a row for each, and their values as a block with a row
    /// for each feature.
    fn meet(
        &mut self,
        problem: &Problem,
        key_head: usize,
        keys: Range<usize>,
        [k, v]: [Block; 2],
        scores: &mut [Lanes],
    ) {
        let (first, last) =
            (problem.visible(self.indices.start), problem.visible(self.indices.end - 1));
        if last.end <= keys.start || keys.end <= first.start {
            return;
        }
        let keys = keys.start..keys.end.min(last.end);
        tile::multiply(
            k,
            self.q,
            &mut scores[..keys.len().next_multiple_of(TILE_ROWS)],
            Update::Replace,
            &[],
        );
        let scores = &mut scores[..keys.len()];
        if problem.mask.is_some() || keys.start < last.start || first.end < keys.end {
            for (lane, index) in self.indices.clone().enumerate() {
                problem.hide(key_head, index, &keys, &mut scores.as_flattened_mut()[lane..], LANES);
            }
        }
        with_simd!(wide simd => self.exponentiate(simd, scores));
        tile::multiply(v, scores, self.sums, Update::Add, &[]);
    }

    /// Turns scores into weights, and brings the earlier sums to the new peaks.
    #[inline(always)]
    fn exponentiate<S: Simd>(&mut self, simd: S, scores: &mut [Lanes]) {
        let old_peaks = f32::load(simd, &self.peaks);
        let mut peaks = old_peaks;
        for scores in &*scores {
            peaks = peaks.max(f32::load(simd, scores));
        }
        let mut totals = f32x16::splat(simd, 0.0);
        for scores in scores {
            let weights = exp_of_negative(simd, f32::load(simd, scores) - peaks);
            weights.store_array(scores);
            totals += weights;
        }
        let shrink = exp_of_negative(simd, old_peaks - peaks);
        for sums in &mut *self.sums {
            (f32::load(simd, sums) * shrink).store_array(sums);
        }
        f32::load(simd, &self.totals).mul_add(shrink, totals).store_array(&mut self.totals);
        peaks.store_array(&mut self.peaks);
    }
}
