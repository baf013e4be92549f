//! Walking and moving strided data. Nothing here knows what an element means, only its width, and
//! all strides are in bytes.

mod block;
mod lanes;
mod nest;
mod tiling;
mod transpose;

pub(crate) use block::{Block, with_width};
pub(crate) use lanes::{Batch, Lanes};
pub(crate) use nest::Nest;
pub(crate) use tiling::Tiling;

use mlx_spark_array::Tensor;

use crate::memory::Stack;
use crate::parallel;

/// The elements that a copy moves at a time: a transposed tile still fits the first-level cache.
const COPY_TILE: usize = 4096;

/// The distance in bytes between neighbours on an axis.
#[inline]
pub(crate) fn byte_stride(tensor: &Tensor, axis: usize) -> isize {
    tensor.strides()[axis].wrapping_mul(tensor.dtype().size() as isize)
}

/// Whether lines this far apart fall into only a few sets of the cache.
fn is_aliasing(stride: isize) -> bool {
    stride != 0 && stride % 1024 == 0
}

/// Copies `source` into `target`, which has its shape and width, and is ours to write.
pub(crate) fn copy(source: &Tensor, target: &Tensor) {
    if source.data::<u8>() == target.data() && source.strides() == target.strides() {
        return;
    }
    let width = target.dtype().size();
    let mut tiling = Tiling::new(std::slice::from_ref(target), std::slice::from_ref(source));
    tiling.cut(COPY_TILE);
    parallel::for_ranges(tiling.count(), parallel::grain(tiling.tile_size()), &|range| {
        let mut staging = Stack::<{ COPY_TILE * size_of::<u64>() }>::new();
        tiling.visit(range, |tile| {
            let (mut source, rows, columns) = (tile.block(1), tile.rows, tile.columns);
            if source.row_stride == width as isize && is_aliasing(source.column_stride) {
                // A transposition returns to each cache line several times, and these lines would
                // evict each other. So each is read once, into a dense tile.
                let dense = Block::dense(staging.address(), width, rows);
                // SAFETY: the tile is inside the source, and the staging has room for it.
                unsafe { source.transposed().copy_to(dense, width, columns, rows) };
                source = dense.transposed();
            }
            // SAFETY: a tile lies inside both tensors, which do not overlap, and tiles are disjoint.
            unsafe { source.copy_to(tile.block(0), width, rows, columns) };
        });
    });
}
