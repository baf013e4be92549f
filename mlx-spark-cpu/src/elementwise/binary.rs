//! The loops for functions of two values, and for selection.

use mlx_spark_array::BinaryOp::{self, *};
use mlx_spark_array::{Complex32, Dtype};

use super::special::{self, in_double, widen};
use super::{Loop, each, plain};
use crate::math;
use crate::number::Number;
use crate::simd::vectorized;

/// The loop that picks between elements of `dtype`.
pub(super) fn select(dtype: Dtype) -> Loop {
    match dtype.size() {
        1 => each!(plain, |pick: u8, a: u8, b: u8| if pick != 0 { a } else { b }),
        2 => each!(vectorized, |pick: u8, a: u16, b: u16| if pick != 0 { a } else { b }),
        4 => each!(vectorized, |pick: u8, a: u32, b: u32| if pick != 0 { a } else { b }),
        _ => each!(plain, |pick: u8, a: [u32; 2], b: [u32; 2]| if pick != 0 { a } else { b }),
    }
}

/// The loops that every [`Number`] has, and then the given arms.
macro_rules! ordered {
    ($op:expr, $dispatch:path, $T:ty, { $($arms:tt)* }) => {
        match $op {
            Maximum => each!($dispatch, |a: $T, b: $T| a.larger(b)),
            Minimum => each!($dispatch, |a: $T, b: $T| a.smaller(b)),
            Less => each!($dispatch, |a: $T, b: $T| a.less(b)),
            LessEqual => each!($dispatch, |a: $T, b: $T| a.less(b) | (a == b)),
            $($arms)*
        }
    };
}

macro_rules! inexact {
    ($op:expr, $dispatch:path, $T:ty, { $($arms:tt)* }) => {
        ordered!($op, $dispatch, $T, {
            Add => each!($dispatch, |a: $T, b: $T| a + b),
            Subtract => each!($dispatch, |a: $T, b: $T| a - b),
            Multiply => each!($dispatch, |a: $T, b: $T| a * b),
            Equal => each!($dispatch, |a: $T, b: $T| a == b),
            NotEqual => each!($dispatch, |a: $T, b: $T| a != b),
            $($arms)*
            op => unreachable!("{op:?} does not accept {}", stringify!($T)),
        })
    };
}

macro_rules! unsigned {
    ($op:expr, $dispatch:path, $T:ty) => {
        ordered!($op, $dispatch, $T, {
            Add => each!($dispatch, |a: $T, b: $T| a.wrapping_add(b)),
            Subtract => each!($dispatch, |a: $T, b: $T| a.wrapping_sub(b)),
            Multiply => each!($dispatch, |a: $T, b: $T| a.wrapping_mul(b)),
            FloorDivide => each!(plain, |a: $T, b: $T| a.checked_div(b).unwrap_or(0)),
            Remainder => each!(plain, |a: $T, b: $T| a.checked_rem(b).unwrap_or(a)),
            Power => each!(plain, |a: $T, b: $T| wrapping_power(a as u64, b as u64) as $T),
            Equal => each!($dispatch, |a: $T, b: $T| a == b),
            NotEqual => each!($dispatch, |a: $T, b: $T| a != b),
            And => each!($dispatch, |a: $T, b: $T| a & b),
            Or => each!($dispatch, |a: $T, b: $T| a | b),
            Xor => each!($dispatch, |a: $T, b: $T| a ^ b),
            LeftShift => each!($dispatch, |a: $T, b: $T| if b < <$T>::BITS as $T { a << b } else { 0 }),
            RightShift => each!($dispatch, |a: $T, b: $T| if b < <$T>::BITS as $T { a >> b } else { 0 }),
            op => unreachable!("{op:?} does not accept integers"),
        })
    };
}

/// Operations that do not care about the sign use the loops of the `$unsigned` dtype.
macro_rules! signed {
    ($op:expr, $dispatch:path, $T:ty, $unsigned:expr) => {
        ordered!($op, $dispatch, $T, {
            FloorDivide => each!(plain, |a: $T, b: $T| signed_divmod(a.into(), b.into()).0 as $T),
            Remainder => each!(plain, |a: $T, b: $T| signed_divmod(a.into(), b.into()).1 as $T),
            Power => each!(plain, |a: $T, b: $T| signed_power(a.into(), b.into()) as $T),
            RightShift => each!($dispatch, |a: $T, b: $T| a >> b.cast_unsigned().min((<$T>::BITS - 1).into())),
            op => lower(op, $unsigned),
        })
    };
}

/// The loop for `op` on a compute dtype that it accepts.
pub(super) fn lower(op: BinaryOp, dtype: Dtype) -> Loop {
    match dtype {
        Dtype::Bool => logical(op),
        Dtype::U32 => unsigned!(op, vectorized, u32),
        Dtype::U64 => unsigned!(op, plain, u64),
        Dtype::I32 => signed!(op, vectorized, i32, Dtype::U32),
        Dtype::I64 => signed!(op, plain, i64, Dtype::U64),
        Dtype::F32 => inexact!(op, vectorized, f32, {
            Divide => each!(vectorized, |a: f32, b: f32| a / b),
            FloorDivide => each!(plain, |a: f32, b: f32| special::divmod(a.into(), b.into()).0 as f32),
            Remainder => each!(plain, |a: f32, b: f32| special::divmod(a.into(), b.into()).1 as f32),
            Power => power,
            LogAddExp => each!(vectorized, |a: f32, b: f32| math::logaddexp(a, b)),
            Arctan2 => each!(vectorized, |a: f32, b: f32| math::atan2(a, b)),
        }),
        Dtype::F64 => inexact!(op, plain, f64, {
            Divide => each!(plain, |a: f64, b: f64| a / b),
            FloorDivide => each!(plain, |a: f64, b: f64| special::divmod(a, b).0),
            Remainder => each!(plain, |a: f64, b: f64| special::divmod(a, b).1),
            Power => each!(plain, |a: f64, b: f64| if b == 2.0 { a * a } else { a.powf(b) }),
            LogAddExp => each!(plain, |a: f64, b: f64| special::logaddexp(a, b)),
            Arctan2 => each!(plain, |a: f64, b: f64| a.atan2(b)),
        }),
        Dtype::C64 => inexact!(op, plain, Complex32, {
            Divide => each!(plain, |a: Complex32, b: Complex32| in_double(a, |a| special::divide(a, widen(b)))),
            Power => each!(plain, |a: Complex32, b: Complex32| in_double(a, |a| special::complex_power(a, widen(b)))),
            LogAddExp => each!(plain, |a: Complex32, b: Complex32| special::complex_logaddexp(a, b)),
        }),
        _ => unreachable!("{dtype} is not a compute dtype"),
    }
}

fn logical(op: BinaryOp) -> Loop {
    match op {
        Equal => each!(plain, |a: u8, b: u8| (a != 0) == (b != 0)),
        NotEqual | Xor => each!(plain, |a: u8, b: u8| (a != 0) != (b != 0)),
        Less => each!(plain, |a: u8, b: u8| (a == 0) & (b != 0)),
        LessEqual => each!(plain, |a: u8, b: u8| (a == 0) | (b != 0)),
        And => each!(plain, |a: u8, b: u8| a.min(b) != 0),
        Or => each!(plain, |a: u8, b: u8| a | b != 0),
        _ => unreachable!("{op:?} does not accept bool"),
    }
}

/// Most powers are squares or cubes. Those get cheaper loops that give the same bits.
unsafe fn power(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
    // SAFETY: the promise of a loop's caller.
    let exponents = unsafe { std::slice::from_raw_parts(arguments[1].cast::<f32>(), len) };
    let all_are = |value: f32| {
        exponents.first() == Some(&value)
            && vectorized(
                #[inline(always)]
                || exponents.iter().fold(true, |all, &y| all & (y == value)),
            )
    };
    let run = if all_are(2.0) {
        each!(vectorized, |x: f32| x * x)
    } else if all_are(3.0) {
        each!(vectorized, |x: f32| math::cube(x))
    } else {
        each!(vectorized, |x: f32, y: f32| math::pow(x, y))
    };
    // SAFETY: likewise.
    unsafe { run(output, arguments, len) }
}

#[inline]
fn signed_divmod(a: i64, b: i64) -> (i64, i64) {
    if b == 0 {
        return (0, a);
    }
    let (quotient, remainder) = (a.wrapping_div(b), a.wrapping_rem(b));
    let rounded_up = (remainder != 0) & ((remainder < 0) != (b < 0));
    (quotient - i64::from(rounded_up), remainder + i64::from(rounded_up) * b)
}

fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut power = 1u64;
    while exponent > 0 {
        power = power.wrapping_mul(if exponent & 1 == 1 { base } else { 1 });
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    power
}

fn signed_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    wrapping_power(base as u64, exponent.unsigned_abs()) as i64
}
