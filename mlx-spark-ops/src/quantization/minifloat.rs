//! The 4- and 8-bit floating-point encodings of the OCP microscaling formats.

use crate::prelude::*;

const F32_MANTISSA_BITS: i32 = 23;
const F32_BIAS: i32 = 127;

/// A signed floating-point format with subnormals and no infinities.
#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    exponent_bits: i32,
    mantissa_bits: i32,
    /// The largest finite value. Codes above it mean NaN.
    pub max: f64,
}

pub(super) const E2M1: Minifloat = Minifloat { exponent_bits: 2, mantissa_bits: 1, max: 6.0 };
pub(super) const E4M3: Minifloat = Minifloat { exponent_bits: 4, mantissa_bits: 3, max: 448.0 };

impl Minifloat {
    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    fn sign_position(self) -> i32 {
        self.exponent_bits + self.mantissa_bits
    }

    /// The `uint8` codes nearest to `x`, with ties to even and saturation. NaN takes the top code.
    pub fn encode(self, x: &Array) -> Result<Array> {
        let x = x.astype(Dtype::F32)?;
        let magnitude = minimum(abs(&x)?, self.max)?;

        let dropped = F32_MANTISSA_BITS - self.mantissa_bits;
        let bits = view(&magnitude, Dtype::I32)?;
        let odd = bitwise_and(right_shift(&bits, dropped)?, 1)?;
        let rounded = right_shift(add(add(bits, odd)?, (1 << (dropped - 1)) - 1)?, dropped)?;
        let normal = subtract(rounded, (F32_BIAS - self.bias()) << self.mantissa_bits)?;

        let smallest_normal = 2f64.powi(1 - self.bias());
        let steps = multiply(&magnitude, 2f64.powi(self.mantissa_bits) / smallest_normal)?;
        let subnormal = round(&steps, 0)?.astype(Dtype::I32)?;

        let sign_bit = 1 << self.sign_position();
        let code = r#where(less(magnitude, smallest_normal)?, subnormal, normal)?;
        let code = r#where(less(view(&x, Dtype::I32)?, 0)?, add(&code, sign_bit)?, &code)?;
        r#where(isnan(&x)?, sign_bit - 1, code)?.astype(Dtype::U8)
    }

    /// The `float32` values of `codes`.
    pub fn decode(self, codes: &Array) -> Result<Array> {
        let values: Vec<f32> =
            (0..2 << self.sign_position()).map(|code| self.value(code)).collect();
        take(&vector(&values)?, codes, 0)
    }

    fn value(self, code: i32) -> f32 {
        let steps = 1 << self.mantissa_bits;
        let exponent = (code >> self.mantissa_bits) % (1 << self.exponent_bits);
        let significand = code % steps + if exponent == 0 { 0 } else { steps };
        let magnitude =
            f64::from(significand) * 2f64.powi(exponent.max(1) - self.bias() - self.mantissa_bits);
        match (magnitude > self.max, code >> self.sign_position()) {
            (true, _) => f32::NAN,
            (false, 0) => magnitude as f32,
            (false, _) => -magnitude as f32,
        }
    }
}

/// The E8M0 code of the smallest power of two that is at least `x`, a non-negative `float32`.
pub(super) fn encode_power_of_two(x: &Array) -> Result<Array> {
    let carried = add(view(x, Dtype::U32)?, (1 << F32_MANTISSA_BITS) - 1)?;
    let code = minimum(right_shift(carried, F32_MANTISSA_BITS)?, 254)?;
    r#where(isnan(x)?, 255, code)?.astype(Dtype::U8)
}

/// The `float32` values of E8M0 codes.
pub(super) fn decode_power_of_two(codes: &Array) -> Result<Array> {
    let finite = (0..255).map(|code| 2f64.powi(code - F32_BIAS) as f32);
    take(&vector(&finite.chain([f32::NAN]).collect::<Vec<_>>())?, codes, 0)
}

/// Rounds `x` to 8-bit floating point (E4M3) and returns the codes as `uint8`.
///
/// Ties go to even, and magnitudes beyond 448 saturate.
pub fn to_fp8(x: &Array) -> Result<Array> {
    check::floating("to_fp8", x.dtype())?;
    E4M3.encode(x)
}

/// Reads `uint8` codes as 8-bit floating point (E4M3) and converts them to `dtype`.
pub fn from_fp8(x: &Array, dtype: Dtype) -> Result<Array> {
    const OP: &str = "from_fp8";
    ensure!(x.dtype() == Dtype::U8, OP, "expected uint8 codes, but got {}", x.dtype());
    E4M3.decode(x)?.astype(check::floating(OP, dtype)?)
}
