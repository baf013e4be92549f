//! Packs small codes into `uint32` words, as one little-endian bit stream a row.

use crate::prelude::*;

/// Packs the last axis of `codes`, each of which is below `2^bits`.
pub(super) fn pack(codes: &Array, bits: usize) -> Result<Array> {
    let (unit, dtype) = storage_unit(bits);
    view(&regroup(codes, bits, unit)?.astype(dtype)?, Dtype::U32)
}

/// The unsigned codes in the last axis of `words`.
pub(super) fn unpack(words: &Array, bits: usize) -> Result<Array> {
    let (unit, dtype) = storage_unit(bits);
    regroup(&view(words, dtype)?, unit, bits)
}

/// The unit to read and write in. Codes that straddle words go through bytes, because eight of
/// them fill a whole number of bytes and fit in 64 bits.
fn storage_unit(bits: usize) -> (usize, Dtype) {
    if bits < 8 && bits.is_power_of_two() { (32, Dtype::U32) } else { (8, Dtype::U8) }
}

/// Reads the last axis as a stream of `from`-bit fields and cuts it into `to`-bit fields.
fn regroup(fields: &Array, from: usize, to: usize) -> Result<Array> {
    if from == to {
        return Ok(fields.clone());
    }
    let block_bits =
        if from.max(to).is_multiple_of(from.min(to)) { from.max(to) } else { from * to };
    let dtype = if block_bits <= 32 { Dtype::U32 } else { Dtype::U64 };
    let shifts = |width: usize| multiply(iota(block_bits / width, dtype)?, width as i64);
    let mut shape = fields.shape().to_vec();
    let last = shape.len() - 1;
    let blocks = shape[last] * from / block_bits;
    let split = [&shape[..last], &[blocks, block_bits / from]].concat();
    shape[last] = blocks * (block_bits / to);

    let mut stream = fields.astype(dtype)?.reshape(&split)?;
    if from < block_bits {
        stream = sum(&left_shift(stream, shifts(from)?)?, -1, true)?;
    }
    if to < block_bits {
        stream = bitwise_and(right_shift(stream, shifts(to)?)?, (1i64 << to) - 1)?;
    }
    stream.reshape(&shape)
}
