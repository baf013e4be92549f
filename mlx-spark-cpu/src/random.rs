//! Random bits from Threefry-2x32, the counter-based generator of Salmon, Moraes, Dror and Shaw.

use mlx_spark_array::Tensor;

use crate::layout::{Nest, byte_stride};
use crate::parallel::{self, Shared};
use crate::simd::vectorized_wide;

/// The work for one counter, in additions.
const COST: usize = 16;

/// Fills `output` as [`Kernel::RandomBits`](mlx_spark_array::Kernel::RandomBits) describes.
pub(crate) fn bits(count: usize, keys: &Tensor, output: &Tensor) {
    let last = keys.ndim() - 1;
    let mut nest = Nest::new(1);
    for axis in (0..last).rev() {
        nest.push(keys.shape()[axis], [byte_stride(keys, axis)]);
    }
    let (half, words) = (count.div_ceil(2), Shared::new(output.data::<u32>()));
    parallel::for_ranges(nest.count_from(0) * half, parallel::grain(COST), &|counters| {
        for row in counters.start / half..counters.end.div_ceil(half) {
            let first = counters.start.saturating_sub(row * half);
            let end = half.min(counters.end - row * half);
            let paired = end.min(count - half) - first;
            // SAFETY: the key is in its tensor, and the words of these counters are in the row-major
            // output and belong to no other task.
            let (key, low, high) = unsafe {
                let key = keys.data::<u32>().byte_offset(nest.offset(0, row, 0));
                let start = row * count + first;
                let key = [*key, *key.offset(keys.strides()[last])];
                (key, words.slice(start, end - first), words.slice(start + half, paired))
            };
            if let Some(unpaired) = low.get_mut(paired) {
                *unpaired = threefry(key, [(first + paired) as u32, 0])[0];
            }
            fill(key, [first as u32, (first + half) as u32], low, high);
        }
    });
}

fn fill(key: [u32; 2], first: [u32; 2], low: &mut [u32], high: &mut [u32]) {
    vectorized_wide(
        #[inline(always)]
        move || {
            for (i, (low, high)) in low.iter_mut().zip(high).enumerate() {
                [*low, *high] = threefry(key, [first[0] + i as u32, first[1] + i as u32]);
            }
        },
    );
}

#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let schedule = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let (mut a, mut b) = (counter[0].wrapping_add(key[0]), counter[1].wrapping_add(key[1]));
    for group in 0..5 {
        for rotation in ROTATIONS[group % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(schedule[(group + 1) % 3]);
        b = b.wrapping_add(schedule[(group + 2) % 3].wrapping_add(group as u32 + 1));
    }
    [a, b]
}
