//! Products of many rows: how they are cut to fit the caches and shared among threads.
//!
//! One factor is packed into panels, a bounded number at a time. A task then takes a block of the
//! other factor's rows through the whole depth, widening one slab of it at a time, so its sums stay
//! in the cache and are rounded and written once. No sum's order depends on the number of threads.

use std::ops::Range;

use super::matrix::{Blocks, Matrix, piece, pieces};
use super::scratch::Scratch;
use super::tile::{self, Block, TILE_ROWS, Update};
use super::vector::{LANES, Lanes};
use crate::parallel::{self, Shared};

/// The depth of a slab: a panel's share of it fills half of the first cache.
const SLAB: usize = 256;
/// The rows of a task, whose slab and sums share the second cache.
const BLOCK_ROWS: usize = 96;
/// Tasks start at multiples of this many rows, which suits every tile and every packed format.
const ROW_STEP: usize = 48;
/// The most panels in a task.
const TASK_PANELS: usize = 24;
/// The least multiply-adds that are worth a task.
pub const TASK_WORK: usize = 1 << 17;

/// A factor, seen as rows that run along the depth.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    source: &'a dyn Blocks,
    /// Whether the rows are the source's columns.
    transposed: bool,
}

impl<'a> Factor<'a> {
    pub fn rows_of(source: &'a dyn Blocks) -> Self {
        Self { source, transposed: false }
    }

    pub fn columns_of(source: &'a dyn Blocks) -> Self {
        Self { source, transposed: true }
    }

    /// The rows of `matrix`, to be read in its cheaper order, for which `turned` is the transpose.
    pub fn cheapest(matrix: &'a Matrix, turned: &'a Matrix) -> Self {
        if matrix.is_column_major() { Self::columns_of(turned) } else { Self::rows_of(matrix) }
    }

    fn rows(&self) -> usize {
        self.source.shape()[usize::from(self.transposed)]
    }

    /// Puts a block in `out`, with its rows `stride` apart.
    fn read(&self, rows: Range<usize>, depth: Range<usize>, out: &mut [f32], stride: usize) {
        if self.transposed {
            self.source.read_transposed(depth, rows, out, stride);
        } else {
            self.source.read(rows, depth, out, stride);
        }
    }

    /// Puts up to sixteen rows in `panel`, with zeros in the other lanes.
    fn pack(&self, rows: Range<usize>, depth: Range<usize>, panel: &mut [Lanes]) {
        if rows.len() < LANES {
            panel.fill([0.0; LANES]);
        }
        let turned = Self { transposed: !self.transposed, ..*self };
        turned.read(depth, rows, panel.as_flattened_mut(), LANES);
    }

    /// Puts `rows` in as many panels as they need.
    pub fn pack_all(&self, rows: Range<usize>, depth: Range<usize>, panels: &mut [Lanes]) {
        // Neighbouring panels of a transposed factor share pages, so it is walked across them.
        let steps = if self.transposed && rows.len() > LANES { 32 } else { depth.len() };
        for part in pieces(0..depth.len(), steps) {
            for (panel, rows) in pieces(rows.clone(), LANES).enumerate() {
                let out = &mut panels[panel * depth.len()..][part.clone()];
                self.pack(rows, depth.start + part.start..depth.start + part.end, out);
            }
        }
    }

    /// Hints at part `index` of `parts` of a block.
    fn prefetch(&self, rows: &Range<usize>, depth: &Range<usize>, index: usize, parts: usize) {
        let (lines, span) = if self.transposed { (depth, rows) } else { (rows, depth) };
        self.source.prefetch(piece(lines, lines.len().div_ceil(parts), index), span.clone());
    }
}

/// Sets `out[i][j]` to the product of row `i` of `a` and row `j` of `b` over `depth`, packing
/// whichever factor makes that cheaper.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply_either_way(a: Factor, b: Factor, depth: Range<usize>, out: Matrix) {
    // Rough cycles for sixteen of each thing.
    const COPY: usize = 3;
    const TRANSPOSE: usize = 6;
    let cost = |block: Factor, packed: Factor, out: Matrix| {
        let (rows, lanes) = (block.rows(), packed.rows());
        let multiplying = rows.next_multiple_of(TILE_ROWS) * lanes.next_multiple_of(LANES);
        let slabs = rows * lanes.div_ceil(TASK_PANELS * LANES);
        let widening = slabs * (COPY + usize::from(block.transposed) * TRANSPOSE);
        let packing = lanes * (2 * COPY + usize::from(!packed.transposed) * TRANSPOSE);
        let writing = rows * lanes * usize::from(!out.has_dense_rows()) * TRANSPOSE;
        (multiplying + widening + packing).saturating_mul(depth.len()).saturating_add(writing)
    };
    let turned = out.transposed();
    let (block, packed, out) =
        if cost(a, b, out) <= cost(b, a, turned) { (a, b, out) } else { (b, a, turned) };
    // SAFETY: the caller's promise.
    unsafe { multiply(block, packed, depth, out) };
}

/// Sets `out[i][j]` to the product of row `i` of `block` and row `j` of `packed` over `depth`,
/// which is not empty. Only slabs of `block` are ever widened.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply(block: Factor, packed: Factor, depth: Range<usize>, out: Matrix) {
    for lanes in batches(packed.rows(), depth.len() * size_of::<Lanes>()) {
        let panels = pack(packed, &lanes, &depth);
        let sum = |rows: Range<usize>, chosen: Range<usize>, sums: &mut [Lanes]| {
            let panels = &panels[chosen.start * depth.len()..chosen.end * depth.len()];
            sum_block(block, rows, &depth, panels, sums);
        };
        // SAFETY: the caller's promise.
        unsafe { for_each_block(out.with_cols(lanes), depth.len(), TILE_ROWS, &sum) };
    }
}

/// The even runs of `lanes` rows to pack at a time, when a panel takes `panel_bytes`.
pub fn batches(lanes: usize, panel_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    const CACHED_BYTES: usize = 2 << 20;
    const MOST_BYTES: usize = 32 << 20;
    let most = (CACHED_BYTES / panel_bytes).max(TASK_PANELS).min(MOST_BYTES / panel_bytes).max(1);
    pieces(0..lanes, even_share(lanes.div_ceil(LANES), most) * LANES)
}

/// The size of the fewest nearly equal parts of `total` that are at most `most`.
pub fn even_share(total: usize, most: usize) -> usize {
    if total <= most { total } else { total.div_ceil(total.div_ceil(most)) }
}

fn pack(factor: Factor, lanes: &Range<usize>, depth: &Range<usize>) -> Scratch<Lanes> {
    let count = lanes.len().div_ceil(LANES);
    let mut panels = Scratch::new(count * depth.len());
    let shared = Shared::new(panels.as_mut_ptr());
    parallel::for_ranges(count, (TASK_WORK / 8).div_ceil(depth.len() * LANES), &|chosen| {
        // SAFETY: each task has its own panels.
        let out = unsafe { shared.slice(chosen.start * depth.len(), chosen.len() * depth.len()) };
        let rows =
            lanes.start + chosen.start * LANES..lanes.end.min(lanes.start + chosen.end * LANES);
        factor.pack_all(rows, depth.clone(), out);
    });
    panels
}

fn sum_block(
    factor: Factor,
    rows: Range<usize>,
    depth: &Range<usize>,
    panels: &[Lanes],
    sums: &mut [Lanes],
) {
    let count = panels.len() / depth.len();
    let (height, stride) = (sums.len() / count, Block::stride_for(depth.len().min(SLAB)));
    let mut values = Scratch::new(height * stride);
    // Stale values could be subnormal, which is slow on some processors.
    values[rows.len() * stride..].fill(0.0);
    for (index, slab) in pieces(depth.clone(), SLAB).enumerate() {
        factor.read(rows.clone(), slab.clone(), &mut values, stride);
        let part = |panel: usize, slab: usize| {
            &panels[panel * depth.len()..][piece(&(0..depth.len()), SLAB, slab)]
        };
        let next_slab = piece(depth, SLAB, index + 1);
        for (panel, sums) in sums.chunks_exact_mut(height).enumerate() {
            if !next_slab.is_empty() {
                factor.prefetch(&rows, &next_slab, panel, count);
            }
            let upcoming =
                if panel + 1 < count { part(panel + 1, index) } else { part(0, index + 1) };
            let block = Block { values: &values, stride };
            tile::multiply(block, part(panel, index), sums, Update::at(index), upcoming);
        }
    }
}

/// Sets the sums of some rows for some panels: for each panel, one vector a row, with the rows
/// padded to whole tiles.
pub type SumBlock<'a> = &'a (dyn Fn(Range<usize>, Range<usize>, &mut [Lanes]) + Sync);

/// Fills `out`, whose columns are the lanes of panels, with the sums that `sum` gives.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn for_each_block(out: Matrix, depth: usize, tile_rows: usize, sum: SumBlock) {
    let (rows, panels) = (0..out.rows(), 0..out.cols().div_ceil(LANES));
    let work = (out.rows() * out.cols()).saturating_mul(depth);
    let wanted = (work / TASK_WORK).clamp(1, 4 * parallel::threads());
    let mut width = even_share(panels.len(), TASK_PANELS);
    let tasks =
        |height: usize, width: usize| rows.len().div_ceil(height) * panels.len().div_ceil(width);
    let height = if tasks(BLOCK_ROWS, width) < wanted { ROW_STEP } else { BLOCK_ROWS };
    while width > 2 && 2 * tasks(height, width) < wanted {
        width = width.div_ceil(2);
    }
    let blocks = rows.len().div_ceil(height);
    let run = |task: usize| {
        let (rows, panels) =
            (piece(&rows, height, task % blocks), piece(&panels, width, task / blocks));
        let padded = rows.len().next_multiple_of(tile_rows);
        let mut sums = Scratch::new(panels.len() * padded);
        sum(rows.clone(), panels.clone(), &mut sums);
        for (panel, sums) in panels.zip(sums.chunks_exact(padded)) {
            let part = out.block(rows.clone(), piece(&(0..out.cols()), LANES, panel));
            // SAFETY: each task has its own rows of its own panels.
            unsafe { part.write(sums.as_flattened(), LANES) };
        }
    };
    if wanted == 1 {
        (0..tasks(height, width)).for_each(run);
    } else {
        parallel::for_each(tasks(height, width), &run);
    }
}

/// Calls `product` to fill `out` over the whole of `depth`. A long product with a small result is
/// cut along its depth, which gives the threads something to share and keeps each sum short.
///
/// # Safety
/// As for [`Matrix::write`] on `out`. `product` has each matrix that it is given to itself.
pub unsafe fn split_depth(
    depth: usize,
    out: Matrix,
    product: &(dyn Fn(Range<usize>, Matrix) + Sync),
) {
    const SMALL_RESULT: usize = 128 * 128;
    const LEAST_PART: usize = 2048;
    const MOST_PARTS: usize = 128;
    let size = out.rows() * out.cols();
    if depth < 2 * LEAST_PART || size > SMALL_RESULT || out.rows().max(out.cols()) > 4 * BLOCK_ROWS
    {
        return product(0..depth, out);
    }
    let part =
        (TASK_WORK / 4 / size).max(LEAST_PART).max(depth / MOST_PARTS).next_multiple_of(SLAB);
    let parts = depth.div_ceil(part);
    let mut sums = Scratch::new(parts * size);
    let all = Matrix::from_slice(&mut sums, [parts * out.rows(), out.cols()]);
    parallel::for_each(parts, &|index| {
        let own = all.with_rows(piece(&(0..all.rows()), out.rows(), index));
        product(piece(&(0..depth), part, index), own);
    });
    let (total, others) = sums.split_at_mut(size);
    for other in others.chunks_exact(size) {
        total.iter_mut().zip(other).for_each(|(total, other)| *total += other);
    }
    // SAFETY: the caller's promise.
    unsafe { out.write(total, out.cols()) };
}
