//! The loops for functions of one value.

use mlx_spark_array::UnaryOp::{self, *};
use mlx_spark_array::{Complex32, Dtype};
use num_complex::Complex64;

use super::special::{self, c, in_double};
use super::{Loop, each, plain};
use crate::math;
use crate::simd::{vectorized, vectorized_wide};

/// The work for each element beyond one addition's.
pub(super) fn extra_cost(op: UnaryOp) -> usize {
    match op {
        Negative | Abs | Sign | Not | Floor | Ceil | Trunc | Round | Conjugate | Imag => 0,
        _ => 4,
    }
}

/// The loop for `op` on a compute dtype that it accepts.
pub(super) fn lower(op: UnaryOp, dtype: Dtype) -> Loop {
    match (op, dtype) {
        (_, Dtype::F32) => single(op),
        (_, Dtype::F64) => double(op),
        (_, Dtype::C64) => complex(op),
        (Not, Dtype::Bool) => each!(plain, |x: u8| x == 0),
        (Not, Dtype::I32 | Dtype::U32) => each!(plain, |x: u32| !x),
        (Not, _) => each!(plain, |x: u64| !x),
        (Negative, Dtype::I32 | Dtype::U32) => each!(plain, |x: u32| x.wrapping_neg()),
        (Negative, _) => each!(plain, |x: u64| x.wrapping_neg()),
        (Abs, Dtype::I32) => each!(plain, |x: i32| x.wrapping_abs()),
        (Abs, Dtype::I64) => each!(plain, |x: i64| x.wrapping_abs()),
        (Abs, _) => super::cast::copy(dtype),
        (Sign, Dtype::I32) => each!(plain, |x: i32| x.signum()),
        (Sign, Dtype::I64) => each!(plain, |x: i64| x.signum()),
        (Sign, Dtype::U32) => each!(plain, |x: u32| x.min(1)),
        (Sign, _) => each!(plain, |x: u64| x.min(1)),
        _ => unreachable!("{op:?} does not accept {dtype}"),
    }
}

/// The vector form of a trigonometric function, and then the exact one for any huge arguments.
macro_rules! periodic {
    ($name:ident) => {{
        unsafe fn run(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
            let vector = each!(vectorized_wide, |x: f32| math::$name(x));
            // SAFETY: the promise of a loop's caller.
            unsafe {
                vector(output, arguments, len);
                repair_huge(output.cast(), arguments[0].cast(), len, f64::$name);
            }
        }
        run
    }};
}

/// # Safety
/// Both pointers address `len` elements, which do not overlap.
unsafe fn repair_huge(output: *mut f32, input: *const f32, len: usize, exact: fn(f64) -> f64) {
    // SAFETY: the caller's promise.
    let (xs, ys) = unsafe {
        (std::slice::from_raw_parts(input, len), std::slice::from_raw_parts_mut(output, len))
    };
    let is_huge = |x: &f32| x.abs() > math::TRIG_LIMIT;
    if vectorized(
        #[inline(always)]
        || xs.iter().fold(false, |any, x| any | is_huge(x)),
    ) {
        for (x, y) in xs.iter().zip(ys).filter(|(x, _)| is_huge(x)) {
            *y = exact(f64::from(*x)) as f32;
        }
    }
}

unsafe fn erf(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
    let exponent = each!(vectorized_wide, |x: f32| math::erf_exponent(x));
    // SAFETY: the promise of a loop's caller.
    let results = unsafe {
        exponent(output, arguments, len);
        std::slice::from_raw_parts_mut(output.cast::<f32>(), len)
    };
    vectorized_wide(
        #[inline(always)]
        move || {
            for result in results {
                *result = math::erf_from_exponent(*result);
            }
        },
    );
}

fn single(op: UnaryOp) -> Loop {
    match op {
        Negative => each!(vectorized, |x: f32| -x),
        Abs => each!(vectorized, |x: f32| x.abs()),
        Sign => each!(vectorized, |x: f32| if x == 0.0 { 0.0 } else { x.signum() }),
        Floor => each!(vectorized, |x: f32| x.floor()),
        Ceil => each!(vectorized, |x: f32| x.ceil()),
        Trunc => each!(vectorized, |x: f32| x.trunc()),
        Round => each!(vectorized, |x: f32| x.round_ties_even()),
        Sqrt => each!(vectorized, |x: f32| x.sqrt()),
        Rsqrt => each!(vectorized, |x: f32| 1.0 / x.sqrt()),
        Exp => each!(vectorized_wide, |x: f32| math::exp(x)),
        Expm1 => each!(vectorized, |x: f32| math::expm1(x)),
        Log => each!(vectorized_wide, |x: f32| math::log(x)),
        Log2 => each!(vectorized, |x: f32| math::log2(x)),
        Log10 => each!(vectorized, |x: f32| math::log10(x)),
        Log1p => each!(vectorized, |x: f32| math::log1p(x)),
        Sin => periodic!(sin),
        Cos => periodic!(cos),
        Tan => periodic!(tan),
        Sinh => each!(vectorized, |x: f32| math::sinh(x)),
        Cosh => each!(vectorized, |x: f32| math::cosh(x)),
        Tanh => each!(vectorized_wide, |x: f32| math::tanh(x)),
        Arcsin => each!(vectorized, |x: f32| math::asin(x)),
        Arccos => each!(vectorized, |x: f32| math::acos(x)),
        Arctan => each!(vectorized, |x: f32| math::atan(x)),
        Arcsinh => each!(vectorized, |x: f32| math::asinh(x)),
        Arccosh => each!(vectorized, |x: f32| math::acosh(x)),
        Arctanh => each!(vectorized, |x: f32| math::atanh(x)),
        Erf => erf,
        Erfinv => each!(vectorized, |x: f32| math::erfinv(x)),
        Sigmoid => each!(vectorized_wide, |x: f32| math::sigmoid(x)),
        Not | Conjugate | Imag => unreachable!("{op:?} does not accept real floats"),
    }
}

fn double(op: UnaryOp) -> Loop {
    match op {
        Negative => each!(plain, |x: f64| -x),
        Abs => each!(plain, |x: f64| x.abs()),
        Sign => each!(plain, |x: f64| if x == 0.0 { 0.0 } else { x.signum() }),
        Floor => each!(vectorized, |x: f64| x.floor()),
        Ceil => each!(vectorized, |x: f64| x.ceil()),
        Trunc => each!(vectorized, |x: f64| x.trunc()),
        Round => each!(vectorized, |x: f64| x.round_ties_even()),
        Sqrt => each!(plain, |x: f64| x.sqrt()),
        Rsqrt => each!(plain, |x: f64| 1.0 / x.sqrt()),
        Exp => each!(plain, |x: f64| x.exp()),
        Expm1 => each!(plain, |x: f64| x.exp_m1()),
        Log => each!(plain, |x: f64| x.ln()),
        Log2 => each!(plain, |x: f64| x.log2()),
        Log10 => each!(plain, |x: f64| x.log10()),
        Log1p => each!(plain, |x: f64| x.ln_1p()),
        Sin => each!(plain, |x: f64| x.sin()),
        Cos => each!(plain, |x: f64| x.cos()),
        Tan => each!(plain, |x: f64| x.tan()),
        Sinh => each!(plain, |x: f64| x.sinh()),
        Cosh => each!(plain, |x: f64| x.cosh()),
        Tanh => each!(plain, |x: f64| x.tanh()),
        Arcsin => each!(plain, |x: f64| x.asin()),
        Arccos => each!(plain, |x: f64| x.acos()),
        Arctan => each!(plain, |x: f64| x.atan()),
        Arcsinh => each!(plain, |x: f64| c::asinh(x)),
        Arccosh => each!(plain, |x: f64| c::acosh(x)),
        Arctanh => each!(plain, |x: f64| c::atanh(x)),
        Erf => each!(plain, |x: f64| c::erf(x)),
        Erfinv => each!(plain, |x: f64| special::erfinv(x)),
        Sigmoid => each!(plain, |x: f64| special::sigmoid(x)),
        Not | Conjugate | Imag => unreachable!("{op:?} does not accept real floats"),
    }
}

fn complex(op: UnaryOp) -> Loop {
    use std::f64::consts::{LOG2_E, LOG10_E};
    macro_rules! wide {
        (|$z:ident| $body:expr) => {
            each!(plain, |z: Complex32| in_double(z, |$z: Complex64| $body))
        };
    }
    match op {
        Negative => each!(plain, |z: Complex32| -z),
        Conjugate => each!(plain, |z: Complex32| z.conj()),
        Imag => each!(plain, |z: Complex32| z.im),
        Abs => each!(plain, |z: Complex32| special::modulus(z)),
        Round => each!(plain, |z: Complex32| Complex32::new(
            z.re.round_ties_even(),
            z.im.round_ties_even()
        )),
        Sign => wide!(|z| if z == Complex64::ZERO { z } else { z / z.norm() }),
        Sqrt => wide!(|z| c::csqrt(z)),
        Rsqrt => wide!(|z| special::divide(Complex64::ONE, c::csqrt(z))),
        Exp => wide!(|z| c::cexp(z)),
        Log => wide!(|z| c::clog(z)),
        Log2 => wide!(|z| c::clog(z) * LOG2_E),
        Log10 => wide!(|z| c::clog(z) * LOG10_E),
        Log1p => wide!(|z| special::complex_log1p(z)),
        Sin => wide!(|z| c::csin(z)),
        Cos => wide!(|z| c::ccos(z)),
        Tan => wide!(|z| c::ctan(z)),
        Sinh => wide!(|z| c::csinh(z)),
        Cosh => wide!(|z| c::ccosh(z)),
        Tanh => wide!(|z| c::ctanh(z)),
        Arcsin => wide!(|z| c::casin(z)),
        Arccos => wide!(|z| c::cacos(z)),
        Arctan => wide!(|z| c::catan(z)),
        Arcsinh => wide!(|z| c::casinh(z)),
        Arccosh => wide!(|z| c::cacosh(z)),
        Arctanh => wide!(|z| c::catanh(z)),
        Not | Floor | Ceil | Trunc | Expm1 | Erf | Erfinv | Sigmoid => {
            unreachable!("{op:?} does not accept complex numbers")
        }
    }
}
