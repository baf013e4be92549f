//! Float32 products that read the left factor and write the result where they lie.
//!
//! Only the right factor is packed, by each task for itself. With nothing to widen, round or wait
//! for, this is the fastest way for products of small and middling size.

use std::ops::Range;

use fearless_simd::prelude::*;
use mlx_spark_array::{Dtype, Tensor};

use super::matrix::{Matrix, piece, pieces};
use super::panels::{Factor, TASK_WORK, even_share};
use super::scratch::Scratch;
use super::tile::{TILE_ROWS, Update, sum_products};
use super::vector::{LANES, Lanes, copy_short, with_simd};
use crate::parallel;

/// The most depth that is packed at a time.
const SLAB: usize = 384;
/// The most vectors that are packed at a time: half of a small second cache.
const PACKED: usize = 4096;
/// The most rows and depth of a tiny product.
const TINY: usize = 32;

/// A matrix of floats whose element `[i][j]` lies at the sum of an address and an offset.
///
/// # Safety
/// Each such element must be readable for as long as the implementor lives.
pub unsafe trait Addressed: Sync {
    /// The addresses of `rows`.
    fn starts(&self, rows: Range<usize>) -> impl Iterator<Item = *const f32>;

    /// The offsets of `cols`, in elements.
    fn offsets(&self, cols: Range<usize>) -> impl Iterator<Item = isize>;
}

/// A [`Matrix`] of float32.
pub struct Floats<'a>(Matrix<'a>);

impl<'a> Floats<'a> {
    pub fn new(matrix: Matrix<'a>) -> Option<Self> {
        (matrix.dtype() == Dtype::F32).then_some(Self(matrix))
    }
}

// SAFETY: these are the elements of the view, whose bounds are checked.
unsafe impl Addressed for Floats<'_> {
    #[inline(always)]
    fn starts(&self, rows: Range<usize>) -> impl Iterator<Item = *const f32> {
        assert!(rows.end <= self.0.rows());
        let (first, stride) = (self.0.element::<f32>(0, 0).cast_const(), self.0.strides()[0]);
        rows.map(move |row| first.wrapping_offset(row as isize * stride))
    }

    #[inline(always)]
    fn offsets(&self, cols: Range<usize>) -> impl Iterator<Item = isize> {
        assert!(cols.end <= self.0.cols());
        let stride = self.0.strides()[1];
        cols.map(move |col| col as isize * stride)
    }
}

/// Whether [`multiply`] is faster than panels for a right factor of `depth` by `cols`.
pub fn suits(cols: usize, depth: usize) -> bool {
    cols.saturating_mul(depth) < 1 << 17
}

/// Sets `out[i][j]` to the product of row `i` of `a` and row `j` of `b` over `depth`.
///
/// # Safety
/// As for [`Matrix::write`] on `out`, which must be float32 with dense rows.
pub unsafe fn multiply(a: &impl Addressed, b: Factor, depth: Range<usize>, out: Matrix) {
    /// With fewer rows, a task would spend too much of its time packing.
    const LEAST_ROWS: usize = 96;
    let (slab, panels) = (even_share(depth.len(), SLAB), out.cols().div_ceil(LANES));
    let task = |rows: Range<usize>, cols: Range<usize>| {
        let mut packed = Scratch::new(cols.len().div_ceil(LANES) * slab);
        for (index, depth) in pieces(depth.clone(), slab).enumerate() {
            let packed = &mut packed[..cols.len().div_ceil(LANES) * depth.len()];
            b.pack_all(cols.clone(), depth.clone(), packed);
            let (out, update) = (out.with_cols(cols.clone()), Update::at(index));
            // SAFETY: the caller's promise; each task has its own rows and columns.
            with_simd!(wide simd => unsafe { update_rows(simd, a, rows.clone(), depth, packed, out, update) });
        }
    };
    let work = (out.rows() * panels * LANES).saturating_mul(depth.len());
    if work < 2 * TASK_WORK && panels * slab <= PACKED {
        return task(0..out.rows(), 0..out.cols());
    }
    // Tasks take their own columns first, as then nothing is packed twice.
    let wanted = (work / TASK_WORK)
        .clamp(1, if work < 64 * TASK_WORK { 1 } else { 4 } * parallel::threads());
    let width = even_share(panels, (PACKED / slab).min(panels.div_ceil(wanted).max(4)));
    let across = panels.div_ceil(width);
    let least = if across < parallel::threads() { TILE_ROWS } else { LEAST_ROWS };
    let height =
        out.rows().div_ceil(wanted.div_ceil(across)).max(least).next_multiple_of(TILE_ROWS);
    parallel::for_each(out.rows().div_ceil(height) * across, &|index| {
        task(
            piece(&(0..out.rows()), height, index / across),
            piece(&(0..out.cols()), width * LANES, index % across),
        );
    });
}

/// Whether [`multiply_tiny`] takes products with a result of `rows` by `cols`.
pub fn is_tiny(rows: usize, cols: usize, depth: usize) -> bool {
    rows.max(depth) <= TINY && cols <= LANES
}

/// Multiplies the float32 matrices at `indices` of a batch of tiny ones, with none of the planning
/// that would take longer than the products.
///
/// # Safety
/// Nothing else may use those matrices of `out` meanwhile.
pub unsafe fn multiply_tiny([a, b, out]: [&Tensor; 3], indices: Range<usize>) {
    let mut panel = [[0.0; LANES]; TINY];
    with_simd!(simd => for index in indices {
        let (a, b, out) = (Matrix::in_batch(a, index), Matrix::in_batch(b, index), Matrix::in_batch(out, index));
        let (a, panel) = (Floats::new(a).expect("float32"), &mut panel[..b.rows()]);
        if b.has_dense_rows() {
            let row_at = b.dense_rows();
            for (row, lanes) in panel.iter_mut().enumerate() {
                copy_short(row_at(row), lanes);
            }
        } else {
            b.read_all(panel.as_flattened_mut(), LANES);
        }
        // SAFETY: the caller's promise.
        unsafe { update_rows(simd, &a, 0..out.rows(), 0..b.rows(), panel, out, Update::Replace) };
    });
}

/// Updates `rows` of `out` with the products of those of `a` and the `packed` panels.
///
/// # Safety
/// As for [`multiply`], on these rows.
#[inline(always)]
unsafe fn update_rows<S: Simd>(
    simd: S,
    a: &impl Addressed,
    rows: Range<usize>,
    depth: Range<usize>,
    packed: &[Lanes],
    out: Matrix,
    update: Update,
) {
    assert!(rows.end <= out.rows());
    let (mut starts, stride) = (a.starts(rows.clone()), out.strides()[0]);
    for rows in pieces(rows, TILE_ROWS) {
        // A short tile repeats its first row.
        let mut tile = [starts.next().expect("a tile has a row"); TILE_ROWS];
        tile[1..].iter_mut().zip(&mut starts).for_each(|(row, start)| *row = start);
        for cols in pieces(0..out.cols(), LANES) {
            let panel = &packed[cols.start / LANES * depth.len()..][..depth.len()];
            // SAFETY: `Addressed` vouches for each element.
            let totals = unsafe { sum_products(simd, tile, a.offsets(depth.clone()), panel) };
            let (first, len) = (out.element::<f32>(rows.start, cols.start), cols.len());
            if len == LANES && rows.len() == TILE_ROWS {
                for row in 0..TILE_ROWS {
                    // SAFETY: these are sixteen elements of one of our rows.
                    update.apply(totals[row], unsafe {
                        &mut *first.offset(row as isize * stride).cast()
                    });
                }
                continue;
            }
            for (row, totals) in totals.map(Lanes::from).iter().enumerate().take(rows.len()) {
                // SAFETY: these are the rest of one of our rows.
                let out = unsafe {
                    std::slice::from_raw_parts_mut(first.offset(row as isize * stride), len)
                };
                match update {
                    Update::Replace => copy_short(&totals[..len], out),
                    Update::Add => {
                        out.iter_mut().zip(totals).for_each(|(out, total)| *out += total)
                    }
                }
            }
        }
    }
}
