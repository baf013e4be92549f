//! Reading a quantized matrix.

use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x16, u8x16, u8x32, u16x16};
use mlx_spark_array::{Dtype, QuantFormat, QuantMode, Tensor};

use crate::products::matrix::Blocks;
use crate::products::scratch::Scratch;
use crate::products::vector::{Float, LANES, Lanes, prefetch, prefetch_all, with_float, with_simd};

/// The bytes that may be loaded from any place in a row.
const PADDING: usize = 64;

/// Twice each E2M1 value, which makes it a whole number. The scales are halved to match.
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// What each byte stands for.
type Table = [f32; 256];

static E4M3: LazyLock<Table> = LazyLock::new(|| table(e4m3));
static HALF_E4M3: LazyLock<Table> = LazyLock::new(|| table(|code| e4m3(code) / 2.0));
static E8M0: LazyLock<Table> = LazyLock::new(|| table(e8m0));
static HALF_E8M0: LazyLock<Table> = LazyLock::new(|| table(|code| e8m0(code) / 2.0));

fn table(value: fn(u8) -> f32) -> Table {
    std::array::from_fn(|code| value(code as u8))
}

fn e4m3(code: u8) -> f32 {
    let magnitude = match code & 0x7F {
        0x7F => f32::NAN,
        bits => f32::from_bits(u32::from(bits) << 20) * 2f32.powi(120),
    };
    if code < 0x80 { magnitude } else { -magnitude }
}

fn e8m0(code: u8) -> f32 {
    if code == 0 { f32::MIN_POSITIVE / 2.0 } else { f32::from_bits(u32::from(code) << 23) }
}

#[inline(always)]
fn look_up<S: Simd>(simd: S, table: &Table, codes: &[u8; LANES]) -> f32x16<S> {
    let mut values = [0.0; LANES];
    for lane in 0..LANES {
        values[lane] = table[usize::from(codes[lane])];
    }
    f32x16::load_array(simd, values)
}

/// The rows of one stored part, from which whole vectors can be loaded right up to the end.
struct Part<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    /// A padded copy of the rows from `tail_start` on, which are too near the end.
    tail: Scratch<u8>,
    tail_start: usize,
}

impl<'a> Part<'a> {
    fn new(matrix: &'a Tensor) -> Self {
        assert!(matrix.is_row_major());
        // SAFETY: a row-major tensor is this many adjacent bytes, and inputs do not change.
        let bytes = unsafe { std::slice::from_raw_parts(matrix.data(), matrix.nbytes()) };
        let (rows, row_bytes) = (matrix.shape()[0], matrix.shape()[1] * matrix.dtype().size());
        let tail_start = rows.saturating_sub(PADDING.div_ceil(row_bytes));
        let last_rows = &bytes[tail_start * row_bytes..];
        let mut tail = Scratch::new(last_rows.len() + PADDING);
        tail[..last_rows.len()].copy_from_slice(last_rows);
        Self { bytes, row_bytes, tail, tail_start }
    }

    /// A row, then [`PADDING`] more bytes.
    #[inline(always)]
    fn row(&self, row: usize) -> &[u8] {
        let (rows, row) = if row < self.tail_start {
            (self.bytes, row)
        } else {
            (&*self.tail, row - self.tail_start)
        };
        &rows[row * self.row_bytes..][..self.row_bytes + PADDING]
    }
}

/// A quantized matrix: each value is its code times its group's scale, plus its group's bias.
pub struct Weights<'a> {
    pub format: QuantFormat,
    shape: [usize; 2],
    codes: Part<'a>,
    scales: Part<'a>,
    biases: Option<Part<'a>>,
    scale_type: ScaleType,
}

#[derive(Clone, Copy)]
enum ScaleType {
    Float(Dtype),
    Byte(&'static Table),
}

impl<'a> Weights<'a> {
    /// `parts` are row-major matrices: the codes, the scales and any biases.
    pub fn new(format: QuantFormat, parts: &'a [Tensor]) -> Self {
        Self {
            format,
            shape: [parts[1].shape()[0], parts[1].shape()[1] * format.group_size],
            codes: Part::new(&parts[0]),
            scales: Part::new(&parts[1]),
            biases: parts.get(2).map(Part::new),
            scale_type: match format.mode {
                QuantMode::Affine => ScaleType::Float(parts[1].dtype()),
                QuantMode::Mxfp4 => ScaleType::Byte(&HALF_E8M0),
                QuantMode::Mxfp8 => ScaleType::Byte(&E8M0),
                QuantMode::Nvfp4 => ScaleType::Byte(&HALF_E4M3),
            },
        }
    }

    /// Whether [`Decoder`] can give the codes.
    pub fn has_whole_codes(&self) -> bool {
        self.format.mode != QuantMode::Mxfp8
    }

    /// The groups in a row.
    pub fn groups(&self) -> usize {
        self.shape[1] / self.format.group_size
    }

    /// The bytes of codes in a row.
    pub fn row_bytes(&self) -> usize {
        self.codes.row_bytes
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'_> {
        let scales = self.scales.row(row);
        let biases = self.biases.as_ref().map_or(scales, |biases| biases.row(row));
        Row { codes: self.codes.row(row), scales, biases, scale_type: self.scale_type }
    }

    /// Puts a block in `out`, with its rows `stride` apart, rounding each scaled code to `T` before
    /// the bias is added. The columns must start and end at multiples of sixteen.
    pub fn read_rounded<T: Float>(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        assert!(
            cols.start.is_multiple_of(LANES)
                && cols.end.is_multiple_of(LANES)
                && cols.start < cols.end
                && cols.end <= self.shape[1]
        );
        let (steps, shift) =
            (cols.start / LANES..cols.end / LANES, (self.format.group_size / LANES).ilog2());
        let (table, whole) = (&*E4M3, self.has_whole_codes());
        with_simd!(simd => {
            let decoder = Decoder::new(simd, self.format);
            for (index, row) in rows.enumerate() {
                let (row, mut first_group) = (self.row(row), steps.start >> shift);
                // SAFETY: the columns are inside the row.
                let [mut scales, mut biases] = unsafe { row.groups(simd, first_group) };
                let (out, _) = out[index * stride..][..cols.len()].as_chunks_mut();
                for (step, out) in steps.clone().zip(out) {
                    if step >> shift == first_group + LANES {
                        first_group += LANES;
                        // SAFETY: as above.
                        [scales, biases] = unsafe { row.groups(simd, first_group) };
                    }
                    let values: f32x16<_> = if whole {
                        // SAFETY: the columns are inside the row.
                        let (low, high) = unsafe { decoder.decode(row.codes, step) }.widen();
                        low.combine(high).to_float()
                    } else {
                        look_up(simd, table, &row.codes.as_chunks().0[step])
                    };
                    let (group, mut rounded) = (((step >> shift) - first_group) % LANES, [T::zeroed(); LANES]);
                    T::store(simd, values * scales[group], &mut rounded);
                    (T::load(simd, &rounded) + biases[group]).store_array(out);
                }
            }
        });
    }
}

impl Blocks for Weights<'_> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn read(&self, rows: Range<usize>, cols: Range<usize>, out: &mut [f32], stride: usize) {
        self.read_rounded::<f32>(rows, cols, out, stride);
    }

    fn prefetch(&self, rows: Range<usize>, cols: Range<usize>) {
        let bits = self.format.bits;
        let scale = cols.start * self.scales.row_bytes / self.shape[1];
        for row in rows.map(|row| self.row(row)) {
            prefetch_all(&raw const row.codes[cols.start * bits / 8], cols.len() * bits / 8);
            prefetch(&raw const row.scales[scale]);
            prefetch(&raw const row.biases[scale]);
        }
    }
}

/// One row of a matrix. Each part is followed by [`PADDING`] bytes.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub codes: &'a [u8],
    scales: &'a [u8],
    /// Unused unless the scales are floats.
    biases: &'a [u8],
    scale_type: ScaleType,
}

impl Row<'_> {
    /// The scales and the biases of sixteen groups from `first`. Those past the end hold anything.
    ///
    /// # Safety
    /// Group `first` must be in the row.
    #[inline(always)]
    pub unsafe fn groups<S: Simd>(&self, simd: S, first: usize) -> [Lanes; 2] {
        // SAFETY: the first is in the row, and the padding covers the other fifteen.
        unsafe {
            match self.scale_type {
                ScaleType::Float(dtype) => with_float!(dtype, T => {
                    let (scales, biases) = (stream(self.scales, first), stream(self.biases, first));
                    [T::load(simd, &scales).into(), T::load(simd, &biases).into()]
                }),
                // Adding a negative zero changes nothing, not even the sign of a zero.
                ScaleType::Byte(table) => {
                    [look_up(simd, table, &stream(self.scales, first)).into(), [-0.0; LANES]]
                }
            }
        }
    }
}

/// Sixteen elements from `first`, with a hint at those that will follow.
///
/// # Safety
/// They must be inside `bytes`.
#[inline(always)]
unsafe fn stream<T: Pod>(bytes: &[u8], first: usize) -> [T; LANES] {
    let start = bytes.as_ptr().cast::<T>().wrapping_add(first);
    prefetch(start.wrapping_add(8 * LANES));
    // SAFETY: the caller's promise.
    unsafe { start.cast::<[T; LANES]>().read_unaligned() }
}

/// The shuffle and the multipliers of a [`Decoder`], for widths from one bit to eight.
static PATTERNS: LazyLock<[([u8; 32], [u16; 16]); 8]> = LazyLock::new(|| {
    [1, 2, 3, 4, 5, 6, 7, 8].map(|bits| {
        let bytes = std::array::from_fn(|i| (i / 2 * bits / 8 + i % 2).min(15) as u8);
        (bytes, std::array::from_fn(|lane| 1 << (16 - bits - lane * bits % 8)))
    })
});

/// Unpacks sixteen codes of any width at a time.
///
/// A shuffle gives each 16-bit lane the two bytes that hold its code, a multiplication moves the
/// code to the top, and a shift brings it down alone.
#[derive(Clone, Copy)]
pub struct Decoder<S: Simd> {
    bytes: u8x32<S>,
    lifts: u16x16<S>,
    bits: usize,
    e2m1: bool,
}

impl<S: Simd> Decoder<S> {
    #[inline(always)]
    pub fn new(simd: S, QuantFormat { mode, bits, .. }: QuantFormat) -> Self {
        let (bytes, lifts) = &PATTERNS[bits - 1];
        Self {
            bytes: u8x32::load_array_ref(simd, bytes),
            lifts: u16x16::load_array_ref(simd, lifts),
            bits,
            e2m1: matches!(mode, QuantMode::Mxfp4 | QuantMode::Nvfp4),
        }
    }

    /// The byte at which code `16 * step` starts.
    #[inline(always)]
    pub fn offset(&self, step: usize) -> usize {
        2 * self.bits * step
    }

    /// Codes `16 * step..16 * (step + 1)` of a row.
    ///
    /// # Safety
    /// `codes` must be those of a [`Row`], and the step must be inside it.
    #[inline(always)]
    pub unsafe fn decode(&self, codes: &[u8], step: usize) -> i16x16<S> {
        let simd = self.bytes.simd;
        // SAFETY: the step starts inside the row, and the padding covers the rest.
        let window =
            u8x16::load_array_ref(simd, unsafe { &*codes.as_ptr().add(self.offset(step)).cast() });
        if self.bits == 8 {
            let (low, high) = window.widen();
            return low.combine(high).bitcast();
        }
        let pairs: u16x16<S> =
            u8x32::block_splat(window).swizzle_dyn_within_blocks(self.bytes).bitcast();
        let codes = (pairs * self.lifts) >> (16 - self.bits as u32);
        if !self.e2m1 {
            return codes.bitcast();
        }
        let table = u8x32::block_splat(u8x16::load_array(simd, bytemuck::cast(DOUBLED_E2M1)));
        table.swizzle_dyn_within_blocks((codes << 8).to_bytes()).bitcast::<i16x16<S>>() >> 8
    }
}
