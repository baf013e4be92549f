//! Arithmetic and mathematical functions of single elements.
//!
//! Two operands broadcast together and are promoted to one dtype. A function that needs floats
//! gives `float32` for integers.

use mlx_spark_array::{BinaryOp, UnaryOp, binary, select};

use crate::prelude::*;

macro_rules! unary_functions {
    ($($(#[$doc:meta])* $name:ident $op:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(a: &Array) -> Result<Array> {
            a.unary(UnaryOp::$op)
        }
    )+};
}

unary_functions! {
    /// The magnitude of each element. Complex input gives `float32`.
    abs Abs;
    /// Each element with its sign reversed. Not defined for booleans.
    negative Negative;
    /// -1, 0 or 1 by the sign of each element; `z / |z|` for a complex one.
    sign Sign;
    /// Each element rounded down.
    floor Floor;
    /// Each element rounded up.
    ceil Ceil;
    /// Each element rounded towards zero.
    trunc Trunc;
    /// The square root of each element.
    sqrt Sqrt;
    /// One over the square root of each element.
    rsqrt Rsqrt;
    /// `e` raised to each element.
    exp Exp;
    /// `exp(a) - 1`, accurate near zero.
    expm1 Expm1;
    /// The natural logarithm of each element.
    log Log;
    /// The base-2 logarithm of each element.
    log2 Log2;
    /// The base-10 logarithm of each element.
    log10 Log10;
    /// `log(1 + a)`, accurate near zero.
    log1p Log1p;
    /// The sine of each element, in radians.
    sin Sin;
    /// The cosine of each element, in radians.
    cos Cos;
    /// The tangent of each element, in radians.
    tan Tan;
    /// The hyperbolic sine of each element.
    sinh Sinh;
    /// The hyperbolic cosine of each element.
    cosh Cosh;
    /// The hyperbolic tangent of each element.
    tanh Tanh;
    /// The angle in `[-pi/2, pi/2]` whose sine is each element.
    arcsin Arcsin;
    /// The angle in `[0, pi]` whose cosine is each element.
    arccos Arccos;
    /// The angle in `[-pi/2, pi/2]` whose tangent is each element.
    arctan Arctan;
    /// The inverse of [`sinh`].
    arcsinh Arcsinh;
    /// The non-negative inverse of [`cosh`].
    arccosh Arccosh;
    /// The inverse of [`tanh`].
    arctanh Arctanh;
    /// The Gauss error function of each element.
    erf Erf;
    /// The inverse of [`erf`]: infinite at -1 and 1, and NaN beyond them.
    erfinv Erfinv;
    /// The logistic function, `1 / (1 + exp(-a))`.
    sigmoid Sigmoid;
    /// Each element with its imaginary part negated.
    conjugate Conjugate;
    /// The imaginary part of each element; zeros for real input.
    imag Imag;
    /// Each integer with its bits flipped, or each boolean negated.
    bitwise_invert Not;
}

macro_rules! binary_functions {
    ($($(#[$doc:meta])* $name:ident $op:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<Array> {
            binary(BinaryOp::$op, a, b)
        }
    )+};
}

binary_functions! {
    /// `a + b`, element by element.
    add Add;
    /// `a - b`, element by element.
    subtract Subtract;
    /// `a * b`, element by element.
    multiply Multiply;
    /// `a / b`, element by element. Integers give `float32`.
    divide Divide;
    /// `a / b` rounded down. An integer divided by zero gives 0.
    floor_divide FloorDivide;
    /// What [`floor_divide`] leaves over, which has the sign of `b`.
    remainder Remainder;
    /// `a` raised to `b`. An integer to a negative power is truncated towards zero.
    power Power;
    /// The larger of `a` and `b`, or NaN if either is.
    maximum Maximum;
    /// The smaller of `a` and `b`, or NaN if either is.
    minimum Minimum;
    /// `log(exp(a) + exp(b))` without overflow.
    logaddexp LogAddExp;
    /// The angle in `[-pi, pi]` of the point with ordinate `a` and abscissa `b`.
    arctan2 Arctan2;
    /// The bits that are set in both `a` and `b`.
    bitwise_and And;
    /// The bits that are set in `a` or `b`.
    bitwise_or Or;
    /// The bits that are set in exactly one of `a` and `b`.
    bitwise_xor Xor;
    /// The bits of `a` moved `b` places up.
    left_shift LeftShift;
    /// The bits of `a` moved `b` places down, keeping the sign of a signed integer.
    right_shift RightShift;
    /// Whether `a == b`, element by element.
    equal Equal;
    /// Whether `a != b`, element by element.
    not_equal NotEqual;
    /// Whether `a < b`, element by element.
    less Less;
    /// Whether `a <= b`, element by element.
    less_equal LessEqual;
}

/// The elements of `a` converted to `dtype`.
///
/// A float becomes an integer by truncation, saturating at the ends of the range; NaN becomes 0.
pub fn astype(a: &Array, dtype: Dtype) -> Result<Array> {
    a.astype(dtype)
}

/// `a` itself.
pub fn positive(a: &Array) -> Result<Array> {
    Ok(a.clone())
}

/// Each element times itself.
pub fn square(a: &Array) -> Result<Array> {
    multiply(a, a)
}

/// One over each element.
pub fn reciprocal(a: &Array) -> Result<Array> {
    divide(1.0, a)
}

/// The real part of each element.
pub fn real(a: &Array) -> Result<Array> {
    a.astype(a.dtype().to_real())
}

/// Converts angles from radians to degrees.
pub fn degrees(a: &Array) -> Result<Array> {
    scale(a, 1f64.to_degrees())
}

/// Converts angles from degrees to radians.
pub fn radians(a: &Array) -> Result<Array> {
    scale(a, 1f64.to_radians())
}

/// `a * factor`, without first rounding the factor to 16 bits.
fn scale(a: &Array, factor: f64) -> Result<Array> {
    multiply(a.astype(accumulator(a.dtype()))?, factor)?.astype(a.dtype().to_inexact())
}

/// The pair of [`floor_divide`] and [`remainder`].
pub fn divmod(a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<(Array, Array)> {
    let (a, b) = (a.into(), b.into());
    Ok((floor_divide(a.clone(), b.clone())?, remainder(a, b)?))
}

/// Rounds to `decimals` decimal places, with ties going to the even digit. A negative count rounds
/// to tens, hundreds and so on.
pub fn round(a: &Array, decimals: i32) -> Result<Array> {
    let dtype = a.dtype();
    if decimals == 0 || (decimals > 0 && !dtype.is_inexact()) {
        return a.unary(UnaryOp::Round);
    }
    if !dtype.is_inexact() {
        return round_integers(a, decimals.unsigned_abs());
    }
    let largest = if dtype == Dtype::F64 { f64::MAX_10_EXP } else { f32::MAX_10_EXP };
    let factor = 10f64.powi(decimals.saturating_abs().min(largest));
    let wide = a.astype(dtype.accumulator())?;
    let rounded = match decimals > 0 {
        true => divide(round(&multiply(&wide, factor)?, 0)?, factor)?,
        false => multiply(round(&divide(&wide, factor)?, 0)?, factor)?,
    };
    // An element that overflows when scaled has no digits at that place.
    select(&isfinite(&rounded)?, rounded, wide)?.astype(dtype)
}

/// Rounds in integer arithmetic, which is exact where floating point would not be.
fn round_integers(a: &Array, digits: u32) -> Result<Array> {
    let Some(unit) = 10i64.checked_pow(digits) else { return zeros_like(a, None) };
    let wide = a.astype(if a.dtype() == Dtype::U64 { Dtype::U64 } else { Dtype::I64 })?;
    let (units, rest) = divmod(wide, unit)?;
    let up = greater(add(rest, bitwise_and(&units, 1)?)?, unit / 2)?;
    multiply(add(units, up)?, unit)?.astype(a.dtype())
}

/// Limits each element to at least `a_min` and at most `a_max`. One of the two may be left out.
pub fn clip(a: &Array, a_min: Option<ArrayLike>, a_max: Option<ArrayLike>) -> Result<Array> {
    ensure!(a_min.is_some() || a_max.is_some(), "clip", "give at least one of a_min and a_max");
    let raised = a_min.map_or_else(|| Ok(a.clone()), |low| maximum(a, low))?;
    a_max.map_or_else(|| Ok(raised.clone()), |high| minimum(&raised, high))
}

/// Takes from `x` where `condition` is non-zero and from `y` elsewhere. All three broadcast.
pub fn r#where(
    condition: impl Into<ArrayLike>,
    x: impl Into<ArrayLike>,
    y: impl Into<ArrayLike>,
) -> Result<Array> {
    select(&to_array(condition)?, x, y)
}

/// Replaces NaN by `nan`, and the infinities by `posinf` and `neginf`, which default to the
/// largest and smallest finite values of the dtype.
pub fn nan_to_num(a: &Array, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Array> {
    let largest = match a.dtype() {
        Dtype::F16 => f16::MAX.into(),
        Dtype::BF16 => bf16::MAX.into(),
        Dtype::F32 => f32::MAX.into(),
        Dtype::F64 => f64::MAX,
        Dtype::C64 => bail!(Value, "nan_to_num", "is not defined for complex64 inputs"),
        _ => return Ok(a.clone()),
    };
    let replaced = select(&isnan(a)?, nan, a)?;
    let replaced = select(&isposinf(a)?, posinf.unwrap_or(largest), replaced)?;
    select(&isneginf(a)?, neginf.unwrap_or(-largest), replaced)
}
