//! Diagonals and triangles. Diagonal `k` holds the elements whose column is their row plus `k`.

use mlx_spark_array::ScatterOp;

use crate::prelude::*;

/// Compares each column index with its row index plus `k`.
fn against_diagonal(
    compare: fn(Array, Array) -> Result<Array>,
    [rows, columns]: [usize; 2],
    k: isize,
) -> Result<Array> {
    let dtype = if check::total_length("tri", &[rows, columns])? < 1 << 31 {
        Dtype::I32
    } else {
        Dtype::I64
    };
    let k = k.clamp(-(rows as isize), columns as isize);
    compare(iota(columns, dtype)?, add(iota(rows, dtype)?.expand_dims(&[1])?, k)?)
}

/// An `n` by `m` matrix with ones on diagonal `k` and zeros elsewhere. By default it is square
/// and `float32`.
pub fn eye(n: usize, m: Option<usize>, k: isize, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    against_diagonal(equal, [n, m.unwrap_or(n)], k)?.astype(dtype.into().unwrap_or(Dtype::F32))
}

/// The `n` by `n` identity matrix, `float32` unless another dtype is given.
pub fn identity(n: usize, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    eye(n, None, 0, dtype)
}

/// An `n` by `m` matrix with ones on and below diagonal `k` and zeros above it. By default it is
/// square and `float32`.
pub fn tri(n: usize, m: Option<usize>, k: isize, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    against_diagonal(less_equal, [n, m.unwrap_or(n)], k)?.astype(dtype.into().unwrap_or(Dtype::F32))
}

/// Zeroes the elements above diagonal `k` of the last two axes.
pub fn tril(x: &Array, k: isize) -> Result<Array> {
    let (_, shape) = check::trailing("tril", "the input", x)?;
    r#where(against_diagonal(less_equal, shape, k)?, x, false)
}

/// Zeroes the elements below diagonal `k` of the last two axes.
pub fn triu(x: &Array, k: isize) -> Result<Array> {
    let (_, shape) = check::trailing("triu", "the input", x)?;
    r#where(against_diagonal(greater_equal, shape, k)?, x, false)
}

/// The row and column indices of diagonal `k` of a matrix.
fn coordinates([rows, columns]: [usize; 2], k: isize) -> Result<[Array; 2]> {
    let (row, column) =
        if k < 0 { (k.unsigned_abs().min(rows), 0) } else { (0, columns.min(k as usize)) };
    let steps = iota((rows - row).min(columns - column), Dtype::I64)?;
    Ok([add(&steps, row)?, add(steps, column)?])
}

/// Diagonal `offset` of the matrices whose rows run along `axis1` and columns along `axis2`.
/// Those axes are removed, and the diagonal becomes the last axis.
pub fn diagonal(a: &Array, offset: isize, axis1: isize, axis2: isize) -> Result<Array> {
    const OP: &str = "diagonal";
    let axes = Axes::from([axis1, axis2]).ordered(OP, a.ndim())?;
    let matrices = a.transpose(&[&other_axes(&axes, a.ndim())[..], &axes].concat())?;
    let (_, shape) = check::trailing(OP, "the input", &matrices)?;
    gather(&matrices, &coordinates(shape, offset)?, -2)
}

/// Diagonal `k` of a matrix, or for a vector the square matrix that has it as diagonal `k`.
pub fn diag(a: &Array, k: isize) -> Result<Array> {
    match *a.shape() {
        [length] => {
            let shape = [check::total_length("diag", &[length, k.unsigned_abs()])?; 2];
            scatter(&zeros(&shape, a.dtype())?, &coordinates(shape, k)?, a, 0, ScatterOp::Replace)
        }
        [_, _] => diagonal(a, k, 0, 1),
        _ => bail!(Value, "diag", "expected a vector or a matrix, but got shape {:?}", a.shape()),
    }
}

/// The sum of a [`diagonal`], whose elements are first cast to `dtype` if one is given.
pub fn trace(
    a: &Array,
    offset: isize,
    axis1: isize,
    axis2: isize,
    dtype: impl Into<Option<Dtype>>,
) -> Result<Array> {
    let elements = diagonal(a, offset, axis1, axis2).map_err(|error| error.in_op("trace"))?;
    sum(&elements.astype(dtype.into().unwrap_or(a.dtype()))?, -1, false)
}
