//! Floating-point formats, and the rounding modes that the host's arithmetic lacks.

/// The NaN that a GPU's float32 arithmetic returns.
const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// Which neighbour an inexact result becomes.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Rounds to a whole number.
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Self::NearestEven => x.round_ties_even(),
            Self::NearestAway => x.round(),
            Self::Zero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }

    /// Corrects a result that was rounded to nearest, given the sign of `exact - nearest`.
    pub fn correct(self, nearest: f64, residual: f64) -> f64 {
        match self {
            Self::Down if residual < 0.0 => nearest.next_down(),
            Self::Up if residual > 0.0 => nearest.next_up(),
            Self::Zero if residual < 0.0 && nearest > 0.0 => nearest.next_down(),
            Self::Zero if residual > 0.0 && nearest < 0.0 => nearest.next_up(),
            _ => nearest,
        }
    }
}

/// A binary floating-point format.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    F64,
    F32,
    Tf32,
    F16,
    Bf16,
    E4m3,
    E5m2,
    E2m1,
}

impl Format {
    /// The widths of the exponent and the fraction.
    fn fields(self) -> (u32, u32) {
        match self {
            Self::F64 => (11, 52),
            Self::F32 => (8, 23),
            Self::Tf32 => (8, 10),
            Self::F16 => (5, 10),
            Self::Bf16 => (8, 7),
            Self::E4m3 => (4, 3),
            Self::E5m2 => (5, 2),
            Self::E2m1 => (2, 1),
        }
    }

    /// The bits that a value occupies.
    pub fn bits(self) -> u32 {
        let (exponent, fraction) = self.fields();
        (1 + exponent + fraction).next_power_of_two()
    }

    /// The code of the largest finite value.
    fn largest(self) -> u64 {
        let (exponent, fraction) = self.fields();
        match self {
            Self::E4m3 => 0x7e,
            Self::E2m1 => 0x7,
            _ => (((1 << exponent) - 1) << fraction) - 1,
        }
    }

    /// The value of the code in the low bits of `code`.
    #[inline]
    pub fn decode(self, code: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(code),
            Self::F32 => f32::from_bits(code as u32).into(),
            Self::Tf32 => f32::from_bits(code as u32 & !0x1fff).into(),
            Self::F16 => widen_f16(code as u16).into(),
            Self::Bf16 => widen_bf16(code as u16).into(),
            Self::E5m2 => widen_f16((code << 8) as u16).into(),
            Self::E4m3 if code & 0x7f == 0x7f => f64::NAN,
            // The fields are moved to their places in a float16, whose exponent has a larger bias.
            Self::E4m3 => {
                f64::from(widen_f16(((code & 0x80) << 8 | (code & 0x7f) << 7) as u16)) * 256.0
            }
            Self::E2m1 => {
                f64::from(widen_f16(((code & 0x8) << 12 | (code & 0x7) << 9) as u16)) * 16384.0
            }
        }
    }

    /// The code of `x`. With `finite`, whatever is too large becomes the largest finite value.
    pub fn encode(self, x: f64, rounding: Rounding, finite: bool) -> u64 {
        if self == Self::F64 {
            return x.to_bits();
        }
        let (exponent_bits, fraction_bits) = self.fields();
        let width = exponent_bits + fraction_bits;
        let padding = self.bits() - 1 - width;
        if x.is_nan() {
            return ((1 << width) - 1) << padding;
        }
        let least = 2 - (1 << (exponent_bits - 1));
        let exponent = ((x.abs().to_bits() >> 52) as i32 - 1023).clamp(least, 200);
        let steps = rounding.to_integer(x * 2f64.powi(fraction_bits as i32 - exponent)).abs();
        let code = (((exponent - least) as u64) << fraction_bits).saturating_add(steps as u64);
        let away_from_infinity = if x < 0.0 { Rounding::Up } else { Rounding::Down };
        let stays_finite =
            finite || x.is_finite() && [Rounding::Zero, away_from_infinity].contains(&rounding);
        let magnitude = code.min(self.largest() + u64::from(!stays_finite));
        (u64::from(x.is_sign_negative()) << width | magnitude) << padding
    }
}

/// Replaces any NaN by the GPU's own, whose sign bit is clear where an x86's is set.
#[inline(always)]
pub fn canonical(x: f32) -> f32 {
    if x.is_nan() { NAN } else { x }
}

// The conversions below are the common cases of `Format`, written without branches so that a loop
// over a warp's lanes vectorises.

#[inline(always)]
pub fn widen_bf16(code: u16) -> f32 {
    f32::from_bits(u32::from(code) << 16)
}

#[inline(always)]
pub fn narrow_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    if x.is_nan() { 0x7fff } else { (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
}

#[inline(always)]
pub fn widen_f16(code: u16) -> f32 {
    let magnitude = u32::from(code & 0x7fff);
    let bits = match magnitude {
        ..0x400 => (magnitude as i32 as f32 * (1.0 / 16_777_216.0)).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + (112 << 23),
        _ => magnitude << 13 | 0x7f80_0000,
    };
    f32::from_bits(bits | u32::from(code & 0x8000) << 16)
}

#[inline(always)]
pub fn narrow_f16(x: f32) -> u16 {
    let bits = x.abs().to_bits();
    // Next to one half, float32's spacing is that of float16's subnormals.
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = bits.wrapping_sub(112 << 23).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
    let magnitude = if bits < 113 << 23 { subnormal } else { normal.min(0x7c00) };
    if x.is_nan() { 0x7fff } else { (magnitude | x.to_bits() >> 16 & 0x8000) as u16 }
}

/// The rounded sum, and exactly what the rounding lost.
#[inline(always)]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

/// `a * b + c` rounded to nearest, and a number with the sign of what the rounding lost.
#[inline(always)]
fn fma_with_residual(a: f32, b: f32, c: f32) -> (f32, f64) {
    let nearest = a.mul_add(b, c);
    let (sum, lost) = two_sum(f64::from(a) * f64::from(b), c.into());
    (nearest, (sum - f64::from(nearest)) + lost)
}

/// `a * b + c` rounded towards zero, and whether that lost anything.
#[inline(always)]
fn fma_truncated(a: f32, b: f32, c: f32) -> (u32, bool) {
    let (nearest, residual) = fma_with_residual(a, b, c);
    let too_large = if nearest.is_sign_negative() { residual > 0.0 } else { residual < 0.0 };
    (nearest.to_bits() - u32::from(too_large), residual.abs() > 0.0)
}

/// `a * b + c` rounded towards zero.
#[inline(always)]
pub fn fma_zero(a: f32, b: f32, c: f32) -> f32 {
    f32::from_bits(fma_truncated(a, b, c).0)
}

/// `a * b + c` rounded up.
#[inline(always)]
pub fn fma_up(a: f32, b: f32, c: f32) -> f32 {
    let (bits, inexact) = fma_truncated(a, b, c);
    f32::from_bits(bits + u32::from(inexact && bits >> 31 == 0))
}

/// `a * b + c` rounded to odd, which a narrower format can round again with no second error.
#[inline(always)]
pub fn fma_odd(a: f32, b: f32, c: f32) -> f32 {
    let (bits, inexact) = fma_truncated(a, b, c);
    f32::from_bits(bits | u32::from(inexact))
}
