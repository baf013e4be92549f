//! Solutions, inverses and determinants, composed from the factorisations.

use mlx_spark_array::LinalgOp;

use super::{adjoint, factor, order, qr, svd};
use crate::prelude::*;

/// Substitutes through a triangle of `a`, whose batch is broadcast to that of `b`.
fn substitute(a: &Array, b: &Array, upper: bool, unit_diagonal: bool) -> Result<Array> {
    let mut shape = b.shape().to_vec();
    shape[b.ndim() - 1] = shape[b.ndim() - 2];
    let op = LinalgOp::SolveTriangular { upper, unit_diagonal };
    Array::apply(Kernel::Linalg(op), [&a.broadcast_to(&shape)?, b])
}

/// Calls `solve` with both sides promoted, and `b` as matrices that span the common batch.
fn with_system(
    op: &'static str,
    a: &Array,
    b: &Array,
    solve: impl FnOnce(&Array, &Array) -> Result<Array>,
) -> Result<Array> {
    let n = order(op, a)?;
    let columns = if b.ndim() == 1 { &b.expand_dims(&[1])? } else { b };
    let (b_batch, [rows, count]) = check::trailing(op, "the right-hand side", columns)?;
    ensure!(rows == n, op, "shape {:?} does not suit a matrix of order {n}", b.shape());
    let batch = common_shape(op, [&a.shape()[..a.ndim() - 2], b_batch])?;
    let dtype = a.dtype().promote(b.dtype());
    let columns = columns.astype(dtype)?.broadcast_to(&[&batch[..], &[n, count]].concat())?;
    let solution = solve(&a.astype(dtype)?, &columns).map_err(|error| error.in_op(op))?;
    if b.ndim() == 1 { squeeze(&solution, -1) } else { Ok(solution) }
}

/// The `x` with `matmul(a, x) = b`, where `b` is a vector or has a column for each system. A
/// singular `a` is an error when the result is evaluated.
pub fn solve(a: &Array, b: &Array) -> Result<Array> {
    with_system("linalg.solve", a, b, |a, b| {
        let [packed, _, rows] = factor(LinalgOp::Lu, a)?;
        let permuted = take_along_axis(b, &with_rank(&expand_dims(&rows, -1)?, b.ndim())?, -2)?;
        substitute(&packed, &substitute(&packed, &permuted, false, true)?, true, false)
    })
}

/// [`solve`] for a triangular `a`. Only the lower triangle is read, or with `upper` the upper.
pub fn solve_triangular(a: &Array, b: &Array, upper: bool) -> Result<Array> {
    with_system("linalg.solve_triangular", a, b, |a, b| substitute(a, b, upper, false))
}

/// The inverse of a square matrix. A singular one is an error when the result is evaluated.
pub fn inv(a: &Array) -> Result<Array> {
    const OP: &str = "linalg.inv";
    solve(a, &identity(order(OP, a)?, a.dtype())?).map_err(|error| error.in_op(OP))
}

/// The inverse of the lower triangle of a square matrix, or with `upper` of its upper triangle.
pub fn tri_inv(a: &Array, upper: bool) -> Result<Array> {
    const OP: &str = "linalg.tri_inv";
    solve_triangular(a, &identity(order(OP, a)?, a.dtype())?, upper)
        .map_err(|error| error.in_op(OP))
}

/// The inverse of the matrix whose [`cholesky`](super::cholesky) factor is `a`.
pub fn cholesky_inv(a: &Array, upper: bool) -> Result<Array> {
    let inverse = tri_inv(a, upper).map_err(|error| error.in_op("linalg.cholesky_inv"))?;
    if upper {
        matmul(&inverse, &adjoint(&inverse)?)
    } else {
        matmul(&adjoint(&inverse)?, &inverse)
    }
}

/// The Moore-Penrose pseudo-inverse. Singular values within `max(m, n)` rounding errors of the
/// largest count as zero.
pub fn pinv(a: &Array) -> Result<Array> {
    let (batch, [m, n]) = check::trailing("linalg.pinv", "the input", a)?;
    if m < n {
        return adjoint(&pinv(&adjoint(a)?)?);
    }
    // A tall matrix is made square first, because its full `U` would be `m` by `m`.
    let (basis, square) = if m > n { qr(a).map(|(q, r)| (Some(q), r))? } else { (None, a.clone()) };
    let (left, values, right) = svd(&square)?;
    let largest = narrow(&values, batch.len(), 0, n.min(1))?;
    let negligible = less_equal(&values, multiply(largest, m as f64 * check::epsilon(a.dtype()))?)?;
    let inverted = reciprocal(&r#where(negligible, f64::INFINITY, values)?)?;
    let transposed = matmul(&multiply(left, expand_dims(&inverted, -2)?)?, &right)?;
    adjoint(&basis.map_or(Ok(transposed.clone()), |basis| matmul(&basis, &transposed))?)
}

/// The sign of the row permutation and the diagonal of `U`, whose product is the determinant.
fn determinant_factors(op: &'static str, a: &Array) -> Result<(Array, Array)> {
    let n = order(op, a)?;
    let dtype = check::floating(op, accumulator(a.dtype()))?;
    let [packed, pivots] = factor(LinalgOp::Lu, &a.astype(dtype)?)?;
    let exchanges = count_nonzero(&not_equal(pivots, iota(n, Dtype::U32)?)?, -1, false)?;
    let sign = r#where(bitwise_and(exchanges, 1)?, -1, 1)?.astype(dtype)?;
    Ok((sign, diagonal(&packed, 0, -2, -1)?))
}

/// The determinant of a real square matrix. It can overflow where [`slogdet`] does not.
pub fn det(a: &Array) -> Result<Array> {
    let (sign, pivots) = determinant_factors("linalg.det", a)?;
    multiply(sign, prod(&pivots, -1, false)?)?.astype(a.dtype().to_inexact())
}

/// The sign of the determinant of a real square matrix and the logarithm of its magnitude. A
/// singular matrix gives 0 and minus infinity.
pub fn slogdet(a: &Array) -> Result<(Array, Array)> {
    let (parity, pivots) = determinant_factors("linalg.slogdet", a)?;
    let sign = multiply(parity, prod(&sign(&pivots)?, -1, false)?)?;
    let magnitude = sum(&log(&abs(&pivots)?)?, -1, false)?;
    let dtype = a.dtype().to_inexact();
    Ok((sign.astype(dtype)?, magnitude.astype(dtype)?))
}
