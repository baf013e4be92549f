//! Single numbers on the host.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex32;

use crate::Dtype;

/// A number with no dtype of its own. Beside an array it takes that array's dtype where it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer, wide enough for every integer dtype.
    Int(i128),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(Complex32),
}

impl Scalar {
    /// The dtype that this number has when it stands alone.
    pub fn default_dtype(self) -> Dtype {
        match self {
            Self::Bool(_) => Dtype::Bool,
            Self::Int(value) if i32::try_from(value).is_ok() => Dtype::I32,
            Self::Int(value) if value > i64::MAX.into() => Dtype::U64,
            Self::Int(_) => Dtype::I64,
            Self::Float(_) => Dtype::F32,
            Self::Complex(_) => Dtype::C64,
        }
    }

    /// The dtype that this number has beside an array of `dtype`.
    pub fn dtype_beside(self, dtype: Dtype) -> Dtype {
        match self {
            Self::Int(_) if dtype == Dtype::Bool => self.default_dtype(),
            Self::Bool(_) | Self::Int(_) => dtype,
            Self::Float(_) => dtype.to_inexact(),
            Self::Complex(_) => Dtype::C64,
        }
    }

    /// The real part.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
            Self::Complex(value) => value.re.into(),
        }
    }

    /// The bytes of this number as an element of `dtype`, little-endian and zero-extended.
    /// It converts as [`ScalarOp::Cast`](crate::ScalarOp::Cast) does.
    pub fn to_bits(self, dtype: Dtype) -> u64 {
        if let Some((low, high)) = dtype.integer_range() {
            let value = match self {
                Self::Int(value) => value,
                _ => (self.to_f64() as i128).clamp(low, high),
            };
            return value as u64 & (u64::MAX >> (64 - 8 * dtype.size()));
        }
        let real = self.to_f64();
        let imaginary = if let Self::Complex(value) = self { value.im } else { 0.0 };
        match dtype {
            Dtype::Bool => u64::from(real != 0.0 || imaginary != 0.0),
            Dtype::F16 => f16::from_f32(real as f32).to_bits().into(),
            Dtype::BF16 => bf16::from_f32(real as f32).to_bits().into(),
            Dtype::F64 => real.to_bits(),
            Dtype::C64 => u64::from((real as f32).to_bits()) | u64::from(imaginary.to_bits()) << 32,
            _ => (real as f32).to_bits().into(),
        }
    }

    /// The inverse of [`Scalar::to_bits`].
    pub fn from_bits(bits: u64, dtype: Dtype) -> Self {
        let spare = 64 - 8 * dtype.size();
        let single = |bits: u64| f32::from_bits(bits as u32);
        match dtype {
            Dtype::Bool => Self::Bool(bits != 0),
            Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Self::Int(bits.into()),
            Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => {
                Self::Int((((bits << spare) as i64) >> spare).into())
            }
            Dtype::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            Dtype::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            Dtype::F32 => Self::Float(single(bits).into()),
            Dtype::F64 => Self::Float(f64::from_bits(bits)),
            Dtype::C64 => Self::Complex(Complex32::new(single(bits), single(bits >> 32))),
        }
    }

    /// The element of `dtype` that starts `bytes`.
    pub fn from_bytes(bytes: &[u8], dtype: Dtype) -> Self {
        let mut word = [0; 8];
        word[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        Self::from_bits(u64::from_le_bytes(word), dtype)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Complex(value) => value.fmt(f),
        }
    }
}

macro_rules! scalar_from {
    ($variant:ident, $convert:expr, $($source:ty),+) => {$(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Self {
                let convert: fn($source) -> _ = $convert;
                Self::$variant(convert(value))
            }
        }
    )+};
}

scalar_from!(Bool, Into::into, bool);
scalar_from!(Int, |value| value as i128, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
scalar_from!(Float, Into::into, f16, bf16, f32, f64);
scalar_from!(Complex, Into::into, Complex32);
