//! The gated delta rule, against its serial loop in `f64`.

use mlx_spark_array::{Array, AxisRange, Dtype, FastOp, Kernel, Window};

use crate::matmul::dot;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    batch: usize,
    steps: usize,
    heads: [usize; 2],
    widths: [usize; 2],
    /// The ranges of the decay and of beta.
    decay: [f64; 2],
    beta: [f64; 2],
    /// The sizes of the values and of the first state.
    value_size: f64,
    state_size: f64,
    /// The share of steps that a mask hides.
    hidden: Option<f64>,
    dtype: Dtype,
    layout: Layout,
}

const BASE: Case = Case {
    batch: 1,
    steps: 7,
    heads: [2, 6],
    widths: [32, 8],
    decay: [0.8, 1.0],
    beta: [0.0, 1.0],
    value_size: 1.0,
    state_size: 1.0,
    hidden: None,
    dtype: Dtype::F32,
    layout: Layout::Dense,
};

fn run(inputs: &[Array]) -> Vec<Array> {
    Array::apply_many(Kernel::Fast(FastOp::GatedDelta), inputs).unwrap()
}

impl Case {
    fn inputs(&self) -> Vec<Input> {
        let Self {
            batch,
            steps,
            heads: [key_heads, heads],
            widths: [key_width, width],
            dtype,
            layout,
            ..
        } = *self;
        let mut rng = Rng(1);
        let mut uniform = |shape: &[usize], [low, high]: [f64; 2]| -> Vec<f64> {
            (0..shape.iter().product())
                .map(|_| low + (high - low) * (rng.real() + 1.0) / 2.0)
                .collect()
        };
        let mut inputs = Vec::new();
        for _ in ["q", "k"] {
            let shape = [batch, steps, key_heads, key_width];
            let mut values = uniform(&shape, [-1.0, 1.0]);
            for row in values.chunks_mut(key_width) {
                let length = dot(row, row).sqrt();
                row.iter_mut().for_each(|value| *value /= length);
            }
            inputs.push(Input::new(&values, &shape, dtype, layout));
        }
        let others: [(&[usize], _, _); 4] = [
            (&[batch, steps, heads, width], [-self.value_size, self.value_size], dtype),
            (&[batch, steps, heads], self.decay, Dtype::F32),
            (&[batch, steps, heads], self.beta, Dtype::F32),
            (&[batch, heads, width, key_width], [-self.state_size, self.state_size], Dtype::F32),
        ];
        inputs.extend(
            others.map(|(shape, range, dtype)| {
                Input::new(&uniform(shape, range), shape, dtype, layout)
            }),
        );
        inputs.extend(self.hidden.map(|share| {
            let seen: Vec<_> =
                uniform(&[batch, steps], [0.0, 1.0]).iter().map(|&draw| draw >= share).collect();
            Input::new(&seen, &[batch, steps], Dtype::Bool, layout)
        }));
        inputs
    }

    fn check(self) {
        let Self { steps, heads: [key_heads, heads], widths: [key_width, width], dtype, .. } = self;
        let inputs = self.inputs();
        let [q, k, v, decay, beta, mut state] = std::array::from_fn(|index| inputs[index].reals());
        let mut y = vec![0.0; v.len()];
        for (index, (v, y)) in v.iter().zip(&mut y).enumerate() {
            let (gate, step) = (index / width, index / width / heads);
            if inputs.get(6).is_some_and(|mask| mask.values[step].to_f64() == 0.0) {
                continue;
            }
            let key = (step * key_heads + gate % heads / (heads / key_heads)) * key_width;
            let (q, k) = (&q[key..][..key_width], &k[key..][..key_width]);
            let row = &mut state
                [(step / steps * heads * width + index % (heads * width)) * key_width..]
                [..key_width];
            row.iter_mut().for_each(|value| *value *= decay[gate]);
            let change = beta[gate] * (v - dot(row, k));
            row.iter_mut().zip(k).for_each(|(value, k)| *value += change * k);
            *y = dot(row, q);
        }
        let got = run(&inputs.into_iter().map(|input| input.array).collect::<Vec<_>>());
        // Each step's float32 rounding adds to a random walk, until the state forgets it.
        let drift = self.value_size.max(self.state_size) * (steps.clamp(1, 256) as f64).sqrt();
        assert_close(
            format!("y, {self:?}"),
            &got[0],
            &y,
            drift * tolerance(Dtype::F32) / tolerance(dtype),
        );
        assert_close(format!("state, {self:?}"), &got[1], &state, drift);
    }
}

#[test]
fn batches_and_lengths() {
    for (batch, steps) in
        [(1, 0), (1, 1), (4, 1), (2, 2), (4, 7), (2, 16), (1, 127), (1, 128), (2, 129)]
    {
        for state_size in [0.0, 1.0] {
            Case { batch, steps, state_size, heads: [2, 4], widths: [32, 3], ..BASE }.check();
        }
    }
}

#[test]
fn head_sizes_and_dtypes() {
    for (widths, dtype) in [[32, 32], [64, 5], [128, 128], [33, 35], [1, 1]]
        .into_iter()
        .flat_map(|widths| FLOATS.map(|dtype| (widths, dtype)))
    {
        Case { widths, dtype, steps: 3, heads: [1, 2], ..BASE }.check();
    }
}

#[test]
fn masked_steps_give_zero_and_keep_the_state() {
    for hidden in [0.0, 0.4, 2.0] {
        Case { hidden: Some(hidden), batch: 2, steps: 19, ..BASE }.check();
    }
}

#[test]
fn extreme_gates_and_large_values() {
    let ends = [[0.0, 0.0], [0.0, 1e-6], [1.0 - 1e-6, 1.0], [1.0, 1.0]];
    for (decay, beta) in ends.into_iter().flat_map(|decay| ends.map(|beta| (decay, beta))) {
        Case { decay, beta, ..BASE }.check();
    }
    Case { value_size: 1e30, state_size: 1e30, dtype: Dtype::BF16, ..BASE }.check();
}

#[test]
fn no_drift_over_thousands_of_steps() {
    Case {
        steps: 3000,
        heads: [1, 1],
        widths: [32, 4],
        decay: [0.999, 1.0],
        dtype: Dtype::BF16,
        ..BASE
    }
    .check();
}

#[test]
fn every_layout() {
    for layout in Layout::ALL {
        Case { layout, batch: 2, hidden: Some(0.3), ..BASE }.check();
    }
}

#[test]
fn decoding_continues_a_prefill() {
    let inputs: Vec<_> =
        Case { steps: 20, ..BASE }.inputs().into_iter().map(|input| input.array).collect();
    let (whole, mut state) = (run(&inputs), inputs[5].clone());
    for (start, len) in [(0, 18), (18, 1), (19, 1)] {
        let part = |all: &Array| {
            all.slice(Window::along(all.shape(), 1, AxisRange { start, step: 1, len })).unwrap()
        };
        // The state is moved, so that the kernel may update it in place.
        let outputs = run(&inputs[..5].iter().map(part).chain([state]).collect::<Vec<_>>());
        assert_close(format!("from step {start}"), &outputs[0], &scalars(&part(&whole[0])), 4.0);
        state = outputs[1].clone();
    }
    assert_close("the last state", &state, &scalars(&whole[1]), 4.0);
}
