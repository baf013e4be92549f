//! Factorisations and triangular solves. Every matrix is dense and column-major.

use std::fmt;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve as triangular;
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par, Side};
use num_complex::{Complex32, Complex64, ComplexFloat};

use crate::singular;

/// Up to this size, double precision costs next to nothing, and plain loops beat blocked ones.
const SMALL: usize = 16;

/// A column-major matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    /// `rows * columns` entries.
    pub entries: &'a [T],
    /// `m`.
    pub rows: usize,
    /// `n`.
    pub columns: usize,
}

/// What to compute from an `m` by `n` matrix A, with `k = min(m, n)`, and where to put it.
/// `R` is the real type of `T`.
pub enum Task<'a, T, R> {
    /// With partial pivoting: L and U in one matrix; the row swapped with each of the first `k`; and
    /// the row of A that each row of `L U` equals. A may be singular.
    Lu(&'a mut [T], &'a mut [u32], &'a mut [u32]),
    /// Q, `m` by `k`, and R, `k` by `n`.
    Qr(&'a mut [T], &'a mut [T]),
    /// The lower factor, from the lower triangle of a positive semi-definite A.
    Cholesky(&'a mut [T]),
    /// The decreasing singular values, and optionally the square U and V^H.
    Svd(&'a mut [R], Option<(&'a mut [T], &'a mut [T])>),
    /// The increasing eigenvalues from the lower triangle, and optionally the eigenvectors.
    Eigh(&'a mut [R], Option<&'a mut [T]>),
    /// The eigenvalues, and optionally eigenvectors of length 1.
    Eig(&'a mut [Complex32], Option<&'a mut [Complex32]>),
    /// Replaces each column `b` with the solution of `A x = b`, reading one triangle of A.
    Solve {
        /// Whole columns of `n` entries.
        columns: &'a mut [T],
        /// Whether the triangle is the upper one.
        upper: bool,
        /// Whether to take the diagonal as ones.
        unit_diagonal: bool,
    },
}

/// Why a matrix has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It holds an infinity or NaN.
    NotFinite,
    /// Its leading minor of this order is negative.
    Indefinite(usize),
    /// This diagonal entry of a triangular matrix is zero.
    Singular(usize),
    /// The iteration did not converge.
    NoConvergence,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFinite => write!(f, "the matrix holds an infinity or NaN"),
            Self::Indefinite(order) => {
                write!(
                    f,
                    "the matrix is not positive semi-definite: its leading {order} by {order} block is not"
                )
            }
            Self::Singular(index) => write!(f, "the matrix is singular: pivot {index} is zero"),
            Self::NoConvergence => write!(f, "the iteration did not converge"),
        }
    }
}

impl std::error::Error for Failure {}

/// Runs `task` on a matrix of `f32`.
pub fn run_f32(a: Matrix<f32>, task: Task<f32, f32>) -> Result<(), Failure> {
    let (short, long) = (a.rows.min(a.columns), a.rows.max(a.columns));
    // faer's QR drops a column within 16 m epsilons of the span of those before it, which is far too
    // coarse in single precision. Its SVD starts with that QR when one side is much the longer.
    let in_double = match task {
        Task::Qr(..) => true,
        Task::Svd(..) => long <= SMALL || 2 * long > 3 * short,
        _ => long <= SMALL,
    };
    if in_double { run::<f32, f64>(a, task) } else { run::<f32, f32>(a, task) }
}

/// Runs `task` on a matrix of `f64`.
pub fn run_f64(a: Matrix<f64>, task: Task<f64, f64>) -> Result<(), Failure> {
    run::<f64, f64>(a, task)
}

/// Runs `task` on a complex matrix, in double precision.
pub fn run_complex(a: Matrix<Complex32>, task: Task<Complex32, f32>) -> Result<(), Failure> {
    run::<Complex32, Complex64>(a, task)
}

/// A number that converts to and from the widest one.
pub(crate) trait Entry: Copy + Default {
    const EPSILON: f64;
    fn widen(self) -> Complex64;
    fn narrow(wide: Complex64) -> Self;
}

macro_rules! entries {
    ($($type:ty: $epsilon:expr, |$x:ident| $widen:expr, |$z:ident| $narrow:expr;)+) => {$(
        impl Entry for $type {
            const EPSILON: f64 = $epsilon;

            fn widen(self) -> Complex64 {
                let $x = self;
                $widen
            }

            fn narrow($z: Complex64) -> Self {
                $narrow
            }
        }
    )+};
}

entries! {
    f32: f32::EPSILON as f64, |x| f64::from(x).into(), |z| z.re as f32;
    f64: f64::EPSILON, |x| x.into(), |z| z.re;
    Complex32: f32::EPSILON as f64, |x| Complex64::new(x.re.into(), x.im.into()), |z| Self::new(z.re as f32, z.im as f32);
    Complex64: f64::EPSILON, |x| x, |z| z;
}

/// A type in which factorisations are computed.
pub(crate) trait Working:
    Entry + ComplexFloat + ComplexField<Real: Entry, Canonical = Self>
{
}
impl Working for f32 {}
impl Working for f64 {}
impl Working for Complex64 {}

fn convert<A: Entry, B: Entry>(values: &[A]) -> Vec<B> {
    values.iter().map(|value| B::narrow(value.widen())).collect()
}

fn store<A: Entry, B: Entry>(values: &[A], output: &mut [B]) {
    output.iter_mut().zip(values).for_each(|(out, value)| *out = B::narrow(value.widen()));
}

fn store_matrix<A: Entry, B: Entry>(matrix: MatRef<A>, output: &mut [B]) {
    for (column, output) in matrix.col_iter().zip(output.chunks_mut(matrix.nrows())) {
        output
            .iter_mut()
            .zip(column.iter())
            .for_each(|(out, value)| *out = B::narrow(value.widen()));
    }
}

fn is_finite<T: Entry>(values: &[T]) -> bool {
    values.iter().fold(true, |all, value| all & value.widen().is_finite())
}

fn run<T: Entry, W: Working>(a: Matrix<T>, task: Task<T, impl Entry>) -> Result<(), Failure> {
    let Matrix { entries, rows: m, columns: n } = a;
    if entries.is_empty() {
        answer_for_empty(task, m, n);
        return Ok(());
    }
    let is_hermitian = matches!(task, Task::Cholesky(_) | Task::Eigh(..));
    let load = || if is_hermitian { hermitian_lower(entries, n) } else { convert(entries) };
    let mut work: Vec<W> = load();
    if !matches!(task, Task::Lu(..) | Task::Qr(..) | Task::Solve { .. }) && !is_finite(&work) {
        return Err(Failure::NotFinite);
    }
    let matrix = MatRef::from_column_major_slice(&work, m, n);
    match task {
        Task::Lu(packed, swaps, rows) => {
            if m.max(n) <= SMALL || !blocked_lu(&mut work, m, rows) {
                work = load();
                singular::lu(&mut work, m, rows);
            }
            store(&work, packed);
            swaps_for(rows, swaps);
        }
        Task::Qr(q, r) => {
            let factors = matrix.qr();
            store_matrix(factors.compute_thin_Q().as_ref(), q);
            store_matrix(factors.thin_R(), r);
        }
        Task::Cholesky(lower) => {
            if n <= SMALL || !blocked_cholesky(&mut work, n) {
                work = load();
                singular::cholesky(&mut work, n, T::EPSILON)?;
            }
            work.chunks_mut(n).enumerate().for_each(|(j, column)| column[..j].fill(W::default()));
            store(&work, lower);
        }
        Task::Svd(values, None) => store(&converged(matrix.singular_values())?, values),
        Task::Svd(values, Some((u, v_adjoint))) => {
            let factors = converged(matrix.svd())?;
            store_matrix(factors.S().column_vector().as_mat(), values);
            store_matrix(factors.U(), u);
            store_matrix(factors.V().transpose(), v_adjoint);
            v_adjoint
                .iter_mut()
                .for_each(|entry| *entry = T::narrow(Complex64::conj(&entry.widen())));
        }
        Task::Eigh(values, None) => {
            store(&converged(matrix.self_adjoint_eigenvalues(Side::Lower))?, values)
        }
        Task::Eigh(values, Some(vectors)) => {
            let factors = converged(matrix.self_adjoint_eigen(Side::Lower))?;
            store_matrix(factors.S().column_vector().as_mat(), values);
            store_matrix(factors.U(), vectors);
        }
        Task::Eig(values, vectors) if <W as ComplexField>::IS_REAL => {
            eig::<f64>(&convert(entries), values, vectors)?
        }
        Task::Eig(values, vectors) => eig::<Complex64>(&convert(entries), values, vectors)?,
        Task::Solve { columns, upper, unit_diagonal } => {
            let mut solutions: Vec<W> = convert(columns);
            solve(matrix, &mut solutions, upper, unit_diagonal)?;
            store(&solutions, columns);
        }
    }
    Ok(())
}

/// All that is read of a Hermitian matrix: what lies below the diagonal, and the diagonal's real part.
fn hermitian_lower<T: Entry, W: Entry>(entries: &[T], n: usize) -> Vec<W> {
    let mut lower: Vec<W> = convert(entries);
    for (j, column) in lower.chunks_mut(n).enumerate() {
        column[..j].fill(W::default());
        column[j] = W::narrow(column[j].widen().re.into());
    }
    lower
}

fn converged<T>(outcome: Result<T, impl Sized>) -> Result<T, Failure> {
    outcome.map_err(|_| Failure::NoConvergence)
}

/// A matrix with no entries can still have rows to order, or a side to span.
fn answer_for_empty<T: Entry>(task: Task<T, impl Entry>, m: usize, n: usize) {
    match task {
        Task::Lu(_, _, rows) => rows.iter_mut().zip(0..).for_each(|(row, index)| *row = index),
        Task::Svd(_, Some((u, v_adjoint))) => {
            for (index, entry) in u.iter_mut().chain(v_adjoint).enumerate() {
                *entry = T::narrow(f64::from(index.is_multiple_of(m + n + 1)).into());
            }
        }
        _ => {}
    }
}

/// Whether it succeeded: faer divides by a zero pivot.
fn blocked_lu<W: Working>(entries: &mut [W], m: usize, rows: &mut [u32]) -> bool {
    let n = entries.len() / m;
    let mut scratch =
        MemBuffer::new(lu_in_place_scratch::<u32, W>(m, n, Par::Seq, Default::default()));
    let matrix = MatMut::from_column_major_slice_mut(entries, m, n);
    lu_in_place(
        matrix,
        rows,
        &mut vec![0; m],
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    );
    is_finite(entries)
}

/// Whether it succeeded, which takes a strictly positive definite matrix.
fn blocked_cholesky<W: Working>(entries: &mut [W], n: usize) -> bool {
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<W>(n, Par::Seq, Default::default()));
    let matrix = MatMut::from_column_major_slice_mut(entries, n, n);
    cholesky_in_place(
        matrix,
        Default::default(),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .is_ok()
}

/// The successive swaps that bring the rows into this order.
fn swaps_for(rows: &[u32], swaps: &mut [u32]) {
    for index in 0..swaps.len() {
        // A row that an earlier swap displaced went where that swap's row came from.
        let mut place = rows[index];
        while (place as usize) < index {
            place = swaps[place as usize];
        }
        swaps[index] = place;
    }
}

fn eig<W: Entry + ComplexField<Real = f64, Canonical = W>>(
    entries: &[W],
    values: &mut [Complex32],
    vectors: Option<&mut [Complex32]>,
) -> Result<(), Failure> {
    let matrix = MatRef::from_column_major_slice(entries, values.len(), values.len());
    let Some(vectors) = vectors else {
        return converged(matrix.eigenvalues()).map(|found| store(&found, values));
    };
    let factors = converged(matrix.eigen())?;
    store_matrix(factors.S().column_vector().as_mat(), values);
    for (column, vector) in factors.U().col_iter().zip(vectors.chunks_mut(values.len())) {
        let length = column.norm_l2();
        vector
            .iter_mut()
            .zip(column.iter())
            .for_each(|(out, entry)| *out = Entry::narrow(entry / length));
    }
    Ok(())
}

fn solve<W: Working>(
    a: MatRef<W>,
    columns: &mut [W],
    upper: bool,
    unit_diagonal: bool,
) -> Result<(), Failure> {
    let n = a.nrows();
    if let Some(index) = (0..n).find(|&i| !unit_diagonal && a[(i, i)] == W::default()) {
        return Err(Failure::Singular(index));
    }
    let count = columns.len() / n;
    let x = MatMut::from_column_major_slice_mut(columns, n, count);
    match (upper, unit_diagonal) {
        (false, false) => triangular::solve_lower_triangular_in_place(a, x, Par::Seq),
        (false, true) => triangular::solve_unit_lower_triangular_in_place(a, x, Par::Seq),
        (true, false) => triangular::solve_upper_triangular_in_place(a, x, Par::Seq),
        (true, true) => triangular::solve_unit_upper_triangular_in_place(a, x, Par::Seq),
    }
    Ok(())
}
