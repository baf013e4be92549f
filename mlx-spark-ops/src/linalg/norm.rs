//! Vector and matrix norms.

use std::str::FromStr;

use super::svdvals;
use crate::prelude::*;

const OP: &str = "linalg.norm";

/// Which norm [`norm`] takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormOrder {
    /// For vectors, `sum(|x|^p)^(1/p)`, where 0 counts the non-zero elements and the infinities
    /// give the largest and smallest magnitude. For matrices, 1 gives the largest column sum,
    /// infinity the largest row sum and 2 the largest singular value; their negatives give the
    /// smallest.
    Power(f64),
    /// The square root of a matrix's summed squares.
    Frobenius,
    /// The sum of a matrix's singular values.
    Nuclear,
}

impl FromStr for NormOrder {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f" | "fro" => Ok(Self::Frobenius),
            "nuc" => Ok(Self::Nuclear),
            _ => bail!(Value, OP, "the named norms are \"fro\" and \"nuc\", not {name:?}"),
        }
    }
}

/// The norm of the vectors along one axis, or of the matrices along two.
///
/// Without `ord` it is the square root of the summed squares, over any number of axes. Otherwise
/// `ord` is a power, `"fro"` or `"nuc"`, with NumPy's meanings.
pub fn norm(
    a: &Array,
    ord: Option<NormOrder>,
    axis: impl Into<Axes>,
    keepdims: bool,
) -> Result<Array> {
    let mut axes = axis.into().ordered(OP, a.ndim())?;
    let wide = a.astype(accumulator(a.dtype()))?;
    let norms = match (ord, &axes[..]) {
        (None, _) | (Some(NormOrder::Frobenius), [_, _]) => vector_norm(&wide, 2.0, &axes)?,
        (Some(NormOrder::Power(p)), [] | [_]) => vector_norm(&wide, p, &axes)?,
        (Some(ord), &[rows, columns]) => matrix_norm(&wide, ord, rows, columns)?,
        (Some(ord), _) => {
            bail!(Value, OP, "the norm {ord:?} is not defined over {} axes", axes.len())
        }
    };
    axes.sort_unstable();
    drop_axes(norms.astype(a.dtype().to_inexact().to_real())?, &axes, keepdims)
}

/// The norm over `axes`, which are kept.
fn vector_norm(a: &Array, p: f64, axes: &[usize]) -> Result<Array> {
    let axes = Axes::resolved(axes);
    match p {
        0.0 => count_nonzero(a, axes, true),
        1.0 => sum(&abs(a)?, axes, true),
        2.0 => sqrt(&sum(&squared_magnitude(a)?, axes, true)?),
        f64::INFINITY => max(&abs(a)?, axes, true),
        f64::NEG_INFINITY => min(&abs(a)?, axes, true),
        _ => power(sum(&power(abs(a)?, p)?, axes, true)?, 1.0 / p),
    }
}

/// The norm over two axes, which are kept.
fn matrix_norm(a: &Array, ord: NormOrder, rows: usize, columns: usize) -> Result<Array> {
    let over_spectrum = |p: f64| {
        let batch = other_axes(&[rows, columns], a.ndim());
        let values = svdvals(&a.transpose(&[&batch[..], &[rows, columns]].concat())?)?;
        let norms = vector_norm(&values, p, &[batch.len()])?.squeeze(&[batch.len()])?;
        norms.expand_dims(&[rows.min(columns), rows.max(columns)])
    };
    let NormOrder::Power(p) = ord else { return over_spectrum(1.0) };
    let extreme = f64::INFINITY.copysign(p);
    match p.abs() {
        1.0 => vector_norm(&vector_norm(a, 1.0, &[rows])?, extreme, &[columns]),
        2.0 => over_spectrum(extreme),
        f64::INFINITY => vector_norm(&vector_norm(a, 1.0, &[columns])?, extreme, &[rows]),
        _ => bail!(Value, OP, "a matrix norm has order 1, 2 or infinity, of either sign, not {p}"),
    }
}
