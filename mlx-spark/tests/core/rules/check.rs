//! Checks of one function's transforms against finite differences, a loop and eager evaluation.

use mlx_spark::compile::compile;
use mlx_spark::transforms::{jvp, vjp, vmap};
use mlx_spark::{Array, Dtype, Result, Window};

use crate::{assert_close, start, values};

pub struct Case {
    pub function: fn(&[Array]) -> Result<Vec<Array>>,
    pub shapes: &'static [&'static [usize]],
    pub dtype: Dtype,
}

/// Seeded numbers in (0.1, 0.9), which is inside the domain of nearly every function.
pub fn sample(shape: &[usize], dtype: Dtype, seed: u64) -> Array {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        0.1 + 0.8 * (state >> 11) as f64 / (1u64 << 53) as f64
    };
    let size: usize = shape.iter().product();
    let parts = if dtype.is_complex() { 2 } else { 1 };
    let numbers: Vec<f64> = (0..size * parts).map(|_| next()).collect();
    let flat =
        Array::from_slice(&numbers, &[numbers.len()]).unwrap().astype(dtype.to_real()).unwrap();
    flat.bitcast(dtype).unwrap().reshape(shape).unwrap()
}

fn like(arrays: &[Array], seed: u64) -> Vec<Array> {
    (seed..)
        .zip(arrays)
        .map(|(seed, array)| sample(array.shape(), array.dtype(), seed) - 0.5)
        .collect()
}

fn flat(arrays: &[Array]) -> Vec<f64> {
    arrays.iter().flat_map(values).collect()
}

fn dot(a: &[Array], b: &[Array]) -> f64 {
    flat(a).iter().zip(flat(b)).map(|(a, b)| a * b).sum()
}

impl Case {
    fn inputs(&self) -> Vec<Array> {
        (1..).zip(self.shapes).map(|(seed, shape)| sample(shape, self.dtype, seed)).collect()
    }

    /// A central difference errs by about `step^2 + epsilon / step`, which sets both figures.
    fn step_and_tolerance(&self) -> (f64, f64) {
        if self.dtype == Dtype::F64 { (1e-6, 1e-6) } else { (4e-3, 1e-2) }
    }

    fn check_jvp(&self, function: &dyn Fn(&[Array]) -> Result<Vec<Array>>) {
        let (inputs, (step, tolerance)) = (self.inputs(), self.step_and_tolerance());
        let tangents = like(&inputs, 10);
        let moved = |by: f64| {
            let point: Vec<Array> = inputs.iter().zip(&tangents).map(|(x, t)| x + t * by).collect();
            flat(&function(&point).unwrap())
        };
        let slopes: Vec<f64> =
            moved(step).iter().zip(moved(-step)).map(|(a, b)| (a - b) / (2.0 * step)).collect();
        assert_close(&flat(&jvp(function, &inputs, &tangents).unwrap().1), &slopes, tolerance);
    }

    /// The vjp is the adjoint of the jvp, which finite differences vouch for, in each input alone.
    fn check_vjp(&self, function: &dyn Fn(&[Array]) -> Result<Vec<Array>>) {
        let inputs = self.inputs();
        for i in 0..inputs.len() {
            let of_one = |x: &[Array]| function(&[&inputs[..i], x, &inputs[i + 1..]].concat());
            let (x, tangent) = (&inputs[i..=i], like(&inputs[i..=i], 10));
            let (outputs, pushed) = jvp(of_one, x, &tangent).unwrap();
            let cotangents = like(&outputs, 20);
            let pulled = vjp(of_one, x, &cotangents).unwrap().1;
            assert_eq!(pulled[0].spec(), x[0].spec());
            assert_close(
                &[dot(&pulled, &tangent)],
                &[dot(&pushed, &cotangents)],
                self.step_and_tolerance().1 / 100.0,
            );
        }
    }

    pub fn jvp(&self) {
        let _stream = start();
        self.check_jvp(&self.function);
    }

    pub fn vjp(&self) {
        let _stream = start();
        self.check_vjp(&self.function);
    }

    pub fn second_order(&self) {
        let _stream = start();
        let cotangents = like(&(self.function)(&self.inputs()).unwrap(), 30);
        let gradient = |x: &[Array]| Ok(vjp(self.function, x, &cotangents)?.1);
        self.check_jvp(&gradient);
        self.check_vjp(&gradient);
    }

    pub fn vmap(&self) {
        const SIZE: usize = 3;
        let _stream = start();
        let inputs = self.inputs();
        // Every choice of mapped inputs for up to three; for more, each alone and all together.
        let all = (1usize << inputs.len()) - 1;
        for choice in (1..=all)
            .filter(|choice| inputs.len() <= 3 || choice.count_ones() == 1 || *choice == all)
        {
            let mapped = |i: usize| choice >> i & 1 == 1;
            let stack = |(i, x): (usize, &Array)| match mapped(i) {
                true => sample(&[x.shape(), &[SIZE]].concat(), self.dtype, 40 + i as u64),
                false => x.clone(),
            };
            let stacked: Vec<Array> = inputs.iter().enumerate().map(stack).collect();
            let axes: Vec<_> = (0..inputs.len()).map(|i| mapped(i).then_some(-1)).collect();
            let together = vmap(self.function, &stacked, &axes, &[Some(-1)]).unwrap();
            for n in 0..SIZE {
                let example = |x: &Array| {
                    let last = x.ndim() - 1;
                    x.slice(Window::along(x.shape(), last, n..n + 1))
                        .unwrap()
                        .squeeze(&[last])
                        .unwrap()
                };
                let pick = |(i, x)| if mapped(i) { example(x) } else { Array::clone(x) };
                let alone =
                    (self.function)(&stacked.iter().enumerate().map(pick).collect::<Vec<_>>())
                        .unwrap();
                let got: Vec<Array> = together.iter().map(example).collect();
                assert!(got.iter().map(Array::spec).eq(alone.iter().map(Array::spec)));
                assert_close(&flat(&got), &flat(&alone), self.step_and_tolerance().1 / 100.0);
            }
        }
    }

    pub fn compile(&self) {
        let _stream = start();
        let inputs = self.inputs();
        let cotangents = like(&(self.function)(&inputs).unwrap(), 30);
        let both_ways = |x: &[Array]| {
            vjp(self.function, x, &cotangents).map(|(y, gradients)| [y, gradients].concat())
        };
        assert_eq!(
            flat(&compile(both_ways).call(&inputs).unwrap()),
            flat(&both_ways(&inputs).unwrap())
        );
    }
}
