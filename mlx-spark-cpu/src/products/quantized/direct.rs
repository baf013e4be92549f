//! A few rows times whole-number codes, decoded in registers as they stream past.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i16x16, i32x8, i32x16, u8x32, u16x16};
use mlx_spark_array::{Dtype, QuantMode};

use super::activations::Levels;
use super::weights::{Decoder, Row, Weights};
use crate::products::direct::{AHEAD, for_each_run, task_rows};
use crate::products::matrix::{Matrix, pieces};
use crate::products::scratch::Scratch;
use crate::products::vector::{Float, LANES, Lanes, prefetch, with_simd};

/// The most rows, counting each plane, for which this is faster than panels.
pub const FEW_ROWS: usize = 12;
/// The 4-bit codes in one vector.
const NIBBLES: usize = 64;

/// The rows of levels that stand for one row of `dtype`. A second holds what the first lost to
/// rounding, and together they are finer than float32.
pub fn planes(dtype: Dtype) -> usize {
    if dtype == Dtype::F32 { 2 } else { 1 }
}

/// One row of activations.
#[derive(Clone, Copy)]
struct Input<'a> {
    /// In the order that the kernel meets them.
    levels: &'a [[i16; LANES]],
    /// The groups' scales and sums, padded with zeros.
    scales: &'a [Lanes],
    sums: &'a [Lanes],
}

/// Sets `out[i][j]` to the product of row `i` of `x` and row `j` of `weights`.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply(x: Matrix, weights: &Weights, out: Matrix) {
    let (depth, blocks) = (x.cols(), weights.groups().div_ceil(LANES));
    let count = planes(x.dtype()) * x.rows();
    let mut values = Scratch::new(x.rows() * depth);
    let (mut levels, mut groups) =
        (Scratch::new(count * depth), Scratch::filled(count * 2 * blocks, [0.0; LANES]));
    x.read_all(&mut values, depth);
    let rows = levels.chunks_exact_mut(depth).zip(groups.chunks_exact_mut(2 * blocks)).enumerate();
    let inputs = rows.map(|(row, (levels, groups))| {
        let (scales, sums) = groups.split_at_mut(blocks);
        let mut rounded =
            Levels { levels, scales: scales.as_flattened_mut(), sums: sums.as_flattened_mut() };
        rounded.round(&mut values[row % x.rows() * depth..][..depth], weights.format.group_size);
        if takes_nibbles(weights) {
            with_simd!(simd => order_as_nibbles(simd, levels));
        }
        Input { levels: levels.as_chunks().0, scales, sums }
    });
    let inputs: Vec<_> = inputs.collect();
    let product = |chosen: Range<usize>, out: &mut [f32]| product(&inputs, weights, chosen, out);
    // SAFETY: the caller's promise.
    unsafe { for_each_run(out, task_rows(out.cols(), weights.row_bytes()), &product) };
}

/// Whether a vector of stored bytes is 4-bit affine codes of one group.
fn takes_nibbles(weights: &Weights) -> bool {
    let format = weights.format;
    format.mode == QuantMode::Affine && format.bits == 4 && format.group_size >= NIBBLES
}

/// Gathers every fourth level of each 64, to match the nibbles of sixteen 16-bit words.
#[inline(always)]
fn order_as_nibbles<S: Simd>(simd: S, levels: &mut [i16]) {
    for [a, b, c, d] in levels.as_chunks_mut::<LANES>().0.as_chunks_mut().0 {
        let (ab_even, ab_odd) =
            i16x16::load_array_ref(simd, a).deinterleave(i16x16::load_array_ref(simd, b));
        let (cd_even, cd_odd) =
            i16x16::load_array_ref(simd, c).deinterleave(i16x16::load_array_ref(simd, d));
        let ((first, third), (second, fourth)) =
            (ab_even.deinterleave(cd_even), ab_odd.deinterleave(cd_odd));
        [*a, *b, *c, *d] = [first.into(), second.into(), third.into(), fourth.into()];
    }
}

/// Sets the row-major `out` to the products of `inputs` with the `chosen` rows of `weights`.
fn product(inputs: &[Input], weights: &Weights, chosen: Range<usize>, out: &mut [f32]) {
    /// The weight rows that stay cached from one set of inputs to the next.
    const RUN: usize = 48;
    let (first, len) = (chosen.start, chosen.len());
    let mut totals = Scratch::new(inputs.len() * len);
    // One row is bound by memory, and two distant streams keep more requests in flight.
    let paired = if inputs.len() == 1 { len / 2 } else { 0 };
    Pass::<1, 2>::new(inputs, weights, [first, first + paired], paired).run(&mut totals, len);
    for run in pieces(2 * paired..len, RUN) {
        for (inputs, totals) in inputs.chunks(4).zip(totals.chunks_mut(4 * len)) {
            let (starts, totals) = ([first + run.start], &mut totals[run.start..]);
            match inputs.len() {
                1 => Pass::<1, 1>::new(inputs, weights, starts, run.len()).run(totals, len),
                2 => Pass::<2, 1>::new(inputs, weights, starts, run.len()).run(totals, len),
                3 => Pass::<3, 1>::new(inputs, weights, starts, run.len()).run(totals, len),
                _ => Pass::<4, 1>::new(inputs, weights, starts, run.len()).run(totals, len),
            }
        }
    }
    let (first_plane, second_plane) = totals.split_at(out.len());
    out.copy_from_slice(first_plane);
    out.iter_mut().zip(second_plane).for_each(|(out, rest)| *out += rest);
}

/// `ROWS` inputs against `len` weight rows from each of `starts`.
struct Pass<'a, const ROWS: usize, const STREAMS: usize> {
    inputs: [Input<'a>; ROWS],
    weights: &'a Weights<'a>,
    starts: [usize; STREAMS],
    len: usize,
}

/// Something for each input against each stream.
type Each<T, const ROWS: usize, const STREAMS: usize> = [[T; ROWS]; STREAMS];

impl<'a, const ROWS: usize, const STREAMS: usize> Pass<'a, ROWS, STREAMS> {
    fn new(
        inputs: &[Input<'a>],
        weights: &'a Weights,
        starts: [usize; STREAMS],
        len: usize,
    ) -> Self {
        Self { inputs: std::array::from_fn(|row| inputs[row]), weights, starts, len }
    }

    /// Puts each input's products in its row of `totals`, which starts with the first stream's.
    fn run(&self, totals: &mut [f32], stride: usize) {
        if takes_nibbles(self.weights) {
            with_simd!(simd => self.run_with::<_, true>(simd, totals, stride));
        } else {
            with_simd!(simd => self.run_with::<_, false>(simd, totals, stride));
        }
    }

    #[inline(always)]
    fn run_with<S: Simd, const PACKED: bool>(&self, simd: S, totals: &mut [f32], stride: usize) {
        let (groups, decoder) = (self.weights.groups(), Decoder::new(simd, self.weights.format));
        let shift = (self.weights.format.group_size / LANES).ilog2();
        let levels = self.inputs.map(|input| input.levels[..groups << shift].as_ptr());
        // Were the streams seen to share the levels, each load would be an instruction of its own.
        let levels = std::hint::black_box([levels; STREAMS]);
        for index in 0..self.len {
            let mut rows = [self.weights.row(self.starts[0] + index); STREAMS];
            for stream in 1..STREAMS {
                rows[stream] = self.weights.row(self.starts[stream] + index);
            }
            let mut sums = [[f32x8::splat(simd, 0.0); ROWS]; STREAMS];
            let mut scales = [[[0.0; LANES]; ROWS]; STREAMS];
            let mut first = 0;
            while first < groups {
                let groups = first..groups.min(first + LANES);
                first = groups.end;
                // SAFETY: the groups are in the rows, and each input was cut to a row's length.
                unsafe {
                    // Spelled out, since a loop this long is not unrolled and would spill the sums.
                    self.start_block(simd, &rows[0], &groups, &mut scales[0], &mut sums[0]);
                    if STREAMS == 2 {
                        self.start_block(simd, &rows[1], &groups, &mut scales[1], &mut sums[1]);
                    }
                    let block = Block { rows: &rows, levels, scales: &scales, groups, shift };
                    if PACKED {
                        block.add_nibbles(simd, &mut sums)
                    } else {
                        block.add_decoded(simd, decoder, &mut sums)
                    }
                }
            }
            for stream in 0..STREAMS {
                for row in 0..ROWS {
                    totals[row * stride + self.starts[stream] - self.starts[0] + index] =
                        sums[stream][row].reduce_sum();
                }
            }
        }
    }

    /// Sets `products` to both sides' scales of up to sixteen groups, multiplied, and adds the share
    /// of their biases to `sums`.
    ///
    /// # Safety
    /// The groups must be in the row.
    #[inline(always)]
    unsafe fn start_block<S: Simd>(
        &self,
        simd: S,
        weights: &Row,
        groups: &Range<usize>,
        products: &mut [Lanes; ROWS],
        sums: &mut [f32x8<S>; ROWS],
    ) {
        const PLACES: [i32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        // SAFETY: the caller's promise.
        let [scales, biases] = unsafe { weights.groups(simd, groups.start) };
        let (scales, mut biases) = (f32::load(simd, &scales), f32::load(simd, &biases));
        if groups.len() < LANES {
            let real = i32x16::load_array(simd, PLACES).simd_lt(groups.len() as i32);
            biases = real.select(biases, f32x16::splat(simd, 0.0));
        }
        let (low_biases, high_biases) = biases.split();
        for row in 0..ROWS {
            let (input, block) = (&self.inputs[row], groups.start / LANES);
            (scales * f32::load(simd, &input.scales[block])).store_array(&mut products[row]);
            let (low, high) = f32::load(simd, &input.sums[block]).split();
            sums[row] += high.mul_add(high_biases, low * low_biases);
        }
    }
}

/// Up to sixteen groups of one weight row from each stream, and what meets them.
struct Block<'a, const ROWS: usize, const STREAMS: usize> {
    rows: &'a [Row<'a>; STREAMS],
    /// The starts of the inputs' levels, which are as long as the rows.
    levels: Each<*const [i16; LANES], ROWS, STREAMS>,
    scales: &'a Each<Lanes, ROWS, STREAMS>,
    groups: Range<usize>,
    /// The logarithm of the vectors of levels in a group.
    shift: u32,
}

impl<const ROWS: usize, const STREAMS: usize> Block<'_, ROWS, STREAMS> {
    /// Adds one stream's `exact` sums of a group, scaled, to `sums`.
    #[inline(always)]
    fn add_group<S: Simd>(
        &self,
        stream: usize,
        group: usize,
        exact: [i32x8<S>; ROWS],
        sums: &mut [f32x8<S>; ROWS],
    ) {
        for row in 0..ROWS {
            sums[row] = exact[row]
                .to_float::<f32x8<S>>()
                .mul_add(self.scales[stream][row][group % LANES], sums[row]);
        }
    }

    /// Adds the products of one stream's `codes` at `step` to `exact`.
    ///
    /// # Safety
    /// The step must be in the rows.
    #[inline(always)]
    unsafe fn add_step<S: Simd>(
        &self,
        stream: usize,
        step: usize,
        codes: i16x16<S>,
        exact: &mut [i32x8<S>; ROWS],
    ) {
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let levels =
                i16x16::load_array_ref(codes.simd, unsafe { &*self.levels[stream][row].add(step) });
            // Any lane may take any product, and NEON multiplies and adds in one instruction.
            exact[row] = if cfg!(target_arch = "aarch64") {
                let (low, high) = codes.widening_mul(levels);
                exact[row] + low + high
            } else {
                exact[row] + codes.pairwise_dot_product(levels)
            };
        }
    }

    /// Adds the products with 4-bit codes whose groups are whole vectors. Each vector is loaded a
    /// turn early and scaled a turn late, so that instructions seldom wait to be issued.
    ///
    /// # Safety
    /// The groups must be in the rows.
    #[inline(always)]
    unsafe fn add_nibbles<S: Simd>(&self, simd: S, sums: &mut Each<f32x8<S>, ROWS, STREAMS>) {
        let (shift, mut group) = (self.shift - 2, self.groups.start);
        let (mut at, end) = (group << shift, self.groups.end << shift);
        let mut exact = [[i32x8::splat(simd, 0); ROWS]; STREAMS];
        let mut next = [u16x16::splat(simd, 0); STREAMS];
        // SAFETY: the caller's promise covers each vector and its four steps, and the rows' padding
        // covers the vector after the last.
        unsafe {
            for stream in 0..STREAMS {
                next[stream] = self.words(simd, stream, at);
            }
            while at < end {
                for stream in 0..STREAMS {
                    let words =
                        std::mem::replace(&mut next[stream], self.words(simd, stream, at + 1));
                    self.add_group(stream, group, exact[stream], &mut sums[stream]);
                    exact[stream] = [i32x8::splat(simd, 0); ROWS];
                    let nibbles = [words & 15, (words >> 4) & 15, (words >> 8) & 15, words >> 12];
                    for step in 0..4 {
                        self.add_step(
                            stream,
                            4 * at + step,
                            nibbles[step].cast_signed(),
                            &mut exact[stream],
                        );
                    }
                }
                (group, at) = (at >> shift, at + 1);
            }
        }
        for stream in 0..STREAMS {
            self.add_group(stream, group, exact[stream], &mut sums[stream]);
        }
    }

    /// Vector `at` of one stream's codes.
    ///
    /// # Safety
    /// It must be in the row or its padding.
    #[inline(always)]
    unsafe fn words<S: Simd>(&self, simd: S, stream: usize, at: usize) -> u16x16<S> {
        let bytes = self.rows[stream].codes.as_ptr().cast::<[u8; 32]>().wrapping_add(at);
        prefetch(bytes.wrapping_byte_add(AHEAD));
        // SAFETY: the caller's promise.
        u8x32::load_array_ref(simd, unsafe { &*bytes }).bitcast()
    }

    /// Adds the products with codes of any width.
    ///
    /// # Safety
    /// The groups must be in the rows.
    #[inline(always)]
    unsafe fn add_decoded<S: Simd>(
        &self,
        simd: S,
        decoder: Decoder<S>,
        sums: &mut Each<f32x8<S>, ROWS, STREAMS>,
    ) {
        for group in self.groups.clone() {
            let mut exact = [[i32x8::splat(simd, 0); ROWS]; STREAMS];
            let mut step = group << self.shift;
            loop {
                for stream in 0..STREAMS {
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.add_step(
                            stream,
                            step,
                            decoder.decode(self.rows[stream].codes, step),
                            &mut exact[stream],
                        )
                    };
                }
                step += 1;
                if step == (group + 1) << self.shift {
                    break;
                }
            }
            for stream in 0..STREAMS {
                prefetch(
                    self.rows[stream].codes.as_ptr().wrapping_add(decoder.offset(step) + AHEAD),
                );
                self.add_group(stream, group, exact[stream], &mut sums[stream]);
            }
        }
    }
}
