//! Factorisations.

use mlx_spark_array::LinalgOp;

use super::adjoint;
use crate::prelude::*;

pub(super) fn factor<const N: usize>(op: LinalgOp, a: &Array) -> Result<[Array; N]> {
    let outputs = Array::apply_many(Kernel::Linalg(op), [a])?;
    Ok(std::array::from_fn(|i| outputs[i].clone()))
}

/// The factors `(Q, R)` of an `m` by `n` matrix: `Q` has `min(m, n)` orthonormal columns and `R`
/// is upper triangular.
pub fn qr(a: &Array) -> Result<(Array, Array)> {
    Ok(factor(LinalgOp::Qr, a)?.into())
}

/// The singular value decomposition `(U, S, Vt)`. `U` and `Vt` are square and unitary, and `S`
/// holds the `k` singular values in decreasing order, so that `a = U[:, :k] diag(S) Vt[:k]`.
pub fn svd(a: &Array) -> Result<(Array, Array, Array)> {
    let [values, left, right] = factor(LinalgOp::Svd { vectors: true }, a)?;
    Ok((left, values, right))
}

/// The singular values alone, in decreasing order.
pub fn svdvals(a: &Array) -> Result<Array> {
    Array::apply(Kernel::Linalg(LinalgOp::Svd { vectors: false }), [a])
}

/// The lower triangular `L` with `a = L L^H`, or with `upper` the `U` with `a = U^H U`. Only that
/// triangle of `a` is read. A matrix that is not positive semi-definite is an error.
pub fn cholesky(a: &Array, upper: bool) -> Result<Array> {
    let lower = |a: &Array| Array::apply(Kernel::Linalg(LinalgOp::Cholesky), [a]);
    if upper { adjoint(&lower(&adjoint(a)?)?) } else { lower(a) }
}

/// The factors `(p, L, U)` with partial pivoting, such that `a = L[p] U`. `L` is lower triangular
/// with a unit diagonal, `U` is upper triangular and `p` holds `uint32` row indices.
pub fn lu(a: &Array) -> Result<(Array, Array, Array)> {
    let [packed, _, rows] = factor(LinalgOp::Lu, a)?;
    let (batch, [m, n]) = check::trailing("linalg.lu", "the input", a)?;
    let k = m.min(n);
    let below = tril(&narrow(&packed, batch.len() + 1, 0, k)?, -1)?;
    let lower = add(below, eye(m, Some(k), 0, a.dtype())?)?;
    Ok((argsort(&rows, -1)?, lower, triu(&narrow(&packed, batch.len(), 0, k)?, 0)?))
}

/// The factors of [`lu`] packed in one matrix, without the unit diagonal of `L`, and the pivots:
/// row `i` was exchanged with row `pivots[i]`, for each `i` in order.
pub fn lu_factor(a: &Array) -> Result<(Array, Array)> {
    Ok(factor(LinalgOp::Lu, a)?.into())
}

/// The eigenvalues of a square matrix and its unit eigenvectors as columns, both `complex64`.
pub fn eig(a: &Array) -> Result<(Array, Array)> {
    Ok(factor(LinalgOp::Eig { vectors: true }, a)?.into())
}

/// The eigenvalues of a square matrix, as `complex64`.
pub fn eigvals(a: &Array) -> Result<Array> {
    Array::apply(Kernel::Linalg(LinalgOp::Eig { vectors: false }), [a])
}

check::named_choices! {
    /// The triangle from which a Hermitian matrix is read.
    Triangle "UPLO" {
        /// On and below the diagonal.
        #[default]
        Lower "L",
        /// On and above the diagonal.
        Upper "U",
    }
}

impl Triangle {
    fn as_lower(self, a: &Array) -> Result<Array> {
        if self == Self::Upper { adjoint(a) } else { Ok(a.clone()) }
    }
}

/// The real, increasing eigenvalues of a Hermitian matrix and its orthonormal eigenvectors as
/// columns. Only the lower (`"L"`) or upper (`"U"`) triangle is read.
pub fn eigh(a: &Array, uplo: Triangle) -> Result<(Array, Array)> {
    Ok(factor(LinalgOp::Eigh { vectors: true }, &uplo.as_lower(a)?)?.into())
}

/// The eigenvalues of [`eigh`] alone.
pub fn eigvalsh(a: &Array, uplo: Triangle) -> Result<Array> {
    Array::apply(Kernel::Linalg(LinalgOp::Eigh { vectors: false }), [&uplo.as_lower(a)?])
}
