//! GGML's quantized blocks, decoded as they are read.
//!
//! `d` is a block's scale and `m` its offset, both `float16`. The 256-value "K" blocks have a small
//! integer scale, and some a minimum, for each run of 16 or 32 values.

use std::sync::Arc;

use mlx_spark_array::{Array, Dtype, Result, Source, bail, f16};

use crate::{Input, LOAD};

/// How many blocks are read at a time.
const BATCH: usize = 4096;

pub(super) struct BlockFormat {
    code: u32,
    /// Values in a block.
    values: usize,
    /// Bytes in a block.
    bytes: usize,
    decoder: Decoder,
}

enum Decoder {
    /// The block is one affine group of `bits`-bit codes. Each function writes one part of it.
    Affine { bits: usize, codes: Repack, bias: Repack },
    /// The function gives the block's value at an index.
    Values(fn(&[u8], usize) -> f32),
}

type Repack = fn(&[u8], &mut [u8]);

const fn affine(code: u32, bytes: usize, bits: usize, codes: Repack, bias: Repack) -> BlockFormat {
    BlockFormat { code, values: 32, bytes, decoder: Decoder::Affine { bits, codes, bias } }
}

const fn dense(code: u32, values: usize, bytes: usize, at: fn(&[u8], usize) -> f32) -> BlockFormat {
    BlockFormat { code, values, bytes, decoder: Decoder::Values(at) }
}

static FORMATS: [BlockFormat; 10] = [
    affine(2, 18, 4, nibble_codes, |block, out| put(-8.0 * half(block, 0), out)), // Q4_0
    affine(3, 20, 4, nibble_codes, |block, out| put(half(block, 2), out)),        // Q4_1
    affine(8, 34, 8, byte_codes, |block, out| put(-128.0 * half(block, 0), out)), // Q8_0
    dense(6, 32, 22, |block, i| half(block, 0) * (five_bits(&block[2..], i) - 16.0)), // Q5_0
    dense(7, 32, 24, |block, i| half(block, 0) * five_bits(&block[4..], i) + half(block, 2)), // Q5_1
    dense(10, 256, 84, q2_k),
    dense(11, 256, 110, q3_k),
    dense(12, 256, 144, |block, i| scale_k(block, i, field(&block[16..], i, 4, 32))), // Q4_K
    dense(13, 256, 176, q5_k),
    dense(14, 256, 210, q6_k),
];

impl BlockFormat {
    pub fn find(code: u32) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.code == code)
    }

    /// The bytes that a tensor of a valid `shape` takes in the file.
    pub fn stored_bytes(&self, shape: &[usize]) -> Result<usize> {
        if !shape.last().is_some_and(|last| last.is_multiple_of(self.values)) {
            bail!(Format, LOAD, "has shape {shape:?}, but its blocks hold {} values", self.values);
        }
        Ok(shape.iter().product::<usize>() / self.values * self.bytes)
    }

    /// The arrays that hold the tensor whose blocks begin at `start`.
    pub fn arrays(
        &self,
        name: &str,
        shape: &[usize],
        input: &Input,
        start: u64,
    ) -> Result<Vec<(String, Array)>> {
        let part = |name: String, per_block: usize, dtype: Dtype, decode: Box<Decode>| {
            let mut shape = shape.to_vec();
            if let Some(last) = shape.last_mut() {
                *last = *last / self.values * per_block;
            }
            let (stored, decoded) = (self.bytes, per_block * dtype.size());
            let source = Blocks { input: input.clone(), start, stored, decoded, decode };
            Ok((name, Array::from_source(Arc::new(source), &shape, dtype)?))
        };
        let stem = name.strip_suffix(".weight").unwrap_or(name);
        match self.decoder {
            Decoder::Affine { bits, codes, bias } => Ok(vec![
                part(name.into(), bits, Dtype::U32, Box::new(codes))?,
                part(
                    format!("{stem}.scales"),
                    1,
                    Dtype::F16,
                    Box::new(|b, out| put(half(b, 0), out)),
                )?,
                part(format!("{stem}.biases"), 1, Dtype::F16, Box::new(bias))?,
            ]),
            Decoder::Values(at) => {
                let decode = move |block: &[u8], out: &mut [u8]| {
                    out.chunks_exact_mut(2).enumerate().for_each(|(i, out)| put(at(block, i), out));
                };
                Ok(vec![part(name.into(), self.values, Dtype::F16, Box::new(decode))?])
            }
        }
    }
}

type Decode = dyn Fn(&[u8], &mut [u8]) + Send + Sync;

/// Consecutive blocks of `stored` bytes, seen as blocks of `decoded` bytes.
struct Blocks {
    input: Input,
    start: u64,
    stored: usize,
    decoded: usize,
    decode: Box<Decode>,
}

impl Source for Blocks {
    fn read_at(&self, mut offset: usize, destination: &mut [u8]) -> Result<()> {
        for part in destination.chunks_mut(BATCH * self.decoded) {
            let (first, skip) = (offset / self.decoded, offset % self.decoded);
            let count = (skip + part.len()).div_ceil(self.decoded);
            let position = self.start + (first * self.stored) as u64;
            let blocks = self.input.read_vec(position, count * self.stored)?;
            let mut decoded = vec![0; count * self.decoded];
            for (block, out) in blocks.chunks(self.stored).zip(decoded.chunks_mut(self.decoded)) {
                (self.decode)(block, out);
            }
            part.copy_from_slice(&decoded[skip..][..part.len()]);
            offset += part.len();
        }
        Ok(())
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).into()
}

fn put(value: f32, out: &mut [u8]) {
    out.copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

/// Field `i`, of `bits` bits. GGML fills the lowest bits of `run` bytes, then the next bits of the
/// same bytes, and moves on once they are full.
fn field(bytes: &[u8], i: usize, bits: usize, run: usize) -> u8 {
    let (layer, per_byte) = (i / run, 8 / bits);
    (bytes[layer / per_byte * run + i % run] >> (layer % per_byte * bits)) & ((1 << bits) - 1)
}

/// Puts the 32 nibbles that end a block in the order of their values.
fn nibble_codes(block: &[u8], out: &mut [u8]) {
    let code = |i| field(&block[block.len() - 16..], i, 4, 16);
    out.iter_mut().enumerate().for_each(|(j, byte)| *byte = code(2 * j) | code(2 * j + 1) << 4);
}

/// Adds 128 to each signed byte.
fn byte_codes(block: &[u8], out: &mut [u8]) {
    out.iter_mut().zip(&block[2..]).for_each(|(code, signed)| *code = signed ^ 0x80);
}

/// A code from 32 high bits followed by 32 nibbles.
fn five_bits(bytes: &[u8], i: usize) -> f32 {
    f32::from(field(&bytes[4..], i, 4, 16) | field(bytes, i, 1, 1) << 4)
}

fn q2_k(block: &[u8], i: usize) -> f32 {
    let (scale, minimum) = (f32::from(block[i / 16] & 15), f32::from(block[i / 16] >> 4));
    half(block, 80) * scale * f32::from(field(&block[16..], i, 2, 32)) - half(block, 82) * minimum
}

fn q3_k(block: &[u8], i: usize) -> f32 {
    let scale = field(&block[96..], i / 16, 4, 8) | field(&block[104..], i / 16, 2, 4) << 4;
    let code = field(&block[32..], i, 2, 32) | field(block, i, 1, 32) << 2;
    half(block, 108) * (f32::from(scale) - 32.0) * (f32::from(code) - 4.0)
}

/// Applies the 6-bit scale and minimum of value `i`, which `Q4_K` and `Q5_K` pack into 12 bytes.
fn scale_k(block: &[u8], i: usize, code: u8) -> f32 {
    let (packed, run) = (&block[4..16], i / 32);
    let (scale, minimum) = if run < 4 {
        (packed[run] & 63, packed[run + 4] & 63)
    } else {
        let low = packed[run + 4];
        ((low & 15) | (packed[run - 4] >> 6) << 4, (low >> 4) | (packed[run] >> 6) << 4)
    };
    half(block, 0) * f32::from(scale) * f32::from(code) - half(block, 2) * f32::from(minimum)
}

fn q5_k(block: &[u8], i: usize) -> f32 {
    scale_k(block, i, field(&block[48..], i, 4, 32) | field(&block[16..], i, 1, 32) << 4)
}

fn q6_k(block: &[u8], i: usize) -> f32 {
    let code = field(block, i, 4, 64) | field(&block[128..], i, 2, 32) << 4;
    half(block, 208) * f32::from(block[192 + i / 16] as i8) * (f32::from(code) - 32.0)
}
