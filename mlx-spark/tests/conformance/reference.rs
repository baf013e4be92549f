//! The scalar operations, written for clarity in `i128` and `f64`. Results are not rounded.

use std::cmp::Ordering;

use mlx_spark::{BinaryOp, Complex32, Dtype, Scalar, UnaryOp};
use num_complex::Complex64;

pub fn complex(value: Scalar) -> Complex64 {
    match value {
        Scalar::Complex(z) => Complex64::new(z.re.into(), z.im.into()),
        _ => value.to_f64().into(),
    }
}

pub fn from_complex(z: Complex64) -> Scalar {
    Complex32::new(z.re as f32, z.im as f32).into()
}

pub fn is_nan(value: Scalar) -> bool {
    complex(value).is_nan()
}

/// The order of a sort: complex numbers by real and then imaginary part, and NaN last.
pub fn order(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a.cmp(&b),
        _ if is_nan(a) || is_nan(b) => is_nan(a).cmp(&is_nan(b)),
        _ => (complex(a).re, complex(a).im).partial_cmp(&(complex(b).re, complex(b).im)).unwrap(),
    }
}

pub fn unary(op: UnaryOp, x: Scalar) -> Scalar {
    use UnaryOp::*;
    match x {
        Scalar::Bool(x) => (!x).into(),
        Scalar::Int(x) => Scalar::Int(match op {
            Negative => -x,
            Abs => x.abs(),
            Sign => x.signum(),
            _ => !x,
        }),
        Scalar::Float(x) => real_unary(op, x).into(),
        Scalar::Complex(_) => from_complex(complex_unary(op, complex(x))),
    }
}

/// A `match` with the given arms, and one for each function that `f64` and `Complex64` both have.
macro_rules! elementary {
    ($op:expr, $x:ident, { $($arms:tt)* }) => {
        match $op {
            $($arms)*
            Negative => -$x,
            Sqrt => $x.sqrt(),
            Rsqrt => 1.0 / $x.sqrt(),
            Exp => $x.exp(),
            Log => $x.ln(),
            Log2 => $x.log2(),
            Log10 => $x.log10(),
            Sin => $x.sin(),
            Cos => $x.cos(),
            Tan => $x.tan(),
            Sinh => $x.sinh(),
            Cosh => $x.cosh(),
            Tanh => $x.tanh(),
            Arcsin => $x.asin(),
            Arccos => $x.acos(),
            Arctan => $x.atan(),
            op => panic!("no reference for {op:?}"),
        }
    };
}

fn real_unary(op: UnaryOp, x: f64) -> f64 {
    use UnaryOp::*;
    elementary!(op, x, {
        Abs => x.abs(),
        Sign => if x == 0.0 { 0.0 } else { x.signum() },
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round_ties_even(),
        Expm1 => x.exp_m1(),
        Log1p => x.ln_1p(),
        Arcsinh => libm::asinh(x),
        Arccosh => if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Arctanh => libm::atanh(x),
        Erf => libm::erf(x),
        Erfinv => erfinv(x),
        Sigmoid => if x < -700.0 { x.exp() } else { 1.0 / (1.0 + (-x).exp()) },
    })
}

fn complex_unary(op: UnaryOp, z: Complex64) -> Complex64 {
    use UnaryOp::*;
    elementary!(op, z, {
        Abs => z.norm().into(),
        Sign => z / z.norm(),
        Round => Complex64::new(z.re.round_ties_even(), z.im.round_ties_even()),
        Log1p => (z + 1.0).ln(),
        Arcsinh => z.asinh(),
        Arccosh => z.acosh(),
        Arctanh => z.atanh(),
        Conjugate => z.conj(),
        Imag => z.im.into(),
    })
}

/// By bisection on the bits, which are ordered like the positive numbers that they stand for.
fn erfinv(x: f64) -> f64 {
    let a = x.abs();
    if !(0.0..1.0).contains(&a) {
        return if a == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let (mut low, mut high) = (0, 6f64.to_bits());
    while low < high {
        let y = f64::from_bits(low.midpoint(high));
        if if a < 0.5 { libm::erf(y) < a } else { libm::erfc(y) > 1.0 - a } {
            low = y.to_bits() + 1;
        } else {
            high = y.to_bits();
        }
    }
    f64::from_bits(low).copysign(x)
}

pub fn binary(op: BinaryOp, a: Scalar, b: Scalar, dtype: Dtype) -> Scalar {
    use BinaryOp::*;
    let comparable = !is_nan(a) && !is_nan(b);
    match (op, a, b) {
        (Equal, ..) => (a == b).into(),
        (NotEqual, ..) => (a != b).into(),
        (Less, ..) => (comparable && order(a, b).is_lt()).into(),
        (LessEqual, ..) => (comparable && order(a, b).is_le()).into(),
        (Maximum | Minimum, ..) if !comparable => {
            if is_nan(a) {
                a
            } else {
                b
            }
        }
        (Maximum, ..) => std::cmp::max_by(a, b, |a, b| order(*a, *b)),
        (Minimum, ..) => std::cmp::min_by(a, b, |a, b| order(*a, *b)),
        (_, Scalar::Bool(a), Scalar::Bool(b)) => {
            (integer_binary(op, a.into(), b.into(), 1) != 0).into()
        }
        (_, Scalar::Int(a), Scalar::Int(b)) => {
            Scalar::Int(integer_binary(op, a, b, 8 * dtype.size() as i128))
        }
        (_, Scalar::Float(a), Scalar::Float(b)) => real_binary(op, a, b).into(),
        _ => from_complex(complex_binary(op, complex(a), complex(b))),
    }
}

fn integer_binary(op: BinaryOp, a: i128, b: i128, bits: i128) -> i128 {
    use BinaryOp::*;
    let quotient = || if b == 0 { 0 } else { (a * b.signum()).div_euclid(b.abs()) };
    let count = if (0..bits).contains(&b) { b } else { bits };
    match op {
        Add => a.wrapping_add(b),
        Subtract => a - b,
        Multiply => a.wrapping_mul(b),
        FloorDivide => quotient(),
        Remainder => a - quotient() * b,
        Power if b < 0 && a.abs() != 1 => 0,
        // a^b = (a^(2^31))^(b / 2^31) * a^(b % 2^31), for exponents beyond `u32`.
        Power => (0..3).fold(1i128, |power, part| {
            let base = (0..part).fold(a, |base, _| base.wrapping_pow(1 << 31));
            power.wrapping_mul(base.wrapping_pow((b.abs() >> (31 * part)) as u32 & 0x7fff_ffff))
        }),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        LeftShift => a << count,
        RightShift => a >> count,
        _ => panic!("no reference for {op:?}"),
    }
}

fn real_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    use BinaryOp::*;
    let wraps = a % b != 0.0 && (a % b < 0.0) != (b < 0.0);
    match op {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        FloorDivide if b == 0.0 => a / b,
        FloorDivide => ((a - a % b) / b).round() - f64::from(wraps),
        Remainder => a % b + if wraps { b } else { 0.0 },
        Power => a.powf(b),
        LogAddExp if a == b => a + std::f64::consts::LN_2,
        LogAddExp => a.max(b) + (-(a - b).abs()).exp().ln_1p(),
        Arctan2 => a.atan2(b),
        _ => panic!("no reference for {op:?}"),
    }
}

fn complex_binary(op: BinaryOp, a: Complex64, b: Complex64) -> Complex64 {
    use BinaryOp::*;
    match op {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        Power => a.powc(b),
        LogAddExp => (a.exp() + b.exp()).ln(),
        _ => panic!("no reference for {op:?}"),
    }
}
