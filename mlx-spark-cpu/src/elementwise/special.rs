//! Scalar functions of `f64` and of complex numbers that the standard library lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use num_complex::{Complex32, Complex64};

/// The C library's functions, whose branch cuts and limits are the ones that NumPy has.
pub(super) mod c {
    use num_complex::Complex64;

    // SAFETY: these are pure functions of C99, with its signatures. On x86-64 and aarch64, a
    // `double complex` is passed as a struct of two doubles, which `Complex64` is.
    unsafe extern "C" {
        pub(crate) safe fn asinh(x: f64) -> f64;
        pub(crate) safe fn acosh(x: f64) -> f64;
        pub(crate) safe fn atanh(x: f64) -> f64;
        pub(crate) safe fn erf(x: f64) -> f64;
        pub(crate) safe fn erfc(x: f64) -> f64;
        pub(crate) safe fn csqrt(z: Complex64) -> Complex64;
        pub(crate) safe fn cexp(z: Complex64) -> Complex64;
        pub(crate) safe fn clog(z: Complex64) -> Complex64;
        pub(crate) safe fn cpow(z: Complex64, power: Complex64) -> Complex64;
        pub(crate) safe fn csin(z: Complex64) -> Complex64;
        pub(crate) safe fn ccos(z: Complex64) -> Complex64;
        pub(crate) safe fn ctan(z: Complex64) -> Complex64;
        pub(crate) safe fn csinh(z: Complex64) -> Complex64;
        pub(crate) safe fn ccosh(z: Complex64) -> Complex64;
        pub(crate) safe fn ctanh(z: Complex64) -> Complex64;
        pub(crate) safe fn casin(z: Complex64) -> Complex64;
        pub(crate) safe fn cacos(z: Complex64) -> Complex64;
        pub(crate) safe fn catan(z: Complex64) -> Complex64;
        pub(crate) safe fn casinh(z: Complex64) -> Complex64;
        pub(crate) safe fn cacosh(z: Complex64) -> Complex64;
        pub(crate) safe fn catanh(z: Complex64) -> Complex64;
    }
}

pub(super) fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x >= 0.0 { 1.0 } else { small }) / (1.0 + small)
}

/// `ln(e^a + e^b)`.
pub(crate) fn logaddexp(a: f64, b: f64) -> f64 {
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-gap).exp().ln_1p()
}

/// An estimate, refined by Halley's method, which triples its digits at each step.
pub(super) fn erfinv(x: f64) -> f64 {
    let (a, rest) = (x.abs(), 1.0 - x.abs());
    if rest == 0.0 {
        return x * f64::INFINITY;
    }
    let mut y = if (0.0..1e-5).contains(&rest) {
        // From erfc(y) ~ exp(-y^2) / (y sqrt(pi)).
        let square = -rest.ln();
        (square - 0.5 * (PI * square).ln()).sqrt()
    } else if rest < 0.0 {
        return f64::NAN;
    } else {
        crate::math::erfinv(a as f32).into()
    };
    for _ in 0..3 {
        let excess = if a < 0.5 { c::erf(y) - a } else { rest - c::erfc(y) };
        y -= excess / (FRAC_2_SQRT_PI * (-y * y).exp() + y * excess);
    }
    y.copysign(x)
}

/// NumPy's floor division and remainder. Dividing first would round up to a whole quotient.
#[inline]
pub(super) fn divmod(a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    if b == 0.0 {
        return (a / b, remainder);
    }
    let quotient = ((a - remainder) / b).round();
    let (quotient, remainder) = if remainder == 0.0 {
        (quotient, 0f64.copysign(b))
    } else if (remainder < 0.0) != (b < 0.0) {
        (quotient - 1.0, remainder + b)
    } else {
        (quotient, remainder)
    };
    (if quotient == 0.0 { 0f64.copysign(a / b) } else { quotient }, remainder)
}

#[inline]
pub(super) fn widen(z: Complex32) -> Complex64 {
    Complex64::new(z.re.into(), z.im.into())
}

/// Applies `function` in double precision, where no square of a `f32` overflows or vanishes.
#[inline]
pub(super) fn in_double(z: Complex32, function: impl Fn(Complex64) -> Complex64) -> Complex32 {
    let result = function(widen(z));
    Complex32::new(result.re as f32, result.im as f32)
}

#[inline]
pub(super) fn modulus(z: Complex32) -> f32 {
    let infinite = z.re.is_infinite() | z.im.is_infinite();
    if infinite { f32::INFINITY } else { widen(z).norm_sqr().sqrt() as f32 }
}

#[inline]
pub(super) fn divide(a: Complex64, b: Complex64) -> Complex64 {
    if b == Complex64::ZERO {
        a / 0.0
    } else if b.is_infinite() && a.is_finite() {
        Complex64::ZERO
    } else {
        a / b
    }
}

pub(super) fn complex_power(z: Complex64, power: Complex64) -> Complex64 {
    // Multiplying keeps small whole powers exact, where a logarithm leaves stray imaginary parts.
    match power.re {
        whole if power.im == 0.0 && whole.fract() == 0.0 && (0.0..100.0).contains(&whole) => {
            z.powu(whole as u32)
        }
        _ => c::cpow(z, power),
    }
}

pub(super) fn complex_log1p(z: Complex64) -> Complex64 {
    if z.norm_sqr() < 0.25 {
        Complex64::new(0.5 * (2.0 * z.re + z.norm_sqr()).ln_1p(), z.im.atan2(1.0 + z.re))
    } else {
        c::clog(z + 1.0)
    }
}

/// `ln(e^a + e^b)`, on the branch of the argument with the larger real part.
pub(crate) fn complex_logaddexp(a: Complex32, b: Complex32) -> Complex32 {
    let (high, low) = if a.re > b.re { (a, b) } else { (b, a) };
    if !high.is_nan() && !low.is_nan() && (low.re == f32::NEG_INFINITY || high.re == f32::INFINITY)
    {
        return high;
    }
    in_double(high, |high| high + complex_log1p(c::cexp(widen(low) - high)))
}
