//! The partial derivatives of elementwise operations: one table for both directions.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use mlx_spark_array::{
    Array, BinaryOp, Complex32, Dtype, Result, Scalar, ScalarOp, UnaryOp, binary, select,
};

use super::build::{conjugate, equal, less, masked};
use super::{Call, Derivatives, total};

/// How the output changes with one input: a linear map on each element.
enum Partial {
    Zero,
    One,
    Times(Array),
    Over(Array),
    /// One where the mask is true and zero elsewhere.
    Where(Array),
    Conjugate,
    /// The part of a change that is at right angles to this complex number, over its modulus.
    Across(Array),
}

impl Partial {
    /// Applies the map or, in `reverse`, its adjoint.
    fn apply(self, change: &Array, reverse: bool) -> Result<Option<Array>> {
        let oriented = |factor: Array| if reverse { conjugate(&factor) } else { Ok(factor) };
        Ok(Some(match self {
            Self::Zero => return Ok(None),
            Self::One => change.clone(),
            Self::Times(factor) => change * oriented(factor)?,
            Self::Over(divisor) => change / oriented(divisor)?,
            Self::Where(mask) => masked(&mask, change)?,
            Self::Conjugate => conjugate(change)?,
            Self::Across(z) => {
                let direction = z.unary(UnaryOp::Sign)?;
                let along = (conjugate(&direction)? * change).astype(Dtype::F32)?;
                (change - direction * along) / z.unary(UnaryOp::Abs)?
            }
        }))
    }
}

pub(super) fn jvp(op: ScalarOp, call: &Call, tangents: &[Option<Array>]) -> Result<Option<Array>> {
    let term = |(i, tangent): (usize, &Option<Array>)| match tangent {
        Some(tangent) => partial(op, call, i)?.apply(tangent, false),
        None => Ok(None),
    };
    Ok(total(tangents.iter().enumerate().map(term).collect::<Result<Vec<_>>>()?))
}

pub(super) fn vjp(
    op: ScalarOp,
    call: &Call,
    cotangent: &Array,
    wanted: &[bool],
) -> Result<Derivatives> {
    let gradient =
        |i: usize| if wanted[i] { partial(op, call, i)?.apply(cotangent, true) } else { Ok(None) };
    (0..wanted.len()).map(gradient).collect()
}

fn partial(op: ScalarOp, call: &Call, input: usize) -> Result<Partial> {
    let (x, y) = (call.inputs, &call.outputs[0]);
    Ok(match (op, input) {
        (ScalarOp::Cast(_), _) => Partial::One,
        (ScalarOp::Unary(op), _) => unary_partial(op, &x[0], y)?,
        (ScalarOp::Binary(op), _) => binary_partial(op, &x[0], &x[1], y, input == 0)?,
        (ScalarOp::Select, 0) => Partial::Zero,
        (ScalarOp::Select, 1) => Partial::Where(x[0].clone()),
        (ScalarOp::Select, _) => Partial::Where(!&x[0]),
    })
}

fn minus_one(like: &Array) -> Result<Partial> {
    Ok(Partial::Times(Array::constant(-1, &[], like.dtype())?))
}

fn unary_partial(op: UnaryOp, x: &Array, y: &Array) -> Result<Partial> {
    use Partial::{Over, Times};
    use UnaryOp::*;
    let one_minus_square = |x: &Array| 1 - x * x;
    Ok(match op {
        Sign if x.dtype().is_complex() => Partial::Across(x.clone()),
        Sign | Not | Floor | Ceil | Trunc | Round => Partial::Zero,
        Negative => minus_one(x)?,
        // With `Imag`, this relies on the real part being taken of a real output's tangent.
        Abs => Times(conjugate(&x.unary(Sign)?)?),
        Imag => Times(Array::constant(Complex32::new(0.0, -1.0), &[], Dtype::C64)?),
        Conjugate => Partial::Conjugate,
        Sqrt => Over(2 * y),
        Rsqrt => Times(-0.5 * y / x),
        Exp => Times(y.clone()),
        Expm1 => Times(x.unary(Exp)?),
        Log => Over(x.clone()),
        Log2 => Over(x * LN_2),
        Log10 => Over(x * LN_10),
        Log1p => Over(1 + x),
        Sin => Times(x.unary(Cos)?),
        Cos => Times(-x.unary(Sin)?),
        Tan => Times(1 + y * y),
        Sinh => Times(x.unary(Cosh)?),
        Cosh => Times(x.unary(Sinh)?),
        Tanh => Times(one_minus_square(y)),
        Arcsin => Over(one_minus_square(x).unary(Sqrt)?),
        Arccos => Over(-one_minus_square(x).unary(Sqrt)?),
        Arctan => Over(1 + x * x),
        Arcsinh => Over(y.unary(Cosh)?),
        Arccosh => {
            // Two roots cannot overflow, and take the right branch of a complex value. Near 1 the
            // single root rounds as MLX's and NumPy's do.
            let two_roots = (x - 1).unary(Sqrt)? * (x + 1).unary(Sqrt)?;
            if x.dtype().is_complex() {
                return Ok(Over(two_roots));
            }
            Over(select(&less(x, 2)?, (x * x - 1).unary(Sqrt)?, two_roots)?)
        }
        Arctanh => Over(one_minus_square(x)),
        Erf => Times((-(x * x)).unary(Exp)? * FRAC_2_SQRT_PI),
        Erfinv => Times((y * y).unary(Exp)? / FRAC_2_SQRT_PI),
        Sigmoid => Times(y * (1 - y)),
    })
}

/// The derivative of `y = op(a, b)` with respect to `a` if `first`, or else to `b`.
fn binary_partial(op: BinaryOp, a: &Array, b: &Array, y: &Array, first: bool) -> Result<Partial> {
    use BinaryOp::*;
    use Partial::{One, Over, Times, Where};
    let (this, other) = if first { (a, b) } else { (b, a) };
    // At a tie, all of the change goes to `b`, so `maximum(x, 0)` has slope 0 at 0.
    let chosen = |a_wins: Array| Where(if first { a_wins } else { !a_wins });
    Ok(match op {
        Add => One,
        Subtract | Remainder if first => One,
        Subtract => minus_one(b)?,
        Remainder => Times(-binary(FloorDivide, a, b)?),
        Multiply => Times(other.clone()),
        Divide if first => Over(b.clone()),
        Divide => Times(-(y / b)),
        Power if first && b.as_constant() == Some(Scalar::Float(2.0)) => Times(a * b),
        // `0^0` is constant in the base, and `0^b` in the exponent.
        Power if first => {
            Times(b * binary(Power, select(&(equal(a, 0)? & equal(b, 0)?), 1, a)?, b - 1)?)
        }
        Power => Times(y * select(&equal(a, 0)?, 1, a)?.unary(UnaryOp::Log)?),
        Maximum => chosen(less(b, a)?),
        Minimum => chosen(less(a, b)?),
        LogAddExp if y.dtype().is_complex() => Times((this - y).unary(UnaryOp::Exp)?),
        LogAddExp => {
            // Equal infinities share the change evenly, as equal numbers do.
            let gap = this - other;
            Times(select(&(equal(a, b)? & !equal(&gap, 0)?), 0, gap)?.unary(UnaryOp::Sigmoid)?)
        }
        Arctan2 => Times(if first { b.clone() } else { -a } / (a * a + b * b)),
        FloorDivide | Equal | NotEqual | Less | LessEqual | And | Or | Xor | LeftShift
        | RightShift => Partial::Zero,
    })
}
