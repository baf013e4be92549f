//! Sorting and partitioning along an axis.
//!
//! Each element becomes an integer with its sort key above its position. Sorting those integers by
//! any method is then a stable sort of the elements.

use mlx_spark_array::{Complex32, Dtype, Result, Tensor};

use crate::layout::{Batch, Lanes};
use crate::memory::Scratch;
use crate::number::{Number, compute_dtype};

/// Below this length, clearing and summing a radix sort's counters costs more than comparing.
const SHORTEST_RADIX: usize = 192;

pub(crate) fn sort(
    axis: usize,
    indices: bool,
    kth: Option<usize>,
    input: &Tensor,
    output: &Tensor,
) -> Result<()> {
    let dtype = compute_dtype(input.dtype());
    let request = Request { len: input.shape()[axis], indices, kth };
    let dtypes = (dtype, if indices { Dtype::U32 } else { dtype });
    Lanes { input, output, axis, dtypes, cost: 32 }.run(&|batch| match dtype {
        Dtype::Bool => request.run::<u8, u64>(batch),
        Dtype::I32 => request.run::<i32, u64>(batch),
        Dtype::U32 => request.run::<u32, u64>(batch),
        Dtype::F32 => request.run::<f32, u64>(batch),
        Dtype::I64 => request.run::<i64, u128>(batch),
        Dtype::U64 => request.run::<u64, u128>(batch),
        Dtype::F64 => request.run::<f64, u128>(batch),
        _ => request.run::<Complex32, u128>(batch),
    })
}

/// A key above a 32-bit position.
trait Entry: bytemuck::Pod + Ord {
    const KEY_BYTES: usize;
    fn new(key: u64, position: usize) -> Self;
    fn position(self) -> u32;
    fn digit(self, byte: usize) -> usize;
}

macro_rules! entries {
    ($($type:ty: $key_bytes:literal),+) => {$(
        impl Entry for $type {
            const KEY_BYTES: usize = $key_bytes;

            #[inline(always)]
            fn new(key: u64, position: usize) -> Self {
                Self::from(key) << 32 | position as Self
            }

            #[inline(always)]
            fn position(self) -> u32 {
                self as u32
            }

            #[inline(always)]
            fn digit(self, byte: usize) -> usize {
                usize::from((self >> (32 + 8 * byte)) as u8)
            }
        }
    )+};
}

entries!(u64: 4, u128: 8);

struct Request {
    len: usize,
    indices: bool,
    kth: Option<usize>,
}

impl Request {
    fn run<T: Number, E: Entry>(&self, batch: &mut Batch) -> Result<()> {
        let by_radix = self.kth.is_none() && self.len >= SHORTEST_RADIX;
        let mut space = Scratch::<E>::new(if by_radix { 2 * self.len } else { self.len })?;
        if self.indices {
            for (_, values, positions) in batch.lanes::<T, u32>() {
                for (position, entry) in positions.iter_mut().zip(self.order(values, &mut space)) {
                    *position = entry.position();
                }
            }
        } else {
            for (_, values, sorted) in batch.lanes::<T, T>() {
                for (value, entry) in sorted.iter_mut().zip(self.order(values, &mut space)) {
                    *value = values[entry.position() as usize];
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn order<'a, T: Number, E: Entry>(&self, values: &[T], space: &'a mut [E]) -> &'a [E] {
        let (entries, spare) = space.split_at_mut(values.len());
        for (position, (entry, value)) in entries.iter_mut().zip(values).enumerate() {
            *entry = E::new(value.sort_key(), position);
        }
        match self.kth {
            Some(kth) => _ = entries.select_nth_unstable(kth),
            None if spare.is_empty() => entries.sort_unstable(),
            None => return radix_sort(entries, spare),
        }
        entries
    }
}

/// Sorts by one byte of the key at a time, lowest first, skipping bytes that all keys share.
#[inline(never)]
fn radix_sort<'a, E: Entry>(mut entries: &'a mut [E], mut spare: &'a mut [E]) -> &'a [E] {
    let mut counts = [[0u32; 256]; 8];
    for entry in entries.iter() {
        for (byte, counts) in counts[..E::KEY_BYTES].iter_mut().enumerate() {
            counts[entry.digit(byte)] += 1;
        }
    }
    for (byte, next) in counts[..E::KEY_BYTES].iter_mut().enumerate() {
        if next[entries[0].digit(byte)] as usize == entries.len() {
            continue;
        }
        let mut start = 0;
        for count in next.iter_mut() {
            start += std::mem::replace(count, start);
        }
        for entry in entries.iter() {
            let place = &mut next[entry.digit(byte)];
            spare[*place as usize] = *entry;
            *place += 1;
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    entries
}
