//! The gated delta rule, one step after another.
//!
//! A row of the state depends on no other, so a task takes a few rows of one head through every
//! step while they stay in the first cache. That is less arithmetic than the chunked form that suits
//! a GPU, and a sequence gives the same bits however it is cut into calls.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};
use mlx_spark_array::Tensor;

use super::matrix::{Blocks, Matrix, piece, pieces};
use super::scratch::Scratch;
use super::vector::{LANES, sum_each, with_simd};
use crate::parallel;

/// The rows of state in a task.
const TASK_ROWS: usize = 32;
/// The rows of state that a step advances together.
const TILE: usize = 4;
/// The steps whose inputs are widened together.
const CHUNK: usize = 16;

type Eight = [f32; 8];

/// The inputs of one head of one sequence, with a row for each step.
struct Head<'a> {
    q: Matrix<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    /// These have one column, as has the mask.
    decay: Matrix<'a>,
    beta: Matrix<'a>,
    mask: Option<Matrix<'a>>,
}

/// Runs the rule on q, k, v, the decay, beta, the state and an optional mask.
pub fn run(inputs: &[Tensor], y: &Tensor, last_state: &Tensor) {
    let [q, k, v, decay, beta, state, mask @ ..] = inputs else {
        unreachable!("checked when built")
    };
    let (&[_, steps, key_heads, key_width], &[batch, _, heads, value_width]) =
        (q.shape(), v.shape())
    else {
        unreachable!("checked when built")
    };
    let parts = value_width.div_ceil(TASK_ROWS);
    let grain = (1 << 14) / (TASK_ROWS * key_width * steps).max(1) + 1;
    parallel::for_ranges(batch * heads * parts, grain, &|tasks| {
        for task in tasks {
            let (index, rows) = (task / parts, piece(&(0..value_width), TASK_ROWS, task % parts));
            let (sequence, head) = (index / heads, index % heads);
            let key_index = index / (heads / key_heads);
            let gate = |tensor| Matrix::in_batch(tensor, sequence).with_cols(head..head + 1);
            let head = Head {
                q: Matrix::of(q, [1, 3], key_index),
                k: Matrix::of(k, [1, 3], key_index),
                v: Matrix::of(v, [1, 3], index).with_cols(rows.clone()),
                decay: gate(decay),
                beta: gate(beta),
                mask: mask
                    .first()
                    .map(|mask| Matrix::of(mask, [1, 0], 0).with_cols(sequence..sequence + 1)),
            };
            let [state, last_state] =
                [state, last_state].map(|all| Matrix::in_batch(all, index).with_rows(rows.clone()));
            // SAFETY: each task has its own rows of the state, and the matching columns of y.
            unsafe { head.run(state, Matrix::of(y, [1, 3], index).with_cols(rows), last_state) };
        }
    });
}

impl Head<'_> {
    /// # Safety
    /// As for [`Matrix::write`] on `y` and `last_state`. The latter may be `first_state`.
    unsafe fn run(&self, first_state: Matrix, y: Matrix, last_state: Matrix) {
        // Zeros pad the rows to whole vectors, and their number to whole tiles.
        let width = first_state.cols().max(1).next_multiple_of(LANES);
        let height = first_state.rows().next_multiple_of(TILE);
        let chunk = CHUNK.min(y.rows());
        let mut buffer = Scratch::new(height * width + 2 * chunk * (width + height));
        if [height, width] != first_state.shape() {
            buffer.fill(0.0);
        }
        let (state, rest) = buffer.split_at_mut(height * width);
        let (q, rest) = rest.split_at_mut(chunk * width);
        let (k, rest) = rest.split_at_mut(chunk * width);
        let (v, out) = rest.split_at_mut(chunk * height);
        first_state.read_all(state, width);
        for steps in pieces(0..y.rows(), CHUNK) {
            self.q.with_rows(steps.clone()).read_all(q, width);
            self.k.with_rows(steps.clone()).read_all(k, width);
            self.v.with_rows(steps.clone()).read_all(v, height);
            with_simd!(simd => self.advance(simd, steps.clone(), [q, k, v], state, out));
            // SAFETY: the caller's promise.
            unsafe { y.with_rows(steps).write(out, height) };
        }
        // SAFETY: the caller's promise; the first state has been read.
        unsafe { last_state.write(state, width) };
    }

    #[inline(always)]
    fn advance<S: Simd>(
        &self,
        simd: S,
        steps: Range<usize>,
        [q, k, v]: [&[f32]; 3],
        state: &mut [f32],
        out: &mut [f32],
    ) {
        let height = self.v.cols().next_multiple_of(TILE);
        let width = state.len() / height;
        for (index, step) in steps.enumerate() {
            let out = &mut out[index * height..][..height];
            if self.mask.is_some_and(|mask| mask.get::<u8>(step, 0) == 0) {
                out.fill(0.0);
                continue;
            }
            let [q, k] = [q, k].map(|rows| rows[index * width..][..width].as_chunks().0);
            let step = Step::new(simd, q, k, self.decay.get(step, 0), self.beta.get(step, 0));
            let values = v[index * height..].as_chunks().0.iter().zip(out.as_chunks_mut().0);
            for (rows, (v, out)) in state.chunks_exact_mut(TILE * width).zip(values) {
                step.apply(simd, rows.as_chunks_mut().0, f32x4::load_array_ref(simd, v))
                    .store_array(out);
            }
        }
    }
}

struct Step<'a> {
    q: &'a [Eight],
    k: &'a [Eight],
    decay: f32,
    beta: f32,
    k_dot_q: f32,
}

impl<'a> Step<'a> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, q: &'a [Eight], k: &'a [Eight], decay: f32, beta: f32) -> Self {
        let mut sum = f32x8::splat(simd, 0.0);
        for (q, k) in q.iter().zip(k) {
            sum = f32x8::load_array_ref(simd, q).mul_add(f32x8::load_array_ref(simd, k), sum);
        }
        Self { q, k, decay, beta, k_dot_q: sum.reduce_sum() }
    }

    /// Advances a tile of rows and gives their outputs. With `d = beta (v - g S k)`, the new state
    /// is `g S + d k` and the output `g S q + d (k . q)`, so one pass over `S` gives both products.
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, state: &mut [Eight], v: f32x4<S>) -> f32x4<S> {
        let len = self.k.len();
        let (q, k) = (&self.q[..len], self.k);
        let mut rows = state.chunks_exact_mut(len);
        let rows: [&mut [Eight]; TILE] =
            std::array::from_fn(|_| &mut rows.next().expect("a tile")[..len]);
        let [mut with_q, mut with_k] = [[f32x8::splat(simd, 0.0); TILE]; 2];
        for at in 0..len {
            let (q, k) = (f32x8::load_array_ref(simd, &q[at]), f32x8::load_array_ref(simd, &k[at]));
            for row in 0..TILE {
                let values = f32x8::load_array_ref(simd, &rows[row][at]);
                with_q[row] = values.mul_add(q, with_q[row]);
                with_k[row] = values.mul_add(k, with_k[row]);
            }
        }
        let change = sum_each(with_k).mul_add(-self.decay, v) * self.beta;
        for at in 0..len {
            let k = f32x8::load_array_ref(simd, &k[at]);
            for row in 0..TILE {
                let values = &mut rows[row][at];
                k.mul_add(change[row], f32x8::load_array_ref(simd, values) * self.decay)
                    .store_array(values);
            }
        }
        change.mul_add(self.k_dot_q, sum_each(with_q) * self.decay)
    }
}
