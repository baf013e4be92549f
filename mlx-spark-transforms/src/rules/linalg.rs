//! The derivatives of factorisations and triangular solves.
//!
//! Each is the derivative of what the kernel computes: where that reads one triangle, the other has
//! no gradient. Vectors of repeated eigenvalues or singular values have no derivative, and give
//! infinities.

use mlx_spark_array::{Array, Dtype, Kernel, LinalgOp, Result, Window, select};

use super::build::{
    adjoint, equal, identity_matrix, less, masked, matmul, positions_along, reduce, transposed,
    zeros_like,
};
use super::{Call, Derivatives, total};

pub(super) fn jvp(op: LinalgOp, call: &Call, tangents: &[Option<Array>]) -> Result<Derivatives> {
    let (a, y) = (&call.inputs[0], &call.outputs);
    let da = tangents[0].clone().map_or_else(|| zeros_like(a), Ok)?;
    let with_vectors =
        |op| if y.len() > 1 { Ok(y.clone()) } else { Array::apply_many(Kernel::Linalg(op), [a]) };
    let found = match op {
        LinalgOp::SolveTriangular { upper, unit_diagonal } => {
            let by_a = tangents[0]
                .as_ref()
                .map(|da| matmul(&-triangle(da, upper, unit_diagonal)?, &y[0]))
                .transpose()?;
            return Ok(vec![
                total([by_a, tangents[1].clone()]).map(|rest| call.with([a, &rest])).transpose()?,
            ]);
        }
        LinalgOp::Lu => return Ok(vec![Some(lu(&y[0], &y[2], &da)?), None, None]),
        LinalgOp::Cholesky => vec![cholesky(&y[0], &da)?],
        LinalgOp::Qr => qr(&y[0], &y[1], &da)?,
        LinalgOp::Eigh { .. } => eigh(&with_vectors(LinalgOp::Eigh { vectors: true })?, &da)?,
        LinalgOp::Eig { .. } => eig(&with_vectors(LinalgOp::Eig { vectors: true })?, &da)?,
        LinalgOp::Svd { .. } => svd(&with_vectors(LinalgOp::Svd { vectors: true })?, &da)?,
    };
    Ok(found.into_iter().take(y.len()).map(Some).collect())
}

pub(super) fn solve_triangular_vjp(
    upper: bool,
    unit_diagonal: bool,
    call: &Call,
    cotangent: &Array,
) -> Result<Derivatives> {
    let of_b = solve(&adjoint(&call.inputs[0])?, cotangent, !upper, unit_diagonal)?;
    let of_a = -triangle(&matmul(&of_b, &adjoint(&call.outputs[0])?)?, upper, unit_diagonal)?;
    Ok(vec![Some(of_a), Some(of_b)])
}

fn cholesky(l: &Array, da: &Array) -> Result<Array> {
    let half = solve(l, &hermitian_from_lower(da)?, false, false)?;
    let whitened = solve(l, &adjoint(&half)?, false, false)?;
    matmul(l, &(triangle(&whitened, false, true)? + on_diagonal(&whitened)? / 2))
}

fn lu(packed: &Array, rows: &Array, da: &Array) -> Result<Array> {
    let [m, n] = dims(packed);
    let permuted = Array::apply(Kernel::Gather { axis: da.ndim() - 2 }, [da, rows])?;
    let l = triangle(&resized(packed, m, m)?, false, true)? + identity_matrix(m, m, da.dtype())?;
    let reduced = solve(&l, &permuted, false, true)?;
    // L changes only below the diagonal, which no pivot from row `m - 1` on affects. Taking those as
    // 1 makes U square and invertible, and gives a singular matrix's determinant its derivative.
    let u = triangle(&resized(packed, n, n)?, true, false)?;
    let (row, column) = row_and_column(&u)?;
    let unused = equal(&row, &column)? & less(m as i64 - 2, &row)?;
    let of_l = triangle(&solve_upper_from_right(&reduced, &select(&unused, 1, &u)?)?, false, true)?;
    Ok(matmul(&l, &of_l)? + triangle(&(reduced - matmul(&of_l, &u)?), true, false)?)
}

fn qr(q: &Array, r: &Array, da: &Array) -> Result<Vec<Array>> {
    let [m, k] = dims(q);
    let scaled = solve_upper_from_right(&resized(da, m, k)?, &resized(r, k, k)?)?;
    let inside = matmul(&adjoint(q)?, &scaled)?;
    let below = triangle(&inside, false, true)?;
    let rotation = &below - adjoint(&below)? + phases(&inside)?;
    let dq = scaled + matmul(q, &(&rotation - inside))?;
    let dr = matmul(&adjoint(q)?, da)? - matmul(&rotation, r)?;
    Ok(vec![dq, triangle(&dr, true, false)?])
}

fn eigh(factors: &[Array], da: &Array) -> Result<Vec<Array>> {
    let (values, vectors) = (&factors[0], &factors[1]);
    let coupling = matmul(&adjoint(vectors)?, &matmul(&hermitian_from_lower(da)?, vectors)?)?;
    Ok(vec![diagonal(&coupling)?, matmul(vectors, &over_gaps(&coupling, values)?)?])
}

fn eig(factors: &[Array], da: &Array) -> Result<Vec<Array>> {
    let (values, vectors) = (&factors[0], &factors[1]);
    let coupling =
        mlx_spark_ops::linalg::solve(vectors, &matmul(&da.astype(Dtype::C64)?, vectors)?)?;
    let change = matmul(vectors, &over_gaps(&coupling, values)?)?;
    // The vectors keep length 1, so the part of each change along its vector is removed.
    let along = as_row(&diagonal(&matmul(&adjoint(vectors)?, &change)?)?.astype(Dtype::F32)?)?;
    Ok(vec![diagonal(&coupling)?, change - vectors * along])
}

fn svd(factors: &[Array], da: &Array) -> Result<Vec<Array>> {
    let (s, u, v) = (&factors[0], &factors[1], &adjoint(&factors[2])?);
    let k = s.shape()[s.ndim() - 1];
    let coupling = matmul(&adjoint(u)?, &matmul(da, v)?)?;
    let core = resized(&coupling, k, k)?;
    let (by_column, squares) = (as_row(s)?, s * s);
    let rotation = |weighted: Array| over_gaps(&(adjoint(&weighted)? + weighted), &squares);
    let mut of_u = rotation(&core * &by_column)?;
    if da.dtype().is_complex() {
        of_u += phases(&core)? / &by_column;
    }
    let of_v = rotation(&core * transposed(&by_column)?)?;
    // Vectors beyond the first `k` turn only as much as keeps them orthogonal to those.
    let turned = |basis: &Array, inner: &Array, coupling: &Array| {
        let [size, _] = dims(basis);
        let mut generator = resized(inner, size, size)?;
        if size > k {
            let scaled = resized(&(resized(coupling, size, k)? / &by_column), size, size)?;
            let outer = masked(&!less(positions_along(&scaled, scaled.ndim() - 2)?, k)?, &scaled)?;
            generator += &outer - adjoint(&outer)?;
        }
        matmul(basis, &generator)
    };
    Ok(vec![
        diagonal(&core)?,
        turned(u, &of_u, &coupling)?,
        adjoint(&turned(v, &of_v, &adjoint(&coupling)?)?)?,
    ])
}

fn dims(matrix: &Array) -> [usize; 2] {
    [matrix.shape()[matrix.ndim() - 2], matrix.shape()[matrix.ndim() - 1]]
}

fn solve(a: &Array, b: &Array, upper: bool, unit_diagonal: bool) -> Result<Array> {
    Array::apply(Kernel::Linalg(LinalgOp::SolveTriangular { upper, unit_diagonal }), [a, b])
}

/// `b u^-1` for an upper triangular `u`.
fn solve_upper_from_right(b: &Array, u: &Array) -> Result<Array> {
    transposed(&solve(&transposed(u)?, &transposed(b)?, false, false)?)
}

fn row_and_column(matrix: &Array) -> Result<(Array, Array)> {
    Ok((positions_along(matrix, matrix.ndim() - 2)?, positions_along(matrix, matrix.ndim() - 1)?))
}

/// One triangle of `matrix`, without the diagonal if `strict`.
fn triangle(matrix: &Array, upper: bool, strict: bool) -> Result<Array> {
    let (row, column) = row_and_column(matrix)?;
    let (low, high) = if upper { (row, column) } else { (column, row) };
    masked(&if strict { less(low, high)? } else { !less(high, low)? }, matrix)
}

fn on_diagonal(matrix: &Array) -> Result<Array> {
    let (row, column) = row_and_column(matrix)?;
    masked(&equal(&row, column)?, matrix)
}

/// The imaginary part of the diagonal, in place.
fn phases(matrix: &Array) -> Result<Array> {
    on_diagonal(&((matrix - adjoint(matrix)?) / 2))
}

fn diagonal(matrix: &Array) -> Result<Array> {
    let axis = [matrix.ndim() - 2];
    reduce(mlx_spark_array::ReduceOp::Sum, &on_diagonal(matrix)?, &axis)?.squeeze(&axis)
}

fn as_row(vector: &Array) -> Result<Array> {
    vector.expand_dims(&[vector.ndim() - 1])
}

fn hermitian_from_lower(matrix: &Array) -> Result<Array> {
    let below = triangle(matrix, false, true)?;
    Ok(adjoint(&below)? + below + on_diagonal(&matrix.astype(matrix.dtype().to_real())?)?)
}

/// `matrix[i, j] / (values[j] - values[i])` off the diagonal, and zero on it.
fn over_gaps(matrix: &Array, values: &Array) -> Result<Array> {
    let (row, column) = row_and_column(matrix)?;
    let (same, values) = (equal(&row, column)?, as_row(values)?);
    masked(&!&same, &(matrix / select(&same, 1, &values - transposed(&values)?)?))
}

/// `matrix` cropped or padded with zeros at its bottom and right.
fn resized(matrix: &Array, rows: usize, columns: usize) -> Result<Array> {
    let [m, n] = dims(matrix);
    let batch = &matrix.shape()[..matrix.ndim() - 2];
    let common = Window::whole(&[batch, &[m.min(rows), n.min(columns)]].concat());
    let kept = matrix.slice(common.clone())?;
    if rows <= m && columns <= n {
        return Ok(kept);
    }
    Array::constant(0, &[batch, &[rows, columns]].concat(), matrix.dtype())?
        .slice_update(common, &kept)
}
