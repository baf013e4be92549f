//! The vectors that every product is written in.
//!
//! Widths are fixed, not native: sixteen floats are one register with AVX-512, two with AVX2 and
//! four with NEON. Every processor therefore runs the same logic on the same layouts.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8, f32x16, u16x16};
use half::{bf16, f16};

/// The floats in a [`Lanes`].
pub const LANES: usize = 16;

/// One cache line of floats.
pub type Lanes = [f32; LANES];

/// Evaluates `$body` with `$simd` bound to the best instructions, up to 256 bits wide or, after
/// `wide`, up to 512. What the body calls must be `#[inline(always)]`.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    (wide $simd:ident => $body:expr) => {
        match $crate::products::vector::level(crate::simd::Level::Avx512, |l| l.as_avx512()) {
            Some($simd) => $simd.vectorize(#[inline(always)] || $body),
            None => with_simd!($simd => $body),
        }
    };
    ($simd:ident => $body:expr) => {
        match $crate::products::vector::level(crate::simd::Level::Avx2, |l| l.as_avx2()) {
            Some($simd) => $simd.vectorize(#[inline(always)] || $body),
            None => {
                let $simd = fearless_simd::Level::baseline().as_sse2().expect("part of x86-64");
                $body
            }
        }
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! with_simd {
    (wide $simd:ident => $body:expr) => {
        with_simd!($simd => $body)
    };
    ($simd:ident => $body:expr) => {{
        let $simd = fearless_simd::Level::baseline().as_neon().expect("part of aarch64");
        $body
    }};
}

/// Evaluates `$body` with `$T` as the [`Float`] of `$dtype`.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            mlx_spark_array::Dtype::F32 => {
                type $T = f32;
                $body
            }
            mlx_spark_array::Dtype::BF16 => {
                type $T = half::bf16;
                $body
            }
            mlx_spark_array::Dtype::F16 => {
                type $T = half::f16;
                $body
            }
            other => unreachable!("{other} is not computed in float32"),
        }
    };
}

pub(super) use {with_float, with_simd};

/// The proof that `wanted` may be used, if the processor has it and the user allows it.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn level<S>(
    wanted: crate::simd::Level,
    proof: impl FnOnce(fearless_simd::Level) -> Option<S>,
) -> Option<S> {
    if crate::simd::level() >= wanted { proof(fearless_simd::Level::new()) } else { None }
}

/// An element type whose products are computed in float32.
pub trait Float: bytemuck::Pod + Send + Sync {
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> f32x16<S>;
    fn store<S: Simd>(simd: S, values: f32x16<S>, out: &mut [Self; LANES]);

    /// Widens `values` into `out`, which is as long.
    #[inline(always)]
    fn widen_all<S: Simd>(simd: S, values: &[Self], out: &mut [f32]) {
        let ((whole, rest), (out_whole, out_rest)) = (values.as_chunks(), out.as_chunks_mut());
        for (values, out) in whole.iter().zip(out_whole) {
            Self::load(simd, values).store_array(out);
        }
        in_short_runs(
            rest,
            out_rest,
            #[inline(always)]
            |value| value.widen(),
        );
    }
}

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &Lanes) -> f32x16<S> {
        f32x16::load_array_ref(simd, values)
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, values: f32x16<S>, out: &mut Lanes) {
        values.store_array(out);
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> f32x16<S> {
        let (low, high) = u16x16::load_array_ref(simd, bytemuck::cast_ref(values)).widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, values: f32x16<S>, out: &mut [Self; LANES]) {
        let bits = values.to_bits();
        let nearest_even = bits + 0x7FFF + ((bits >> 16) & 1);
        let (low, high) = (values.is_nan().select(bits | 0x40_0000, nearest_even) >> 16).split();
        low.relaxed_narrow(high).store_array(bytemuck::cast_mut(out));
    }
}

impl Float for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx2().is_some() {
            use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
            let [low, high]: [__m128i; 2] = bytemuck::cast(*values);
            // SAFETY: the AVX2 level includes F16C.
            let wide = unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] };
            return f32x16::load_array(simd, bytemuck::cast(wide));
        }
        let (low, high) = u16x16::load_array_ref(simd, bytemuck::cast_ref(values)).widen();
        let bits = low.combine(high);
        // Scaling moves the exponent to float32's bias, and normalises a subnormal on the way.
        let magnitude = (bits & 0x7FFF) << 13;
        let finite = (f32x16::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
        let magnitude = magnitude.simd_lt(0x7C00 << 13).select(finite, magnitude | 0x7F80_0000);
        f32x16::from_bits(magnitude | ((bits & 0x8000) << 16))
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, values: f32x16<S>, out: &mut [Self; LANES]) {
        half::slice::HalfFloatSliceExt::convert_from_f32_slice(&mut out[..], values.as_slice());
    }
}

/// Copies at most sixteen values.
#[inline(always)]
pub fn copy_short(values: &[f32], out: &mut [f32]) {
    in_short_runs(
        values,
        out,
        #[inline(always)]
        |value| value,
    );
}

/// Converts at most sixteen values as two runs of a fixed length, which may overlap. A loop would
/// take several times as long.
#[inline(always)]
fn in_short_runs<T: Copy>(values: &[T], out: &mut [f32], convert: impl Fn(T) -> f32 + Copy) {
    #[inline(always)]
    fn ends<T: Copy, const LEN: usize>(values: &[T], out: &mut [f32], convert: impl Fn(T) -> f32) {
        for start in [0, values.len() - LEN] {
            let run: [T; LEN] = *values[start..].first_chunk().expect("a run fits");
            for (out, value) in out[start..][..LEN].iter_mut().zip(run) {
                *out = convert(value);
            }
        }
    }
    match values.len() {
        0 => {}
        1 => out[0] = convert(values[0]),
        2..4 => ends::<T, 2>(values, out, convert),
        4..8 => ends::<T, 4>(values, out, convert),
        _ => ends::<T, 8>(values, out, convert),
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Asks for the cache lines of `len` bytes from `start`.
#[inline(always)]
pub fn prefetch_all(start: *const u8, len: usize) {
    for offset in (0..len).step_by(size_of::<Lanes>()) {
        prefetch(start.wrapping_add(offset));
    }
}

/// `exp(x)` for `x <= 0`. It gives zero where [`crate::math::exp`] gives a subnormal, which would
/// slow the products that follow a softmax.
#[inline(always)]
pub fn exp_of_negative<S: Simd>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let power = shifted - ROUND;
    let rest = power.mul_add(-LN_2[1], power.mul_add(-LN_2[0], x));
    let mut series = f32x16::splat(simd, 1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(rest, 1.0 / factorial);
    }
    let result = series * f32x16::from_bits(shifted.to_bits() << 23);
    x.simd_lt(-87.0).select(f32x16::splat(simd, 0.0), result)
}

/// The sum of each of four vectors.
#[inline(always)]
pub fn sum_each<S: Simd>(vectors: [f32x8<S>; 4]) -> f32x4<S> {
    let mut halves = [vectors[0].split().0; 4];
    for (half, vector) in halves.iter_mut().zip(vectors) {
        let (low, high) = vector.split();
        *half = low + high;
    }
    let [a, b, c, d] = transpose_four(halves);
    (a + b) + (c + d)
}

#[inline(always)]
fn transpose_four<S: Simd>([a, b, c, d]: [f32x4<S>; 4]) -> [f32x4<S>; 4] {
    let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
    let ((first, second), (third, fourth)) =
        (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
    [first, second, third, fourth]
}

/// Sets `out[col * out_stride + row]` to `values[row * stride + col]`, keeping every bit.
pub fn transpose(
    values: &[f32],
    stride: usize,
    [rows, cols]: [usize; 2],
    out: &mut [f32],
    out_stride: usize,
) {
    assert!(rows == 0 || (rows - 1) * stride + cols <= values.len());
    // SAFETY: the matrix lies inside the slice.
    unsafe { transpose_from(values.as_ptr(), stride as isize, [rows, cols], out, out_stride) };
}

/// [`transpose`] for rows that no slice holds.
///
/// # Safety
/// Each row must be readable.
pub unsafe fn transpose_from(
    values: *const f32,
    stride: isize,
    [rows, cols]: [usize; 2],
    out: &mut [f32],
    out_stride: usize,
) {
    if rows == 0 || cols == 0 {
        return;
    }
    assert!((cols - 1) * out_stride + rows <= out.len());
    let source =
        |row: usize, col: usize| values.wrapping_offset(row as isize * stride + col as isize);
    let (whole_rows, whole_cols) = (rows & !3, cols & !3);
    with_simd!(simd => for col in (0..whole_cols).step_by(4) {
        for row in (0..whole_rows).step_by(4) {
            let mut square = [f32x4::splat(simd, 0.0); 4];
            for (i, line) in square.iter_mut().enumerate() {
                // SAFETY: the square lies inside the matrix.
                *line = f32x4::load_array_ref(simd, unsafe { &*source(row + i, col).cast() });
            }
            for (i, line) in transpose_four(square).into_iter().enumerate() {
                let at = (col + i) * out_stride + row;
                // SAFETY: the extent of `out` was checked above.
                line.store_slice(unsafe { out.get_unchecked_mut(at..at + 4) });
            }
        }
    });
    let first_ragged_row = if whole_cols == cols { whole_rows } else { 0 };
    for row in first_ragged_row..rows {
        for col in if row < whole_rows { whole_cols } else { 0 }..cols {
            // SAFETY: the element is inside the matrix.
            out[col * out_stride + row] = unsafe { *source(row, col) };
        }
    }
}
