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

use crate::parallel;

/// The elements that a copy moves at a time: a transposed tile still fits the first-level cache.
const COPY_TILE: usize = 4096;

/// The distance in bytes between neighbours on an axis.
#[inline]
pub(crate) fn byte_stride(tensor: &Tensor, axis: usize) -> isize {
    tensor.strides()[axis].wrapping_mul(tensor.dtype().size() as isize)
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
        tiling.visit(range, |tile| {
            // SAFETY: a tile lies inside both tensors, which do not overlap, and tiles are disjoint.
            unsafe { tile.block(1).copy_to(tile.block(0), width, tile.rows, tile.columns) };
        });
    });
}
