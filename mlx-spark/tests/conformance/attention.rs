//! Scaled dot-product attention.

use mlx_spark_array::{Attention, AxisRange, Dtype, FastOp, Kernel, Window};

use crate::matmul::dot;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    batch: usize,
    heads: [usize; 2],
    queries: usize,
    keys: usize,
    widths: [usize; 2],
    causal: bool,
    window: Option<usize>,
    /// The mask's dtype, and whether it differs between heads.
    mask: Option<(Dtype, bool)>,
    sinks: bool,
    /// The factor on scores of about unit size.
    sharpness: f32,
    dtype: Dtype,
    layout: Layout,
}

const DECODE: Case = Case {
    batch: 2,
    heads: [6, 2],
    queries: 1,
    keys: 37,
    widths: [16, 16],
    causal: true,
    window: None,
    mask: None,
    sinks: false,
    sharpness: 3.0,
    dtype: Dtype::F32,
    layout: Layout::Dense,
};
const PREFILL: Case = Case { batch: 1, heads: [4, 2], queries: 21, ..DECODE };

impl Case {
    fn mask(&self) -> Option<Input> {
        let (dtype, per_head) = self.mask?;
        let shape = [self.batch, if per_head { self.heads[0] } else { 1 }, self.queries, self.keys];
        let mut values = Input::random(&shape, dtype, Layout::Dense, 4).reals();
        // The first query sees nothing.
        values[..self.keys].fill(if dtype == Dtype::Bool { 0.0 } else { f64::NEG_INFINITY });
        Some(Input::new(&values, &shape, dtype, self.layout))
    }

    fn sees(&self, query: usize, key: usize) -> bool {
        let distance = (self.keys as isize - self.queries as isize + query as isize) - key as isize;
        (distance >= 0 || !self.causal)
            && self.window.is_none_or(|window| distance.unsigned_abs() < window)
    }

    /// Keys or values at the start of a longer cache, whose other places hold NaN.
    fn cached(&self, width: usize, seed: u64) -> Input {
        let shape = [self.batch, self.heads[1], self.keys, width];
        let input = Input::random(&shape, self.dtype, self.layout, seed);
        if self.layout != Layout::Dense || self.keys == 0 {
            return input;
        }
        let spare = vec![f64::NAN; 3 * width];
        let stored: Vec<_> = input
            .reals()
            .chunks(self.keys * width)
            .flat_map(|head| [head, &spare].concat())
            .collect();
        let longer = [shape[0], shape[1], self.keys + 3, width];
        let window = Window::along(&longer, 2, AxisRange { start: 0, step: 1, len: self.keys });
        Input { array: array(&stored, &longer, self.dtype).slice(window).unwrap(), ..input }
    }

    fn check(self) {
        let Self {
            batch,
            heads: [heads, key_heads],
            queries,
            keys,
            widths: [width, value_width],
            dtype,
            ..
        } = self;
        let q = Input::random(&[batch, heads, queries, width], dtype, self.layout, 1);
        let (k, v, mask) = (self.cached(width, 2), self.cached(value_width, 3), self.mask());
        let sinks = self.sinks.then(|| Input::random(&[heads], dtype, Layout::Gapped, 5));
        let scale = self.sharpness / (width as f32).sqrt();
        let settings = Attention {
            scale,
            causal: self.causal,
            window: self.window,
            mask: mask.is_some(),
            sinks: self.sinks,
        };
        let inputs: Vec<_> =
            [&q, &k, &v].into_iter().chain(&mask).chain(&sinks).map(|input| &input.array).collect();
        let got = apply(Kernel::Fast(FastOp::Attention(settings)), &inputs);

        let (k, v, mut expected) = (k.reals(), v.reals(), Vec::new());
        for (row, q) in q.reals().chunks(width).enumerate() {
            let at = coordinates(row, &[batch, heads, queries]);
            let first = (at[0] * key_heads + at[1] / (heads / key_heads)) * keys;
            let score = |key: usize| {
                let bias = mask.as_ref().map_or(0.0, |mask| {
                    let value = mask.values
                        [position(&[at[0], at[1], at[2], key], mask.array.shape())]
                    .to_f64();
                    if mask.array.dtype() == Dtype::Bool { value.ln() } else { value }
                });
                let score = f64::from(scale) * dot(q, &k[(first + key) * width..][..width]) + bias;
                if self.sees(at[2], key) { score } else { f64::NEG_INFINITY }
            };
            let weights: Vec<_> = (0..keys).map(|key| score(key).exp()).collect();
            let total = weights.iter().sum::<f64>()
                + sinks.as_ref().map_or(0.0, |sinks| sinks.values[at[1]].to_f64().exp());
            let mut output = vec![0.0; value_width];
            for (weight, v) in weights.iter().zip(v[first * value_width..].chunks(value_width)) {
                output
                    .iter_mut()
                    .zip(v)
                    .for_each(|(output, v)| *output += weight / total.max(f64::MIN_POSITIVE) * v);
            }
            expected.extend(output);
        }
        // The values have size 1. A kernel may round the weights to their dtype, and a float32 score
        // passes its absolute error on to its weight.
        let scale = if dtype == Dtype::F32 { f64::from(self.sharpness) / 2.0 } else { 0.5 };
        assert_close(format!("{self:?}"), &got, &expected, scale);
    }
}

#[test]
fn head_sizes_and_dtypes() {
    for case in [DECODE, PREFILL] {
        for (widths, dtype) in [[256, 256], [64, 64], [72, 72], [5, 3], [24, 40]]
            .into_iter()
            .flat_map(|widths| FLOATS.map(|dtype| (widths, dtype)))
        {
            Case { widths, dtype, batch: 1, keys: 23, ..case }.check();
        }
    }
}

#[test]
fn grouped_heads() {
    for heads in [[1, 1], [3, 3], [24, 4], [20, 1]] {
        for queries in [1, 2, 7] {
            Case { heads, queries, dtype: Dtype::BF16, ..DECODE }.check();
        }
    }
}

#[test]
fn long_sequences() {
    for dtype in [Dtype::F32, Dtype::BF16] {
        Case { keys: 700, dtype, ..DECODE }.check();
        Case { keys: 257, queries: 3, sinks: true, dtype, ..DECODE }.check();
        Case { heads: [2, 1], queries: 130, keys: 201, widths: [8, 8], dtype, ..PREFILL }.check();
    }
}

#[test]
fn causality_and_windows() {
    for (queries, keys) in [(2, 30), (3, 2), (21, 21), (20, 9), (9, 130)] {
        for (causal, window) in
            [(false, None), (true, None), (true, Some(1)), (true, Some(100)), (false, Some(5))]
        {
            Case { queries, keys, causal, window, dtype: Dtype::BF16, ..PREFILL }.check();
        }
    }
}

#[test]
fn masks_and_sinks() {
    for (case, dtype) in
        [DECODE, PREFILL].into_iter().flat_map(|case| [(case, Dtype::F32), (case, Dtype::BF16)])
    {
        for mask in [(Dtype::Bool, false), (Dtype::Bool, true), (dtype, false), (dtype, true)] {
            Case { mask: Some(mask), causal: mask.1, dtype, ..case }.check();
        }
        Case { sinks: true, dtype, ..case }.check();
        Case { sinks: true, mask: Some((Dtype::Bool, false)), dtype, ..case }.check();
    }
}

#[test]
fn every_layout() {
    for (case, layout) in
        [DECODE, PREFILL].into_iter().flat_map(|case| Layout::ALL.map(|layout| (case, layout)))
    {
        Case { layout, mask: Some((Dtype::Bool, true)), dtype: Dtype::F16, ..case }.check();
    }
}

#[test]
fn large_scores_do_not_overflow() {
    Case { sharpness: 300.0, keys: 300, ..DECODE }.check();
    Case { sharpness: 300.0, keys: 110, ..PREFILL }.check();
}

#[test]
fn no_keys_give_zeros() {
    Case { keys: 0, ..DECODE }.check();
}
