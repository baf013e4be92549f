//! Linear algebra over the last two axes; any leading axes are a batch.
//!
//! Factorisations take `float32`, `float64` and `complex64`.

mod factor;
mod norm;
mod solve;

pub use factor::*;
pub use norm::*;
pub use solve::*;

use crate::prelude::*;

/// The cross product of the vectors along `axis`. They have three elements, or two with a zero
/// implied as the third; the result always has three.
pub fn cross(a: &Array, b: &Array, axis: isize) -> Result<Array> {
    const OP: &str = "linalg.cross";
    let components = |x: &Array| {
        let axis = check::axis(OP, axis, x.ndim())?;
        let length = x.shape()[axis];
        ensure!(matches!(length, 2 | 3), OP, "the vectors need 2 or 3 elements, not {length}");
        unstack(&pad_axis(x, axis, (0, 3 - length), 0)?, axis as isize)
    };
    let (a, b) = (components(a)?, components(b)?);
    let minor = |i: usize, j: usize| subtract(multiply(&a[i], &b[j])?, multiply(&a[j], &b[i])?);
    stack(&[minor(1, 2)?, minor(2, 0)?, minor(0, 1)?], axis)
}

/// The conjugate transpose.
fn adjoint(a: &Array) -> Result<Array> {
    conjugate(&matrix_transpose(a)?)
}

/// The order of the square matrices in `a`.
fn order(op: &'static str, a: &Array) -> Result<usize> {
    let (_, [rows, columns]) = check::trailing(op, "the input", a)?;
    ensure!(rows == columns, op, "needs square matrices, but got shape {:?}", a.shape());
    Ok(rows)
}
