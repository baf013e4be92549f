//! Seeded inputs in every layout, and comparison with references.

use std::fmt::Display;

use mlx_spark::{Array, AxisRange, Complex32, Dtype, Kernel, Scalar, Window};

/// The dtypes that the fused operations and products take.
pub const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::BF16, Dtype::F16];

/// Installs the backends. Every helper that makes an array calls it.
pub fn init() {
    mlx_spark::init().unwrap();
}

/// The SplitMix64 generator, which owes nothing to the code under test.
pub struct Rng(pub u64);

impl Rng {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform on `-1..1`.
    pub fn real(&mut self) -> f64 {
        self.bits() as i64 as f64 / 2f64.powi(63)
    }

    /// An element of `dtype`: any integer, or a float with parts in `-1..1`.
    pub fn scalar(&mut self, dtype: Dtype) -> Scalar {
        let value = match dtype {
            Dtype::Bool => Scalar::Bool(self.bits() & 1 == 1),
            Dtype::C64 => Complex32::new(self.real() as f32, self.real() as f32).into(),
            _ if dtype.is_float() => self.real().into(),
            _ => self.bits().into(),
        };
        rounded(value, dtype)
    }

    pub fn scalars(&mut self, count: usize, dtype: Dtype) -> Vec<Scalar> {
        (0..count).map(|_| self.scalar(dtype)).collect()
    }
}

/// `value` as an element of `dtype`.
pub fn rounded(value: impl Into<Scalar>, dtype: Dtype) -> Scalar {
    Scalar::from_bits(value.into().to_bits(dtype), dtype)
}

/// A row-major array of `values`, rounded on the host.
pub fn array<T: Into<Scalar> + Copy>(values: &[T], shape: &[usize], dtype: Dtype) -> Array {
    init();
    let mut bytes = Vec::with_capacity(values.len() * dtype.size());
    for &value in values {
        bytes.extend_from_slice(&value.into().to_bits(dtype).to_le_bytes()[..dtype.size()]);
    }
    Array::from_bytes(&bytes, shape, dtype).unwrap()
}

/// The elements in row-major order.
pub fn scalars(array: &Array) -> Vec<Scalar> {
    let (bytes, dtype) = (array.to_bytes().unwrap(), array.dtype());
    bytes.chunks(dtype.size()).map(|element| Scalar::from_bytes(element, dtype)).collect()
}

/// The real parts of `values`.
pub fn reals(values: &[Scalar]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}

/// The node for a kernel with one output.
pub fn apply(kernel: Kernel, inputs: &[&Array]) -> Array {
    Array::apply(kernel, inputs.iter().copied()).unwrap()
}

/// The coordinates of the element at a row-major position.
pub fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (at[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    at
}

/// The row-major position of the element at some coordinates. An axis of size 1 broadcasts.
pub fn position(at: &[usize], shape: &[usize]) -> usize {
    at.iter().zip(shape).fold(0, |position, (index, size)| position * size + index % size)
}

/// The row-major positions of each lane along `axis`, with the lanes in row-major order too.
pub fn lanes(shape: &[usize], axis: usize) -> Vec<Vec<usize>> {
    let (outer, inner): (usize, usize) =
        (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let lane = |n: usize| {
        (0..shape[axis]).map(|k| (n / inner * shape[axis] + k) * inner + n % inner).collect()
    };
    (0..outer * inner).map(lane).collect()
}

/// How an input's elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Dense,
    /// The first axis varies fastest.
    Transposed,
    /// Every stride is negative.
    Reversed,
    /// Every other element of the last axis, from the second.
    Gapped,
    /// The first axis has stride zero, so its first slice stands for all.
    Broadcast,
}

impl Layout {
    pub const ALL: [Self; 5] =
        [Self::Dense, Self::Transposed, Self::Reversed, Self::Gapped, Self::Broadcast];
}

/// An array, and its elements as the host knows them, in row-major order.
pub struct Input {
    pub array: Array,
    pub values: Vec<Scalar>,
}

impl Input {
    /// Seeded elements, as [`Rng::scalar`] gives them.
    pub fn random(shape: &[usize], dtype: Dtype, layout: Layout, seed: u64) -> Self {
        Self::new(&Rng(seed).scalars(shape.iter().product(), dtype), shape, dtype, layout)
    }

    /// A view of memory that the host arranged, so that no kernel has a hand in it.
    pub fn new<T: Into<Scalar> + Copy>(
        values: &[T],
        shape: &[usize],
        dtype: Dtype,
        layout: Layout,
    ) -> Self {
        let mut values: Vec<_> = values.iter().map(|&value| rounded(value, dtype)).collect();
        let view = match layout {
            _ if values.len() <= 1 => Ok(array(&values, shape, dtype)),
            Layout::Dense => Ok(array(&values, shape, dtype)),
            Layout::Transposed => {
                let order: Vec<_> = (0..shape.len()).rev().collect();
                let turn =
                    |list: &[usize]| order.iter().map(|&axis| list[axis]).collect::<Vec<_>>();
                let turned = turn(shape);
                let element = |n| values[position(&turn(&coordinates(n, &turned)), shape)];
                array(&(0..values.len()).map(element).collect::<Vec<_>>(), &turned, dtype)
                    .transpose(&order)
            }
            Layout::Reversed => {
                let window = shape.iter().map(|&len| AxisRange { start: len - 1, step: -1, len });
                let stored: Vec<_> = values.iter().rev().copied().collect();
                array(&stored, shape, dtype).slice(Window(window.collect()))
            }
            Layout::Gapped => {
                let (last, mut wide) = (shape.len() - 1, shape.to_vec());
                wide[last] *= 2;
                let stored: Vec<_> =
                    values.iter().flat_map(|&value| [Scalar::Float(f64::NAN), value]).collect();
                let odd = AxisRange { start: 1, step: 2, len: shape[last] };
                array(&stored, &wide, dtype).slice(Window::along(&wide, last, odd))
            }
            Layout::Broadcast => {
                let first = values[..values.len() / shape[0]].to_vec();
                values = first.repeat(shape[0]);
                array(&first, &[&[1], &shape[1..]].concat(), dtype).broadcast_to(shape)
            }
        };
        Self { array: view.unwrap(), values }
    }

    /// The real parts of the elements.
    pub fn reals(&self) -> Vec<f64> {
        reals(&self.values)
    }
}

/// The error allowed for each unit of a result's size, in a function that is computed in the
/// dtype's accumulator and rounded once.
pub fn tolerance(dtype: Dtype) -> f64 {
    match dtype {
        // One unit in the last place: half for the rounding, and half because a small error before
        // it can tip it the other way.
        Dtype::BF16 => 2f64.powi(-7),
        Dtype::F16 => 2f64.powi(-10),
        // Vector math libraries, ours and CUDA's, promise about 4 units; twice that leaves room for
        // a short formula or a pairwise sum.
        Dtype::F32 => 8.0 * f64::from(f32::EPSILON),
        // A complex function chains several real ones.
        Dtype::C64 => 32.0 * f64::from(f32::EPSILON),
        // As for `float32`, doubled because the reference is no more precise than the result.
        Dtype::F64 => 16.0 * f64::EPSILON,
        _ => 0.0,
    }
}

/// The gap between the subnormal numbers of a floating dtype.
fn smallest_step(dtype: Dtype) -> f64 {
    Scalar::from_bits(1, dtype.to_real()).to_f64()
}

/// Requires each element to be within `tolerance * (|expected| + scale)` of the expected one.
///
/// `scale` is the size of the terms that may have cancelled in a result; 0 asks for relative
/// accuracy. Integers, NaN and infinities must match exactly.
#[track_caller]
pub fn assert_within<T: Into<Scalar> + Copy>(
    label: impl Display,
    got: &Array,
    expected: &[T],
    tolerance: f64,
    scale: f64,
) {
    let (dtype, elements) = (got.dtype(), scalars(got));
    assert_eq!(elements.len(), expected.len(), "{label}: the size of {got:?}");
    let parts = |value: Scalar| match value {
        Scalar::Complex(z) => [f64::from(z.re), f64::from(z.im)],
        _ => [value.to_f64(), 0.0],
    };
    for (index, (&got, &expected)) in elements.iter().zip(expected).enumerate() {
        let (expected, nearest) = (expected.into(), rounded(expected, dtype));
        let agrees = got == nearest
            || dtype.is_inexact() && {
                let (got, exact, nearest) = (parts(got), parts(expected), parts(nearest));
                let allowed = tolerance
                    * (exact[0].hypot(exact[1])
                        + scale
                        + smallest_step(dtype) / self::tolerance(dtype) * 4.0);
                (0..2).all(|i| match nearest[i] {
                    part if part.is_finite() => {
                        got[i] == part || (got[i] - exact[i]).abs() <= allowed
                    }
                    part => got[i] == part || (got[i].is_nan() && part.is_nan()),
                })
            };
        assert!(agrees, "{label}: {dtype} element {index} is {got:?}, not {expected:?}");
    }
}

/// [`assert_within`] the [`tolerance`] of the array's dtype.
#[track_caller]
pub fn assert_close<T: Into<Scalar> + Copy>(
    label: impl Display,
    got: &Array,
    expected: &[T],
    scale: f64,
) {
    assert_within(label, got, expected, tolerance(got.dtype()), scale);
}

/// Requires each element to be the expected one, rounded to the array's dtype.
#[track_caller]
pub fn assert_exact<T: Into<Scalar> + Copy>(label: impl Display, got: &Array, expected: &[T]) {
    assert_within(label, got, expected, 0.0, 0.0);
}
