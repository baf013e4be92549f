//! The eight types in which kernels compute. The other six dtypes are widened to them.

use mlx_spark_array::{Complex32, Dtype};

/// The dtype in which elements of `dtype` are computed.
#[inline]
pub(crate) fn compute_dtype(dtype: Dtype) -> Dtype {
    match dtype {
        Dtype::I8 | Dtype::I16 => Dtype::I32,
        Dtype::U8 | Dtype::U16 => Dtype::U32,
        _ => dtype.accumulator(),
    }
}

/// Evaluates `$body` with `$T` naming the [`Number`] in which `$dtype` is computed.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_number!(@arms $dtype, $T, $body, [
            (Bool) u8, (I8 | I16 | I32) i32, (U8 | U16 | U32) u32, (I64) i64, (U64) u64,
            (F16 | BF16 | F32) f32, (F64) f64, (C64) mlx_spark_array::Complex32
        ])
    };
    (@arms $dtype:expr, $T:ident, $body:expr, [$(($($variant:ident)|+) $type:ty),+]) => {
        match $dtype {
            $($(mlx_spark_array::Dtype::$variant)|+ => {
                type $T = $type;
                $body
            })+
        }
    };
}
pub(crate) use with_number;

/// Arithmetic as the primitives define it. `u8` stands for `bool`, so that no byte is invalid.
pub(crate) trait Number: bytemuck::Pod + PartialEq + Send + Sync {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn less(self, other: Self) -> bool;

    /// An integer in the same order, with NaN highest and both zeros equal. It is below 2^32 if
    /// the type has at most 32 bits.
    fn sort_key(self) -> u64;

    #[inline(always)]
    fn is_nan(self) -> bool {
        false
    }

    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if other.less(self) | self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if self.less(other) | self.is_nan() { self } else { other }
    }
}

macro_rules! integers {
    ($($type:ty: $plus:path, $times:path;)+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn less(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn sort_key(self) -> u64 {
                (self as u64).wrapping_sub(Self::MIN as u64)
            }
        }
    )+};
}

integers! {
    u8: Ord::max, Ord::min;
    i32: i32::wrapping_add, i32::wrapping_mul;
    u32: u32::wrapping_add, u32::wrapping_mul;
    i64: i64::wrapping_add, i64::wrapping_mul;
    u64: u64::wrapping_add, u64::wrapping_mul;
}

macro_rules! floats {
    ($($type:ty: $bits:ty;)+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn less(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn sort_key(self) -> u64 {
                // Negating the magnitude, unlike inverting it, keeps a widened value's low bits
                // zero, which saves a radix sort those passes.
                let (middle, magnitude) = (1 << (<$bits>::BITS - 1), self.abs().to_bits());
                let key = if self < 0.0 { middle - magnitude } else { middle + magnitude };
                u64::from(if self.is_nan() { <$bits>::MAX } else { key })
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            // Setting every bit gives NaN. A second choice instead would become a masked store
            // where the result replaces `self`, and those are slow on AMD processors.
            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                let plain = if self > other { self } else { other };
                Self::from_bits(plain.to_bits() | <$bits>::from(self.is_nan()).wrapping_neg())
            }

            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                let plain = if self < other { self } else { other };
                Self::from_bits(plain.to_bits() | <$bits>::from(self.is_nan()).wrapping_neg())
            }
        }
    )+};
}

floats! {
    f32: u32;
    f64: u64;
}

impl Number for Complex32 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self * other
    }

    #[inline(always)]
    fn less(self, other: Self) -> bool {
        let ordered = !self.is_nan() & !other.is_nan();
        ordered & ((self.re < other.re) | ((self.re == other.re) & (self.im < other.im)))
    }

    #[inline(always)]
    fn sort_key(self) -> u64 {
        if self.is_nan() { u64::MAX } else { self.re.sort_key() << 32 | self.im.sort_key() }
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.re.is_nan() | self.im.is_nan()
    }
}

/// Combines `term` of each element, starting each vector lane from `seed`. The order is fixed by
/// the length alone, so every processor gives the same bits.
#[inline(always)]
pub(crate) fn fold<S: Copy, T: Copy>(
    values: &[S],
    seed: T,
    term: impl Fn(S) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    // Four vectors of eight hide the latency of `combine`.
    let (blocks, rest) = values.as_chunks::<32>();
    let (vectors, rest) = rest.as_chunks::<8>();
    let mut lanes = [seed; 8];
    if !blocks.is_empty() {
        let mut wide = [seed; 32];
        for block in blocks {
            for i in 0..32 {
                wide[i] = combine(wide[i], term(block[i]));
            }
        }
        for i in 0..8 {
            lanes[i] = combine(combine(wide[i], wide[i + 8]), combine(wide[i + 16], wide[i + 24]));
        }
    }
    for vector in vectors {
        for i in 0..8 {
            lanes[i] = combine(lanes[i], term(vector[i]));
        }
    }
    // Left visible, the steps below lead the compiler to narrow the vectors above to match them.
    let mut lanes = std::hint::black_box(lanes);
    for width in [4, 2, 1] {
        for i in 0..width {
            lanes[i] = combine(lanes[i], lanes[i + width]);
        }
    }
    let mut total = lanes[0];
    for &value in rest {
        total = combine(total, term(value));
    }
    total
}
