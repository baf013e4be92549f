//! Comparisons, logic and tests for special values. All give booleans.

use crate::prelude::*;

/// Whether `a > b`, element by element.
pub fn greater(a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<Array> {
    less(b, a).map_err(|error| error.in_op("greater"))
}

/// Whether `a >= b`, element by element.
pub fn greater_equal(a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<Array> {
    less_equal(b, a).map_err(|error| error.in_op("greater_equal"))
}

/// Whether each element is zero.
pub fn logical_not(a: &Array) -> Result<Array> {
    bitwise_invert(&a.astype(Dtype::Bool)?)
}

macro_rules! connectives {
    ($($(#[$doc:meta])* $name:ident $bitwise:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(a: &Array, b: &Array) -> Result<Array> {
            $bitwise(a.astype(Dtype::Bool)?, b.astype(Dtype::Bool)?)
                .map_err(|error| error.in_op(stringify!($name)))
        }
    )+};
}

connectives! {
    /// Whether both `a` and `b` are non-zero, element by element.
    logical_and bitwise_and;
    /// Whether `a` or `b` is non-zero, element by element.
    logical_or bitwise_or;
    /// Whether exactly one of `a` and `b` is non-zero, element by element.
    logical_xor bitwise_xor;
}

/// Whether each element, or either part of a complex one, is NaN.
pub fn isnan(a: &Array) -> Result<Array> {
    not_equal(a, a)
}

/// Whether each element is positive infinity.
pub fn isposinf(a: &Array) -> Result<Array> {
    equal(a, f64::INFINITY)
}

/// Whether each element is negative infinity.
pub fn isneginf(a: &Array) -> Result<Array> {
    equal(a, f64::NEG_INFINITY)
}

/// Whether each element, or either part of a complex one, is infinite.
pub fn isinf(a: &Array) -> Result<Array> {
    if a.dtype().is_complex() {
        return bitwise_or(isinf(&real(a)?)?, isinf(&imag(a)?)?);
    }
    isposinf(&abs(a)?)
}

/// Whether each element is neither infinite nor NaN.
pub fn isfinite(a: &Array) -> Result<Array> {
    if a.dtype().is_complex() {
        return bitwise_and(isfinite(&real(a)?)?, isfinite(&imag(a)?)?);
    }
    less(abs(a)?, f64::INFINITY)
}

fn same(a: &Array, b: &Array, equal_nan: bool) -> Result<Array> {
    let same = equal(a, b)?;
    if equal_nan { bitwise_or(same, bitwise_and(isnan(a)?, isnan(b)?)?) } else { Ok(same) }
}

/// Whether `|a - b| <= atol + rtol * |b|`, element by element. An infinity is close only to
/// itself, and NaN is close to NaN only with `equal_nan`.
pub fn isclose(a: &Array, b: &Array, rtol: f64, atol: f64, equal_nan: bool) -> Result<Array> {
    let dtype = accumulator(a.dtype().promote(b.dtype()));
    let (a, b) = (a.astype(dtype)?, b.astype(dtype)?);
    let distance = abs(&subtract(&a, &b).map_err(|error| error.in_op("isclose"))?)?;
    let near = less_equal(&distance, add(multiply(abs(&b)?, rtol)?, atol)?)?;
    bitwise_or(bitwise_and(near, isfinite(&distance)?)?, same(&a, &b, equal_nan)?)
}

/// Whether [`isclose`] holds for every element, as a boolean scalar.
pub fn allclose(a: &Array, b: &Array, rtol: f64, atol: f64, equal_nan: bool) -> Result<Array> {
    all(&isclose(a, b, rtol, atol, equal_nan)?, .., false)
}

/// Whether `a` and `b` have the same shape and values, as a boolean scalar. Their dtypes may
/// differ. NaN equals NaN only with `equal_nan`.
pub fn array_equal(
    a: impl Into<ArrayLike>,
    b: impl Into<ArrayLike>,
    equal_nan: bool,
) -> Result<Array> {
    let (a, b) = (a.into(), b.into());
    let dtype = mlx_spark_array::promote(&a, &b);
    let (a, b) = (cast(a, dtype)?, cast(b, dtype)?);
    if a.shape() == b.shape() { all(&same(&a, &b, equal_nan)?, .., false) } else { to_array(false) }
}
