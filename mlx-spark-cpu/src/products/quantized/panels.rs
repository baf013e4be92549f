//! Many rows times whole-number codes, in 16-bit integers.
//!
//! Some processors multiply integer vectors at half the rate at which they multiply floats, but add
//! them much faster. The tile therefore uses Winograd's inner product,
//!
//! `x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1`,
//!
//! which trades half of the multiplications for additions, since each correction depends on one
//! factor alone and is summed beforehand. It is exact: the terms may wrap, but their total fits.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x16, i16x32, i32x8, i32x16, u32x16, u64x4};

use super::activations::Levels;
use super::weights::{Decoder, Weights};
use crate::parallel::{self, Shared};
use crate::products::matrix::{Blocks, Matrix, piece, pieces};
use crate::products::panels::{batches, for_each_block};
use crate::products::scratch::Scratch;
use crate::products::vector::{Float, LANES, Lanes, prefetch, transpose, with_simd};

/// The depth of a slab: a panel's share of it fills half of the first cache.
const SLAB: usize = 512;
/// The weight rows in a tile.
const ROWS: usize = 4;
/// The vectors that follow a group's levels in a panel: its correction, scale and sum.
const TRAILER: usize = 3;

/// Sets `out[i][j]` to the product of row `i` of `weights` and row `j` of `x`.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply(x: Matrix, weights: &Weights, out: Matrix) {
    let group_size = weights.format.group_size;
    let panel_len = weights.groups() * group_len(group_size);
    for lanes in batches(x.rows(), panel_len * size_of::<Lanes>()) {
        let panels = pack(x.with_rows(lanes.clone()), group_size);
        let sum = |rows: Range<usize>, chosen: Range<usize>, sums: &mut [Lanes]| {
            sum_block(
                weights,
                rows,
                &panels[chosen.start * panel_len..chosen.end * panel_len],
                sums,
            );
        };
        // SAFETY: the caller's promise.
        unsafe { for_each_block(out.with_cols(lanes), x.cols(), ROWS, &sum) };
    }
}

/// The vectors that a group takes in a panel. Each lane of the first ones holds a pair of levels.
fn group_len(group_size: usize) -> usize {
    group_size / 2 + TRAILER
}

fn pack(x: Matrix, group_size: usize) -> Scratch<Lanes> {
    let (groups, slabs) = (x.cols() / group_size, x.cols().div_ceil(SLAB));
    let (count, group_len) = (x.rows().div_ceil(LANES), group_len(group_size));
    let mut panels = Scratch::new(count * groups * group_len);
    let shared = Shared::new(panels.as_mut_ptr());
    parallel::for_ranges(count * slabs, 2, &|tasks| {
        for task in tasks {
            let (panel, cols) = (task / slabs, piece(&(0..x.cols()), SLAB, task % slabs));
            let first = panel * groups + cols.start / group_size;
            // SAFETY: each task has its own groups of one panel.
            let out =
                unsafe { shared.slice(first * group_len, cols.len() / group_size * group_len) };
            pack_slab(x.block(piece(&(0..x.rows()), LANES, panel), cols), group_size, out);
        }
    });
    panels
}

fn pack_slab(x: Matrix, group_size: usize, out: &mut [Lanes]) {
    let (depth, groups, pairs) = (x.cols(), x.cols() / group_size, group_size / 2);
    let mut values = Scratch::new(LANES * depth);
    x.read_all(&mut values, depth);
    values[x.rows() * depth..].fill(0.0);
    let (mut levels, mut per_group) =
        (Scratch::new(LANES * depth), Scratch::new(2 * LANES * groups));
    let (scales, sums) = per_group.split_at_mut(LANES * groups);
    Levels { levels: &mut levels, scales, sums }.round(&mut values, group_size);
    for (group, out) in out.chunks_exact_mut(group_len(group_size)).enumerate() {
        let (out, trailer) = out.split_at_mut(pairs);
        let source = &cast_slice(&levels)[group * pairs..];
        transpose(source, depth / 2, [LANES, pairs], out.as_flattened_mut(), LANES);
        trailer[0] = with_simd!(simd => {
            let mut correction = i32x16::splat(simd, 0);
            for [first, second] in out.as_chunks().0 {
                correction -= load_pairs(simd, first).pairwise_dot_product(load_pairs(simd, second));
            }
            correction.bitcast::<f32x16<_>>().into()
        });
        trailer[1] = std::array::from_fn(|lane| scales[lane * groups + group]);
        trailer[2] = std::array::from_fn(|lane| sums[lane * groups + group]);
    }
}

#[inline(always)]
fn load_pairs<S: Simd>(simd: S, pairs: &Lanes) -> i16x32<S> {
    i16x32::load_array_ref(simd, bytemuck::cast_ref(pairs))
}

/// Part of one row of weights, unpacked.
#[derive(Clone, Copy)]
struct Row<'a> {
    /// Two pairs of codes for each step.
    steps: &'a [[u32; 2]],
    groups: &'a [Group],
}

/// A group's correction, as an integer's bits; its scale; and its bias.
type Group = [f32; 3];

fn sum_block(weights: &Weights, rows: Range<usize>, panels: &[Lanes], sums: &mut [Lanes]) {
    let group_size = weights.format.group_size;
    let (depth, panel_len) =
        (0..weights.groups() * group_size, weights.groups() * group_len(group_size));
    let count = panels.len() / panel_len;
    let (height, slab_groups) = (sums.len() / count, SLAB / group_size);
    let (mut codes, mut groups) = (Scratch::new(height * SLAB), Scratch::new(height * slab_groups));
    groups[rows.len() * slab_groups..].fill([0.0; 3]);
    sums.fill([0.0; LANES]);
    for (index, slab) in pieces(depth.clone(), SLAB).enumerate() {
        with_simd!(simd => unpack(simd, weights, rows.clone(), slab, &mut codes, &mut groups));
        let part = |panel: usize, slab: usize| {
            &panels[panel * panel_len..]
                [piece(&(0..panel_len), slab_groups * group_len(group_size), slab)]
        };
        let next_slab = piece(&depth, SLAB, index + 1);
        for (panel, sums) in sums.chunks_exact_mut(height).enumerate() {
            if !next_slab.is_empty() {
                weights
                    .prefetch(piece(&rows, rows.len().div_ceil(count), panel), next_slab.clone());
            }
            let upcoming =
                if panel + 1 < count { part(panel + 1, index) } else { part(0, index + 1) };
            multiply_slab(
                cast_slice(&codes),
                &groups,
                group_size,
                part(panel, index),
                sums,
                upcoming,
            );
        }
    }
}

/// Unpacks a slab into rows of [`SLAB`] codes, and rows of as many groups as those could hold.
#[inline(always)]
fn unpack<S: Simd>(
    simd: S,
    weights: &Weights,
    rows: Range<usize>,
    cols: Range<usize>,
    codes: &mut [i16],
    groups: &mut [Group],
) {
    let (decoder, group_size) = (Decoder::new(simd, weights.format), weights.format.group_size);
    let (count, steps) = (cols.len() / group_size, group_size / LANES);
    assert!(cols.end <= weights.shape()[1]);
    for (index, row) in rows.enumerate() {
        let (row, first) = (weights.row(row), cols.start / group_size);
        let (codes, _) = codes[index * SLAB..][..SLAB].as_chunks_mut();
        for (block, groups) in
            groups[index * (SLAB / group_size)..][..count].chunks_mut(LANES).enumerate()
        {
            // SAFETY: the columns are inside the row.
            let [scales, biases] = unsafe { row.groups(simd, first + block * LANES) };
            for (lane, out) in groups.iter_mut().enumerate() {
                let (start, mut correction) =
                    ((block * LANES + lane) * steps, i32x8::splat(simd, 0));
                for (step, codes) in (first * steps + start..).zip(&mut codes[start..][..steps]) {
                    // SAFETY: the columns are inside the row.
                    let decoded = unsafe { decoder.decode(row.codes, step) };
                    decoded.store_array(codes);
                    correction -= decoded.pairwise_dot_product(
                        (decoded.bitcast::<u64x4<S>>() >> 32).bitcast::<i16x16<S>>(),
                    );
                }
                *out = [f32::from_bits(correction.reduce_sum() as u32), scales[lane], biases[lane]];
            }
        }
    }
}

/// Adds the products of unpacked rows and one panel to `sums`, fetching `upcoming` on the way.
fn multiply_slab(
    steps: &[[u32; 2]],
    groups: &[Group],
    group_size: usize,
    panel: &[Lanes],
    sums: &mut [Lanes],
    upcoming: &[Lanes],
) {
    let (tiles, _) = sums.as_chunks_mut::<ROWS>();
    let mut upcoming = upcoming.chunks(upcoming.len() / tiles.len() + 1);
    let slab_groups = SLAB / group_size;
    with_simd!(wide simd => for (index, sums) in tiles.iter_mut().enumerate() {
        upcoming.next().unwrap_or_default().iter().for_each(|line| prefetch(line));
        let rows = std::array::from_fn(|row| Row {
            steps: &steps[(index * ROWS + row) * (SLAB / 4)..][..SLAB / 4],
            groups: &groups[(index * ROWS + row) * slab_groups..][..slab_groups],
        });
        tile(simd, rows, group_size, panel, sums);
    });
}

#[inline(always)]
fn tile<S: Simd>(
    simd: S,
    rows: [Row; ROWS],
    group_size: usize,
    panel: &[Lanes],
    sums: &mut [Lanes; ROWS],
) {
    let steps = group_size / 4;
    for (group, packed) in panel.chunks_exact(group_len(group_size)).enumerate() {
        let (levels, [correction, scales, totals]) = packed.split_last_chunk().expect("a trailer");
        let mut exact = [f32::load(simd, correction).bitcast::<i32x16<S>>(); ROWS];
        for (exact, row) in exact.iter_mut().zip(rows) {
            *exact += row.groups[group][0].to_bits() as i32;
        }
        let codes = rows.map(|row| &row.steps[group * steps..][..steps]);
        let levels = &levels.as_chunks().0[..steps];
        for step in 0..steps {
            let [x0, x1] = &levels[step];
            let (x0, x1) = (load_pairs(simd, x0), load_pairs(simd, x1));
            for (exact, codes) in exact.iter_mut().zip(codes) {
                let [w0, w1] = codes[step];
                let (w0, w1): (i16x32<S>, i16x32<S>) =
                    (u32x16::splat(simd, w0).bitcast(), u32x16::splat(simd, w1).bitcast());
                *exact += (x0 + w1).pairwise_dot_product(x1 + w0);
            }
        }
        let (scales, totals) = (f32::load(simd, scales), f32::load(simd, totals));
        for ((sum, exact), row) in sums.iter_mut().zip(exact).zip(rows) {
            let [_, scale, bias] = row.groups[group];
            let biased = totals.mul_add(bias, f32::load(simd, sum));
            exact.to_float::<f32x16<S>>().mul_add(scales * scale, biased).store_array(sum);
        }
    }
}
