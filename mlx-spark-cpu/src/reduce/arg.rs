//! The position of the first extreme element of each lane.

use mlx_spark_array::{Dtype, ReduceOp, Result, Tensor};

use super::Loops;
use crate::layout::{Batch, Lanes};
use crate::number::{Number, compute_dtype, with_number};

/// The extreme of each block is found with vectors, and only the best block is searched.
const BLOCK: usize = 512;
const PROBE: usize = 16;

pub(crate) fn arg_reduce(max: bool, axis: usize, input: &Tensor, output: &Tensor) -> Result<()> {
    let dtype = compute_dtype(input.dtype());
    let loops = Loops::new(if max { ReduceOp::Max } else { ReduceOp::Min }, dtype);
    Lanes { input, output, axis, dtypes: (dtype, Dtype::U32), cost: 1 }.run(&|batch| {
        with_number!(dtype, T => locate::<T>(batch, max, &loops));
        Ok(())
    })
}

fn locate<T: Number>(batch: &mut Batch, max: bool, loops: &Loops) {
    let extreme = |block: &[T]| {
        let mut extreme = block[0];
        // SAFETY: the loops are for `T`, and this is one run with room for its result.
        unsafe { (loops.fold)((&raw mut extreme).cast(), block.as_ptr().cast(), 1, block.len()) };
        extreme
    };
    for (_, lane, result) in batch.lanes::<T, u32>() {
        let (mut best, mut start) = (lane[0], 0);
        for (index, block) in lane.chunks(BLOCK).enumerate() {
            if best.is_nan() {
                break;
            }
            let candidate = extreme(block);
            if candidate.is_nan() || if max { best.less(candidate) } else { candidate.less(best) } {
                (best, start) = (candidate, index * BLOCK);
            }
        }
        let matches = |x: &T| (*x == best) | x.is_nan();
        let misses = |probe: &&[T; PROBE]| !probe.iter().fold(false, |any, x| any | matches(x));
        start += PROBE * lane[start..].as_chunks().0.iter().take_while(misses).count();
        result[0] = (start + lane[start..].iter().take_while(|x| !matches(x)).count()) as u32;
    }
}
