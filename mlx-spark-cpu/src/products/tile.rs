//! The innermost loop of every float32 product with many rows.
//!
//! One factor is a *panel*: sixteen of its rows, transposed so that each step along the shared
//! dimension (the depth) is one vector. The other is a *block* of plain rows, whose values are
//! broadcast. Weights are normally the block, so they are widened but never transposed.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::vector::{Float, LANES, Lanes, prefetch, with_simd};

/// Blocks and their sums have a multiple of this many rows. The surplus holds anything.
pub const TILE_ROWS: usize = 6;

/// Rows of floats, `stride` apart.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

impl Block<'_> {
    /// A stride for rows of `depth` values that spreads them over the cache's sets.
    pub fn stride_for(depth: usize) -> usize {
        (depth.div_ceil(LANES) | 1) * LANES
    }
}

/// Whether a product replaces its sums or is added to them.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Replace,
    Add,
}

impl Update {
    /// For slab `index` of a product.
    pub fn at(index: usize) -> Self {
        if index == 0 { Self::Replace } else { Self::Add }
    }

    #[inline(always)]
    pub fn apply<S: Simd>(self, product: f32x16<S>, sum: &mut Lanes) {
        let new = if self == Self::Add { product + f32::load(product.simd, sum) } else { product };
        new.store_array(sum);
    }
}

/// Updates `sums[row]` with the sum over `k` of `block[row][k] * panel[k]`, fetching `upcoming`
/// into the cache on the way.
pub fn multiply(
    block: Block,
    panel: &[Lanes],
    sums: &mut [Lanes],
    update: Update,
    upcoming: &[Lanes],
) {
    assert!(sums.len().is_multiple_of(TILE_ROWS));
    with_simd!(wide simd => multiply_with(simd, block, panel, sums, update, upcoming));
}

#[inline(always)]
fn multiply_with<S: Simd>(
    simd: S,
    mut block: Block,
    panel: &[Lanes],
    mut sums: &mut [Lanes],
    update: Update,
    upcoming: &[Lanes],
) {
    let mut upcoming = upcoming.chunks(upcoming.len() * TILE_ROWS / sums.len().max(1) + 1);
    while !sums.is_empty() {
        // Where a vector is one register, six sums are too few to hide the latency of adding.
        let double = S::f32s::LEN == LANES && sums.len() >= 2 * TILE_ROWS;
        let rows = if double { 2 * TILE_ROWS } else { TILE_ROWS };
        for lines in upcoming.by_ref().take(rows / TILE_ROWS) {
            lines.iter().for_each(|line| prefetch(line));
        }
        if double {
            tile::<S, { 2 * TILE_ROWS }>(simd, block, panel, sums, update);
        } else {
            tile::<S, TILE_ROWS>(simd, block, panel, sums, update);
        }
        block.values = block.values.get(rows * block.stride..).unwrap_or_default();
        sums = &mut sums[rows..];
    }
}

#[inline(always)]
fn tile<S: Simd, const ROWS: usize>(
    simd: S,
    block: Block,
    panel: &[Lanes],
    sums: &mut [Lanes],
    update: Update,
) {
    let mut rows = [std::ptr::null(); ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = block.values[index * block.stride..][..panel.len()].as_ptr();
    }
    // SAFETY: each row was cut to the panel's length.
    let totals = unsafe { sum_products(simd, rows, 0..panel.len() as isize, panel) };
    for (total, sum) in totals.into_iter().zip(&mut sums[..ROWS]) {
        update.apply(total, sum);
    }
}

/// For each row, the sum of each of the panel's vectors times the value at the matching offset.
///
/// # Safety
/// Every row must be readable at every offset.
#[inline(always)]
pub unsafe fn sum_products<S: Simd, const ROWS: usize>(
    simd: S,
    rows: [*const f32; ROWS],
    offsets: impl Iterator<Item = isize>,
    panel: &[Lanes],
) -> [f32x16<S>; ROWS] {
    let mut totals = [f32x16::splat(simd, 0.0); ROWS];
    for (lanes, offset) in panel.iter().zip(offsets) {
        prefetch(std::ptr::from_ref(lanes).wrapping_add(8));
        let lanes = f32::load(simd, lanes);
        for (total, row) in totals.iter_mut().zip(rows) {
            // SAFETY: the caller's promise.
            *total = lanes.mul_add(unsafe { *row.offset(offset) }, *total);
        }
    }
    totals
}
