//! Conversions between dtypes, as short chains of loops through the compute types.

use half::f16;
use half::slice::HalfFloatSliceExt;
use mlx_spark_array::{Complex32, Dtype};
use smallvec::SmallVec;

use super::{Loop, each, plain};
use crate::layout::{Block, with_width};
use crate::memory::Stack;
use crate::simd::vectorized;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Level, level};

/// The `f32` bits of the nearest `bfloat16`, with anything in the low half.
#[inline(always)]
fn bf16_bits(x: f32) -> u32 {
    let bits = x.to_bits();
    if x.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) }
}

/// Rounds `f32` to the values of `bfloat16`, in one pass instead of two casts.
pub(super) fn round_to_bf16() -> Loop {
    each!(vectorized, |x: f32| bf16_bits(x) & 0xffff_0000)
}

pub(super) fn copy(dtype: Dtype) -> Loop {
    with_width!(dtype.size(), T => each!(plain, |x: [u8; size_of::<T>()]| x))
}

/// The first loop on the way from `from` to a different dtype `to`, and the dtype that it gives.
pub(super) fn step(from: Dtype, to: Dtype) -> (Loop, Dtype) {
    use Dtype::*;
    /// A cast to whichever of the listed dtypes is `to`.
    macro_rules! cast {
        ($dispatch:path, $source:ty => $($dtype:pat => $target:ty),+) => {
            match to { $($dtype => (each!($dispatch, |x: $source| x as $target), to)),+ }
        };
    }
    let word = if to == U32 { U32 } else { I32 };
    match (from, to) {
        (Bool, U8 | I8) => (each!(plain, |x: u8| x != 0), to),
        (Bool, F32 | F16 | BF16) => {
            (each!(vectorized, |x: u8| if x == 0 { 0f32 } else { 1.0 }), F32)
        }
        (Bool, _) => (each!(vectorized, |x: u8| i32::from(x != 0)), word),
        (U8, _) => (each!(vectorized, |x: u8| i32::from(x)), word),
        (I8, _) => (each!(vectorized, |x: i8| i32::from(x)), word),
        (U16, _) => (each!(plain, |x: u16| i32::from(x)), word),
        (I16, _) => (each!(plain, |x: i16| i32::from(x)), word),
        (F16, _) => (widen_f16, F32),
        (BF16, _) => (each!(vectorized, |x: u16| u32::from(x) << 16), F32),
        (C64, Bool) => (each!(plain, |z: Complex32| (z.re != 0.0) | (z.im != 0.0)), to),
        (C64, _) => (each!(plain, |z: Complex32| z.re), F32),

        (F32, F16) => (narrow_f16, to),
        (F32, BF16) => (each!(vectorized, |x: f32| (bf16_bits(x) >> 16) as u16), to),
        (F32, C64) => (each!(plain, |x: f32| Complex32::new(x, 0.0)), to),
        (_, F16 | BF16 | C64) => step(from, F32),

        (F32, Bool) => (each!(vectorized, |x: f32| x != 0.0), to),
        (F32, I32) => (each!(vectorized, |x: f32| saturate_to_i32(x)), to),
        (F32, _) => cast!(plain, f32 => U8 => u8, I8 => i8, U16 => u16, I16 => i16, U32 => u32,
            U64 => u64, I64 => i64, _ => f64),
        (F64, Bool) => (each!(plain, |x: f64| x != 0.0), to),
        (F64, _) => cast!(plain, f64 => U8 => u8, I8 => i8, U16 => u16, I16 => i16, U32 => u32,
            I32 => i32, U64 => u64, I64 => i64, _ => f32),

        (I32 | U32, Bool) => (each!(vectorized, |x: u32| x != 0), to),
        (I32 | U32, U8 | I8) => (each!(vectorized, |x: u32| x as u8), to),
        (I32 | U32, U16 | I16) => (each!(plain, |x: u32| x as u16), to),
        (I32, U32) | (U32, I32) | (I64, U64) | (U64, I64) => (copy(to), to),
        (I32, _) => cast!(vectorized, i32 => F32 => f32, F64 => f64, _ => i64),
        (U32, _) => cast!(vectorized, u32 => F32 => f32, F64 => f64, _ => u64),

        (I64 | U64, Bool) => (each!(plain, |x: u64| x != 0), to),
        (I64, F32 | F64) => cast!(plain, i64 => F32 => f32, _ => f64),
        (U64, F32 | F64) => cast!(plain, u64 => F32 => f32, _ => f64),
        (I64 | U64, _) => (each!(plain, |x: u64| x as u32), word),
    }
}

/// `x as i32`, in a form that vectorises.
#[inline(always)]
fn saturate_to_i32(x: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let inside = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: `inside` is finite and in range.
    let truncated = unsafe { inside.to_int_unchecked() };
    if x >= LIMIT {
        i32::MAX
    } else if x <= -LIMIT {
        i32::MIN
    } else {
        truncated
    }
}

/// The slices of a [`Loop`] with one argument.
///
/// # Safety
/// As for a loop, with an argument and a result that do not overlap.
unsafe fn slices<'a, A, R>(
    output: *mut u8,
    argument: *const u8,
    len: usize,
) -> (&'a [A], &'a mut [R]) {
    // SAFETY: the caller's promise.
    unsafe {
        (
            std::slice::from_raw_parts(argument.cast(), len),
            std::slice::from_raw_parts_mut(output.cast(), len),
        )
    }
}

unsafe fn widen_f16(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
    // SAFETY: the promise of a loop's caller; elements of different widths never share memory.
    let (from, to) = unsafe { slices::<f16, f32>(output, arguments[0], len) };
    #[cfg(target_arch = "x86_64")]
    if level() >= Level::Avx2 {
        // SAFETY: that level has F16C.
        return unsafe { f16c::widen(from, to) };
    }
    from.convert_to_f32_slice(to);
}

unsafe fn narrow_f16(output: *mut u8, arguments: &[*const u8; 3], len: usize) {
    // SAFETY: as for `widen_f16`.
    let (from, to) = unsafe { slices::<f32, f16>(output, arguments[0], len) };
    #[cfg(target_arch = "x86_64")]
    if level() >= Level::Avx2 {
        // SAFETY: that level has F16C.
        return unsafe { f16c::narrow(from, to) };
    }
    to.convert_from_f32_slice(from);
}

/// `half` has these instructions too, but makes a call for each vector.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;
    use half::f16;
    use half::slice::HalfFloatSliceExt;

    #[target_feature(enable = "avx,f16c")]
    pub(super) fn widen(from: &[f16], to: &mut [f32]) {
        let ((from, rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (wide, narrow) in to.iter_mut().zip(from) {
            *wide = cast(_mm256_cvtph_ps(cast(*narrow)));
        }
        rest.convert_to_f32_slice(to_rest);
    }

    #[target_feature(enable = "avx,f16c")]
    pub(super) fn narrow(from: &[f32], to: &mut [f16]) {
        let ((from, rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (narrow, wide) in to.iter_mut().zip(from) {
            *narrow = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*wide)));
        }
        to_rest.convert_from_f32_slice(rest);
    }
}

/// A cast of dense elements.
pub(crate) struct Conversion {
    loops: SmallVec<[Loop; 4]>,
    widths: (usize, usize),
}

impl Conversion {
    /// The elements converted at a time when a cast takes several loops.
    const CHUNK: usize = 512;

    pub(crate) fn new(from: Dtype, to: Dtype) -> Self {
        Self { loops: SmallVec::new(), widths: (from.size(), from.size()) }.then(from, to)
    }

    /// This conversion, which gives `from`, followed by a cast to `to`.
    pub(crate) fn then(mut self, mut from: Dtype, to: Dtype) -> Self {
        while from != to {
            let run;
            (run, from) = step(from, to);
            self.loops.push(run);
        }
        self.widths.1 = to.size();
        self
    }

    /// The bytes in a converted element.
    pub(crate) fn width(&self) -> usize {
        self.widths.1
    }

    pub(crate) fn is_identity(&self) -> bool {
        self.loops.is_empty()
    }

    /// # Safety
    /// `from` holds `len` elements, and `to` has separate room for as many.
    pub(crate) unsafe fn apply(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise; each stage has room for a chunk of the widest elements.
        unsafe {
            let Some((last, earlier)) = self.loops.split_last() else {
                return std::ptr::copy_nonoverlapping(from, to, len * self.widths.0);
            };
            if earlier.is_empty() {
                return last(to, &[from; 3], len);
            }
            let mut stages = [Stack::<{ 8 * Self::CHUNK }>::new(), Stack::new()];
            for start in (0..len).step_by(Self::CHUNK) {
                let count = Self::CHUNK.min(len - start);
                let mut current = from.add(start * self.widths.0);
                for (index, run) in earlier.iter().enumerate() {
                    let stage = stages[index % 2].address();
                    run(stage, &[current; 3], count);
                    current = stage;
                }
                last(to.add(start * self.widths.1), &[current; 3], count);
            }
        }
    }
}

/// Presents short strided runs as dense, converted ones, copying only when it must.
pub(crate) struct Reader<'a> {
    conversion: &'a Conversion,
    packed: Stack<{ 8 * Reader::CAPACITY }>,
    converted: Stack<{ 8 * Reader::CAPACITY }>,
}

impl Reader<'_> {
    /// The longest run.
    pub(crate) const CAPACITY: usize = 2048;

    #[inline(always)]
    pub(crate) fn new(conversion: &Conversion) -> Reader<'_> {
        Reader { conversion, packed: Stack::new(), converted: Stack::new() }
    }

    /// The first `len` elements of `line`. They last until the next call.
    ///
    /// # Safety
    /// They are valid elements of the conversion's source dtype, at most [`Self::CAPACITY`].
    #[inline]
    pub(crate) unsafe fn read(&mut self, line: Block, len: usize) -> *mut u8 {
        let (width, mut run) = (self.conversion.widths.0, line.start);
        // SAFETY: the caller's promise; both stages have room for the longest run.
        unsafe {
            if line.column_stride != width as isize && len > 1 {
                run = self.packed.address();
                line.copy_to(Block::dense(run, width, len), width, 1, len);
            }
            if self.conversion.is_identity() {
                return run;
            }
            self.conversion.apply(run, self.converted.address(), len);
        }
        self.converted.address()
    }
}
