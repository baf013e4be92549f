//! Element types and their promotion.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use num_complex::Complex32;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, error};

/// A Rust type that is stored as an array element.
///
/// # Safety
/// The type has the size of [`Element::DTYPE`] and no padding. Every bit pattern is a valid value,
/// unless the dtype is [`Dtype::Bool`].
pub unsafe trait Element: Copy + Default + Send + Sync + 'static {
    /// The dtype of an array of this type.
    const DTYPE: Dtype;
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $element:ty),+ $(,)?) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Dtype {
            $(#[doc = concat!("`", $name, "`, held as `", stringify!($element), "`.")] $variant),+
        }

        impl Dtype {
            /// Every dtype, in the order of declaration.
            pub const ALL: [Dtype; 14] = [$(Dtype::$variant),+];

            /// The name that users write, such as `bfloat16`.
            pub const fn name(self) -> &'static str {
                match self { $(Dtype::$variant => $name),+ }
            }

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Dtype::$variant => size_of::<$element>()),+ }
            }
        }

        $(
            // SAFETY: `size` comes from this same type, and each is `bool` or plain numbers.
            unsafe impl Element for $element {
                const DTYPE: Dtype = Dtype::$variant;
            }
        )+
    };
}

dtypes! {
    Bool "bool" bool,
    U8 "uint8" u8,
    U16 "uint16" u16,
    U32 "uint32" u32,
    U64 "uint64" u64,
    I8 "int8" i8,
    I16 "int16" i16,
    I32 "int32" i32,
    I64 "int64" i64,
    F16 "float16" f16,
    BF16 "bfloat16" bf16,
    F32 "float32" f32,
    F64 "float64" f64,
    C64 "complex64" Complex32,
}

impl Dtype {
    /// Whether this is an unsigned integer. `bool` is not.
    #[inline]
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is a signed integer.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a signed or unsigned integer.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a real floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is `complex64`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64)
    }

    /// Whether this is floating-point or complex: the dtypes that have derivatives.
    #[inline]
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// This dtype if it is inexact, or else `float32`.
    pub const fn to_inexact(self) -> Self {
        if self.is_inexact() { self } else { Self::F32 }
    }

    /// The dtype of the real part.
    pub const fn to_real(self) -> Self {
        if self.is_complex() { Self::F32 } else { self }
    }

    /// The dtype in which values are computed and summed: `float32` for the 16-bit floats.
    pub const fn accumulator(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// The smallest and largest value of an integer dtype.
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        if self.is_unsigned() {
            Some((0, (1 << bits) - 1))
        } else if self.is_signed() {
            Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1))
        } else {
            None
        }
    }

    /// The dtype in which two arrays are combined. As in MLX, an integer never widens a float.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::C64, _) | (_, Self::C64) => Self::C64,
            (Self::Bool, dtype) | (dtype, Self::Bool) => dtype,
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            (a, b) if a.is_float() != b.is_float() => {
                if a.is_float() {
                    a
                } else {
                    b
                }
            }
            (a, b) if a.is_signed() == b.is_signed() => {
                if a.size() > b.size() {
                    a
                } else {
                    b
                }
            }
            (a, b) => {
                let (signed, unsigned) = if a.is_signed() { (a, b) } else { (b, a) };
                match signed.size().max(2 * unsigned.size()) {
                    2 => Self::I16,
                    4 => Self::I32,
                    8 => Self::I64,
                    _ => Self::F32,
                }
            }
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let known = Self::ALL.map(Self::name).join(", ");
                error!(Value, "dtype", "unknown dtype {name:?}; the dtypes are {known}")
            },
        )
    }
}
