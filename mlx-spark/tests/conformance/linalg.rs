//! Factorisations, judged by the identities that define them.

use mlx_spark::{Array, Dtype, ErrorKind, Kernel, LinalgOp, Scalar};
use num_complex::Complex64;

use crate::reference::{complex, from_complex};
use crate::support::*;

const DTYPES: [Dtype; 3] = [Dtype::F32, Dtype::F64, Dtype::C64];
/// Small and blocked sizes of every aspect, and empty ones.
const SHAPES: [(usize, usize); 8] =
    [(1, 1), (4, 4), (3, 5), (19, 19), (21, 6), (17, 20), (3, 0), (0, 2)];
const SQUARE: [usize; 3] = [1, 4, 19];

#[derive(Clone)]
struct Matrix {
    rows: usize,
    columns: usize,
    entries: Vec<Complex64>,
}

impl Matrix {
    fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Complex64) -> Self {
        Self {
            rows,
            columns,
            entries: (0..rows * columns).map(|n| entry(n / columns, n % columns)).collect(),
        }
    }

    fn random(rows: usize, columns: usize, dtype: Dtype) -> Self {
        Self {
            rows,
            columns,
            entries: Rng(1).scalars(rows * columns, dtype).into_iter().map(complex).collect(),
        }
    }

    /// The last matrix of a batch of two; a vector is one row.
    fn last_of(array: &Array) -> Self {
        let entries = scalars(array)[array.size() / 2..].iter().copied().map(complex).collect();
        let rows = if array.ndim() == 3 { array.shape()[1] } else { 1 };
        Self { rows, columns: array.shape()[array.ndim() - 1], entries }
    }

    /// A batch of two that ends with this matrix.
    fn batch(&self, dtype: Dtype) -> Array {
        let scalar =
            |z: Complex64| if dtype == Dtype::C64 { from_complex(z) } else { Scalar::Float(z.re) };
        let values: Vec<_> = [2.0, 1.0]
            .iter()
            .flat_map(|k| self.entries.iter().map(move |z| scalar(z * k)))
            .collect();
        let layout = Layout::ALL[self.columns % 4];
        Input::new(&values, &[2, self.rows, self.columns], dtype, layout).array
    }

    fn at(&self, i: usize, j: usize) -> Complex64 {
        self.entries[i * self.columns + j]
    }

    fn times(&self, other: &Self) -> Self {
        Self::from_fn(self.rows, other.columns, |i, j| {
            (0..self.columns).map(|k| self.at(i, k) * other.at(k, j)).sum()
        })
    }

    fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    /// The entries on one side of the diagonal and on it, with `rest` elsewhere.
    fn triangle(&self, upper: bool, rest: f64) -> Self {
        Self::from_fn(self.rows, self.columns, |i, j| {
            if i == j || (i < j) == upper { self.at(i, j) } else { rest.into() }
        })
    }

    fn with_unit_diagonal(&self) -> Self {
        Self::from_fn(
            self.rows,
            self.columns,
            |i, j| if i == j { 1.0.into() } else { self.at(i, j) },
        )
    }

    /// This row's entries on the diagonal of a new matrix.
    fn diagonal(&self, rows: usize, columns: usize) -> Self {
        Self::from_fn(rows, columns, |i, j| if i == j { self.entries[i] } else { 0.0.into() })
    }

    /// A stable algorithm is out by a few roundings of the largest entry for each row.
    #[track_caller]
    fn assert_is(&self, expected: &Self, dtype: Dtype) {
        assert_eq!((self.rows, self.columns), (expected.rows, expected.columns));
        let largest = expected.entries.iter().fold(1.0, |most: f64, z| most.max(z.norm()));
        let allowed = tolerance(dtype.to_real()) * largest * (self.rows + self.columns) as f64;
        for (n, (got, want)) in self.entries.iter().zip(&expected.entries).enumerate() {
            assert!(
                (got - want).norm() <= allowed,
                "{dtype} {}x{}: entry {n} is {got}, not {want}",
                self.rows,
                self.columns
            );
        }
    }

    #[track_caller]
    fn assert_orthonormal(&self, dtype: Dtype) {
        let identity = Self::from_fn(self.columns, self.columns, |i, j| f64::from(i == j).into());
        self.adjoint().times(self).assert_is(&identity, dtype);
    }
}

fn launch(op: LinalgOp, inputs: &[&Matrix], dtype: Dtype) -> Vec<Array> {
    let inputs: Vec<_> = inputs.iter().map(|matrix| matrix.batch(dtype)).collect();
    Array::apply_many(Kernel::Linalg(op), &inputs).unwrap().into_iter().collect()
}

fn factor<const N: usize>(op: LinalgOp, inputs: &[&Matrix], dtype: Dtype) -> [Matrix; N] {
    let outputs = launch(op, inputs, dtype);
    std::array::from_fn(|i| Matrix::last_of(&outputs[i]))
}

/// Each shape with full rank, and with a zero column and two equal ones.
fn rectangles() -> impl Iterator<Item = (Matrix, Dtype)> {
    DTYPES.into_iter().flat_map(|dtype| SHAPES.map(|shape| (shape, dtype))).flat_map(
        |((m, n), dtype)| {
            let a = Matrix::random(m, n, dtype);
            let singular = Matrix::from_fn(m, n, |i, j| {
                if j == 0 { 0.0.into() } else { a.at(i, j.max(2).min(n - 1)) }
            });
            [(a, dtype), (singular, dtype)]
        },
    )
}

fn squares() -> impl Iterator<Item = (Matrix, Dtype)> {
    DTYPES.into_iter().flat_map(|dtype| SQUARE.map(|n| (Matrix::random(n, n, dtype), dtype)))
}

#[test]
fn lu() {
    for (a, dtype) in rectangles() {
        let [packed, swaps, order] = factor(LinalgOp::Lu, &[&a], dtype);
        let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
        let l =
            Matrix::from_fn(m, k, |i, j| packed.at(i, j)).triangle(false, 0.0).with_unit_diagonal();
        let u = Matrix::from_fn(k, n, |i, j| packed.at(i, j)).triangle(true, 0.0);
        let mut rows: Vec<_> = (0..m).collect();
        swaps.entries.iter().enumerate().for_each(|(i, with)| rows.swap(i, with.re as usize));
        assert!(order.entries.iter().map(|row| row.re as usize).eq(rows.iter().copied()));
        assert!(l.entries.iter().all(|z| z.norm() < 1.5), "the pivots are the largest entries");
        l.times(&u).assert_is(&Matrix::from_fn(m, n, |i, j| a.at(rows[i], j)), dtype);
    }
}

#[test]
fn qr() {
    // A tall matrix whose second column is nearly its first.
    let noise = Matrix::random(300, 2, Dtype::F32);
    let close = Matrix::from_fn(300, 2, |i, j| (1.0 + noise.at(i, j) / 2048.0).re.into());
    for (a, dtype) in rectangles().chain([(close.clone(), Dtype::F32)]) {
        let [q, r] = factor(LinalgOp::Qr, &[&a], dtype);
        q.assert_orthonormal(dtype);
        r.assert_is(&r.triangle(true, 0.0), dtype);
        q.times(&r).assert_is(&a, dtype);
    }
    let [_, r] = factor(LinalgOp::Qr, &[&close], Dtype::F32);
    let [values] = factor(LinalgOp::Svd { vectors: false }, &[&close], Dtype::F32);
    // The columns differ by noise of variance 2/3 over 2048, in 300 rows.
    let distance = 200f64.sqrt() / 2048.0;
    for found in [r.at(1, 1).norm(), values.entries[1].re * 2f64.sqrt()] {
        assert!((found / distance - 1.0).abs() < 0.15, "{found}, not about {distance}");
    }
}

#[test]
fn svd() {
    for (a, dtype) in rectangles() {
        let [values, u, v_adjoint] = factor(LinalgOp::Svd { vectors: true }, &[&a], dtype);
        assert!(values.entries.is_sorted_by(|a, b| a.re >= b.re && b.re >= 0.0));
        u.assert_orthonormal(dtype);
        v_adjoint.assert_orthonormal(dtype);
        u.times(&values.diagonal(a.rows, a.columns)).times(&v_adjoint).assert_is(&a, dtype);
        let [alone] = factor(LinalgOp::Svd { vectors: false }, &[&a], dtype);
        alone.assert_is(&values, dtype);
    }
}

#[test]
fn cholesky_and_eigh_read_the_lower_triangle() {
    for (root, dtype) in squares() {
        let a = root.times(&root.adjoint());
        let mut lower = a.triangle(false, f64::NAN);
        // Nor is the imaginary part of the diagonal read.
        lower.entries.iter_mut().step_by(a.rows + 1).for_each(|entry| entry.im = 0.5);
        let [l] = factor(LinalgOp::Cholesky, &[&lower], dtype);
        l.assert_is(&l.triangle(false, 0.0), dtype);
        l.times(&l.adjoint()).assert_is(&a, dtype);

        let [values, vectors] = factor(LinalgOp::Eigh { vectors: true }, &[&lower], dtype);
        assert!(values.entries.is_sorted_by_key(|value| value.re));
        vectors.assert_orthonormal(dtype);
        vectors
            .times(&values.diagonal(a.rows, a.rows))
            .times(&vectors.adjoint())
            .assert_is(&a, dtype);
        let [alone] = factor(LinalgOp::Eigh { vectors: false }, &[&lower], dtype);
        alone.assert_is(&values, dtype);
    }
}

#[test]
fn cholesky_takes_a_semi_definite_matrix() {
    let root = Matrix::from_fn(3, 3, |i, j| ((3 * j + i + 1) as f64 / 9.0).into());
    let ones = Matrix::from_fn(18, 18, |_, _| 1.0.into());
    for a in [root.times(&root.adjoint()), ones] {
        let [l] = factor(LinalgOp::Cholesky, &[&a], Dtype::F32);
        l.times(&l.adjoint()).assert_is(&a, Dtype::F32);
    }
}

#[test]
fn eig() {
    for (a, dtype) in squares() {
        let [values, vectors] = factor(LinalgOp::Eig { vectors: true }, &[&a], dtype);
        vectors.times(&values.diagonal(a.rows, a.rows)).assert_is(&a.times(&vectors), Dtype::C64);
        let overlaps = vectors.adjoint().times(&vectors);
        overlaps.assert_is(&overlaps.with_unit_diagonal(), Dtype::C64);
        let [alone] = factor(LinalgOp::Eig { vectors: false }, &[&a], dtype);
        let nearest = |z: Complex64| {
            alone.entries.iter().min_by(|a, b| (*a - z).norm().total_cmp(&(*b - z).norm()))
        };
        Matrix::from_fn(1, a.rows, |_, j| *nearest(values.entries[j]).unwrap())
            .assert_is(&values, Dtype::C64);
    }
}

#[test]
fn triangular_solves() {
    for (a, dtype) in squares() {
        let a = Matrix::from_fn(a.rows, a.rows, |i, j| a.at(i, j) / 4.0 + f64::from(i == j));
        for (upper, unit_diagonal, sides) in
            [(false, false, 1), (false, true, 3), (true, false, 70), (true, true, 2)]
        {
            let b = Matrix::random(a.rows, sides, dtype);
            let op = LinalgOp::SolveTriangular { upper, unit_diagonal };
            let [x] = factor(op, &[&a.triangle(upper, f64::NAN), &b], dtype);
            let meant = if unit_diagonal { a.with_unit_diagonal() } else { a.clone() };
            meant.triangle(upper, 0.0).times(&x).assert_is(&b, dtype);
        }
    }
}

#[test]
fn matrices_with_no_answer_are_errors() {
    let square = |entries: [f64; 4]| Matrix::from_fn(2, 2, |i, j| entries[2 * i + j].into());
    let solve = LinalgOp::SolveTriangular { upper: true, unit_diagonal: false };
    let spoiled = square([1.0, 0.0, f64::NAN, 1.0]);
    let cases: [(_, &[&Matrix]); 7] = [
        (LinalgOp::Cholesky, &[&square([1.0, 3.0, 3.0, 2.0])]),
        (LinalgOp::Cholesky, &[&square([0.0, 1.0, 1.0, 0.0])]),
        (LinalgOp::Cholesky, &[&spoiled]),
        (LinalgOp::Svd { vectors: true }, &[&spoiled]),
        (LinalgOp::Eigh { vectors: true }, &[&spoiled]),
        (LinalgOp::Eig { vectors: true }, &[&spoiled]),
        (solve, &[&square([1.0, 2.0, 0.0, 0.0]), &square([1.0; 4])]),
    ];
    for (op, inputs) in cases {
        let error = launch(op, inputs, Dtype::F32)[0].to_bytes().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Numerical, "{op:?}: {error}");
    }
}
