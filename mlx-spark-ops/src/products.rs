//! Matrix and tensor products.

use crate::prelude::*;

/// The matrix product of the last two axes; the leading axes broadcast.
///
/// A vector on the left acts as a row and one on the right as a column, and that axis is left out
/// of the result. The promoted dtype must be floating or complex.
pub fn matmul(a: &Array, b: &Array) -> Result<Array> {
    let dtype = a.dtype().promote(b.dtype());
    as_matrices("matmul", a, b, |a, b| {
        Array::apply(Kernel::Matmul, [&a.astype(dtype)?, &b.astype(dtype)?])
    })
}

/// Runs a product of matrices on operands that may be vectors.
pub(crate) fn as_matrices(
    op: &'static str,
    a: &Array,
    b: &Array,
    product: impl FnOnce(&Array, &Array) -> Result<Array>,
) -> Result<Array> {
    ensure!(
        a.ndim().min(b.ndim()) > 0,
        op,
        "cannot multiply scalars; got {:?} and {:?}",
        a.shape(),
        b.shape()
    );
    let columns = if b.ndim() == 1 { &expand_dims(b, 1)? } else { b };
    let product = product(&with_rank(a, 2)?, columns)?;
    match (a.ndim(), b.ndim()) {
        (1, 1) => squeeze(&product, [-2, -1]),
        (1, _) => squeeze(&product, -2),
        (_, 1) => squeeze(&product, -1),
        _ => Ok(product),
    }
}

/// [`matmul`] for stacks of matrices of any dtype. Backends have no integer product.
pub(crate) fn any_matmul(a: &Array, b: &Array) -> Result<Array> {
    let dtype = a.dtype().promote(b.dtype());
    if dtype.is_inexact() {
        return matmul(a, b);
    }
    sum(&multiply(expand_dims(a, -1)?, expand_dims(b, -3)?)?, -2, false)?.astype(dtype)
}

/// `alpha * matmul(a, b) + beta * c`, where `c` broadcasts to the product's shape. If `beta` is
/// 0, the values of `c` are ignored.
pub fn addmm(c: &Array, a: &Array, b: &Array, alpha: f64, beta: f64) -> Result<Array> {
    let dtype = c.dtype().promote(a.dtype().promote(b.dtype()));
    let product = matmul(&a.astype(dtype)?, b).map_err(|error| error.in_op("addmm"))?;
    unobserved(|| check::broadcasts_to("addmm", "c", c.shape(), product.shape()))?;
    let scaled = |x: Array, factor| if factor == 1.0 { Ok(x) } else { multiply(x, factor) };
    let product = scaled(product, alpha)?;
    if beta == 0.0 { Ok(product) } else { add(product, scaled(c.astype(dtype)?, beta)?) }
}

/// Sums the products over pairs of axes: `a_axes[i]` of `a` with `b_axes[i]` of `b`. The result
/// has the other axes of `a`, then those of `b`.
pub fn tensordot(a: &Array, b: &Array, a_axes: &[isize], b_axes: &[isize]) -> Result<Array> {
    const OP: &str = "tensordot";
    let a_inner = Axes::from(a_axes).ordered(OP, a.ndim())?;
    let b_inner = Axes::from(b_axes).ordered(OP, b.ndim())?;
    let lengths = |x: &Array, axes: &[usize]| Vec::from_iter(axes.iter().map(|&i| x.shape()[i]));
    ensure!(
        lengths(a, &a_inner) == lengths(b, &b_inner),
        OP,
        "axes {a_axes:?} of shape {:?} do not match axes {b_axes:?} of shape {:?}",
        a.shape(),
        b.shape()
    );
    let (a_outer, b_outer) = (other_axes(&a_inner, a.ndim()), other_axes(&b_inner, b.ndim()));
    let matrix = |x: &Array, rows: &[usize], columns: &[usize]| {
        let x = merge_axes(&x.transpose(&[rows, columns].concat())?, 0, rows.len())?;
        merge_axes(&x, 1, columns.len())
    };
    let product = any_matmul(&matrix(a, &a_outer, &a_inner)?, &matrix(b, &b_inner, &b_outer)?)?;
    product.reshape(&[lengths(a, &a_outer), lengths(b, &b_outer)].concat())
}

/// Sums the products over the last axes of both arrays. With a scalar, it is a plain product.
pub fn inner(a: &Array, b: &Array) -> Result<Array> {
    if a.ndim().min(b.ndim()) == 0 {
        return multiply(a, b);
    }
    tensordot(a, b, &[-1], &[-1]).map_err(|error| error.in_op("inner"))
}

/// The matrix of every product of an element of `a` with one of `b`. Both are flattened.
pub fn outer(a: &Array, b: &Array) -> Result<Array> {
    multiply(expand_dims(&flatten(a, 0, -1)?, 1)?, flatten(b, 0, -1)?)
}

/// The dot products of the vectors along `axis`, conjugating `a`. The other axes broadcast.
pub fn vecdot(a: &Array, b: &Array, axis: isize) -> Result<Array> {
    let last = |x: &Array| moveaxis(x, axis, -1).map_err(|error| error.in_op("vecdot"));
    let (a, b) = (last(a)?, last(b)?);
    let (left, right) = (a.shape()[a.ndim() - 1], b.shape()[b.ndim() - 1]);
    ensure!(left == right, "vecdot", "the vectors have lengths {left} and {right}");
    let dtype = a.dtype().promote(b.dtype());
    let total = sum(&multiply(conjugate(&a)?.astype(dtype.accumulator())?, b)?, -1, false)?;
    if dtype.is_float() { total.astype(dtype) } else { Ok(total) }
}

/// The Kronecker product: a block array in which each element of `a` scales a copy of `b`.
pub fn kron(a: &Array, b: &Array) -> Result<Array> {
    let (left, right) = (a.shape(), b.shape());
    ensure!(a.size().min(b.size()) > 0, "kron", "got an empty array: {left:?} and {right:?}");
    let rank = a.ndim().max(b.ndim());
    let spread = |x: &Array, first: usize| {
        let gaps: AxisList = (first..2 * rank).step_by(2).collect();
        expand_dims(&with_rank(x, rank)?, Axes::resolved(&gaps))
    };
    let blocks = multiply(spread(a, 1)?, spread(b, 0)?)?;
    (0..rank).try_fold(blocks, |blocks, axis| merge_axes(&blocks, axis, 2))
}
