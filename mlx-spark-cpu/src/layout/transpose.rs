//! Transposition of small squares in 16-byte registers, which both architectures always have.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{uint8x16_t as Vector, *};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m128i as Vector, *};

/// The elements on a side of a square.
pub(super) const fn side<T>() -> usize {
    size_of::<Vector>() / size_of::<T>()
}

/// Transposes one square. The strides are between its rows.
///
/// # Safety
/// Both squares are valid, and nothing else uses the target.
#[inline(always)]
pub(super) unsafe fn square<T>(from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize) {
    let side = side::<T>();
    // SAFETY: each access is one row of a square, and zero is a valid vector.
    unsafe {
        let mut rows: [Vector; 16] = std::mem::zeroed();
        for (i, row) in rows[..side].iter_mut().enumerate() {
            *row = from.offset(i as isize * from_stride).cast::<Vector>().read_unaligned();
        }
        // A perfect shuffle rotates the bits of an element's position by one; half a turn swaps
        // its row and column.
        for _ in 0..side.ilog2() {
            let old = rows;
            for i in 0..side / 2 {
                (rows[2 * i], rows[2 * i + 1]) = interleave::<T>(old[i], old[i + side / 2]);
            }
        }
        for (i, row) in rows[..side].iter().enumerate() {
            to.offset(i as isize * to_stride).cast::<Vector>().write_unaligned(*row);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<T>(a: Vector, b: Vector) -> (Vector, Vector) {
    // SAFETY: every x86-64 processor has SSE2.
    unsafe {
        match size_of::<T>() {
            1 => (_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)),
            2 => (_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)),
            4 => (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)),
            _ => (_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)),
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn interleave<T>(a: Vector, b: Vector) -> (Vector, Vector) {
    macro_rules! zip {
        ($view:ident, $low:ident, $high:ident, $bytes:ident) => {
            ($bytes($low($view(a), $view(b))), $bytes($high($view(a), $view(b))))
        };
    }
    // SAFETY: every aarch64 processor has NEON.
    unsafe {
        match size_of::<T>() {
            1 => (vzip1q_u8(a, b), vzip2q_u8(a, b)),
            2 => zip!(vreinterpretq_u16_u8, vzip1q_u16, vzip2q_u16, vreinterpretq_u8_u16),
            4 => zip!(vreinterpretq_u32_u8, vzip1q_u32, vzip2q_u32, vreinterpretq_u8_u32),
            _ => zip!(vreinterpretq_u64_u8, vzip1q_u64, vzip2q_u64, vreinterpretq_u8_u64),
        }
    }
}
