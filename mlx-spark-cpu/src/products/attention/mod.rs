//! Attention, without ever holding all the scores.
//!
//! The query heads that share a key head are worked together, so keys and values are read once for
//! all of them. Their queries are numbered by position first, then by head.

mod blocked;
mod few;

use std::ops::Range;

use mlx_spark_array::{Attention, Dtype, Result, Tensor};

use super::matrix::Matrix;
use super::vector::{Float, with_float};

/// Sets `out` from q, k, v, and any mask and sinks.
pub fn run(settings: &Attention, inputs: &[Tensor], out: &Tensor) -> Result<()> {
    let [q, k, v, rest @ ..] = inputs else { unreachable!("checked when built") };
    let (k, v) = (with_dense_rows(k)?, with_dense_rows(v)?);
    let problem = Problem {
        settings,
        q,
        k: &k,
        v: &v,
        mask: rest.first().filter(|_| settings.mask),
        sinks: rest.last().filter(|_| settings.sinks),
        out,
        sharing: q.shape()[1] / k.shape()[1],
    };
    if problem.keys() == 0 {
        super::clear(out);
    } else if problem.queries() <= few::MOST_QUERIES && q.shape()[3] > 0 {
        few::run(&problem);
    } else {
        blocked::run(&problem);
    }
    Ok(())
}

fn with_dense_rows(tensor: &Tensor) -> Result<Tensor> {
    if tensor.strides()[3] == 1 { Ok(tensor.clone()) } else { super::row_major(tensor) }
}

struct Problem<'a> {
    settings: &'a Attention,
    q: &'a Tensor,
    k: &'a Tensor,
    v: &'a Tensor,
    mask: Option<&'a Tensor>,
    sinks: Option<&'a Tensor>,
    out: &'a Tensor,
    /// The query heads for each key head.
    sharing: usize,
}

/// One query.
#[derive(Clone, Copy)]
struct Query {
    /// Its head, counted across the batch.
    head: usize,
    position: usize,
}

impl Query {
    /// Its row of q, of the mask or of the output.
    fn row_of(self, tensor: &Tensor) -> Matrix<'_> {
        Matrix::in_batch(tensor, self.head).with_rows(self.position..self.position + 1)
    }
}

impl Problem<'_> {
    /// The key heads in the whole batch.
    fn key_heads(&self) -> usize {
        self.k.shape()[0] * self.k.shape()[1]
    }

    fn keys(&self) -> usize {
        self.k.shape()[2]
    }

    /// The queries for each key head.
    fn queries(&self) -> usize {
        self.sharing * self.q.shape()[2]
    }

    /// The features of a key and of a value.
    fn widths(&self) -> (usize, usize) {
        (self.k.shape()[3], self.v.shape()[3])
    }

    fn query(&self, key_head: usize, index: usize) -> Query {
        Query {
            head: key_head * self.sharing + index % self.sharing,
            position: index / self.sharing,
        }
    }

    /// Puts some queries of a key head in `out`, row-major and times the scale.
    fn read_queries(&self, key_head: usize, indices: Range<usize>, out: &mut [f32]) {
        let (width, _) = self.widths();
        for (row, index) in indices.clone().enumerate() {
            self.query(key_head, index).row_of(self.q).read_all(&mut out[row * width..], width);
        }
        out[..indices.len() * width].iter_mut().for_each(|value| *value *= self.settings.scale);
    }

    /// The keys that causality and the window let query `index` see. Both ends rise with `index`.
    fn visible(&self, index: usize) -> Range<usize> {
        let keys = self.keys() as i128;
        let place = keys - self.q.shape()[2] as i128 + (index / self.sharing) as i128;
        let reach = self.settings.window.unwrap_or(usize::MAX) as i128;
        let end = place + if self.settings.causal { 1 } else { reach };
        (place + 1 - reach).clamp(0, keys) as usize..end.clamp(0, keys) as usize
    }

    /// The keys that any of these queries may see.
    fn visible_to_any(&self, indices: &Range<usize>) -> Range<usize> {
        self.visible(indices.start).start..self.visible(indices.end - 1).end
    }

    /// Applies every mask to one query's scores for `keys`, which are `step` apart.
    fn hide(
        &self,
        key_head: usize,
        index: usize,
        keys: &Range<usize>,
        scores: &mut [f32],
        step: usize,
    ) {
        if let Some(mask) = self.mask {
            let mask = self.query(key_head, index).row_of(mask);
            let scores = keys.clone().zip(scores.iter_mut().step_by(step));
            match mask.dtype() {
                Dtype::Bool => scores.for_each(|(key, score)| {
                    *score = if mask.get::<u8>(0, key) == 0 { f32::NEG_INFINITY } else { *score };
                }),
                dtype => {
                    with_float!(dtype, T => scores.for_each(|(key, score)| *score += mask.get::<T>(0, key).widen()))
                }
            }
        }
        let visible = self.visible(index);
        for key in
            (keys.start..visible.start.min(keys.end)).chain(visible.end.max(keys.start)..keys.end)
        {
            scores[(key - keys.start) * step] = f32::NEG_INFINITY;
        }
    }

    /// A query's softmax before it has met a key.
    fn empty_softmax(&self, query: Query) -> Softmax {
        let Some(sinks) = self.sinks else { return Softmax::EMPTY };
        let offset = (query.head % sinks.size()) as isize * sinks.strides()[0];
        // SAFETY: the sinks are a vector of this dtype, and the offset is that of an element.
        let sink = with_float!(sinks.dtype(), T => unsafe { sinks.data::<T>().offset(offset).read() }.widen());
        if sink == f32::NEG_INFINITY { Softmax::EMPTY } else { Softmax { peak: sink, total: 1.0 } }
    }

    /// Writes a query's output from its weighted sum of values and the sum of its weights.
    ///
    /// # Safety
    /// Nothing else may use this query's output meanwhile.
    unsafe fn finish(&self, query: Query, sums: &mut [f32], total: f32) {
        if total == 0.0 {
            sums.fill(0.0);
        } else {
            let inverse = total.recip();
            sums.iter_mut().for_each(|sum| *sum *= inverse);
        }
        // SAFETY: the caller's promise.
        unsafe { query.row_of(self.out).write(sums, sums.len()) };
    }
}

/// A softmax in progress: the sum of `exp(score - peak)` so far.
#[derive(Clone, Copy)]
struct Softmax {
    peak: f32,
    total: f32,
}

impl Softmax {
    /// The peak is finite, so that hidden scores give zero rather than NaN.
    const EMPTY: Self = Self { peak: f32::MIN, total: 0.0 };
}
