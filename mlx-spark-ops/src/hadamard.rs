//! The Walsh-Hadamard transform, as products with small dense factors.

use crate::prelude::*;

/// The largest Sylvester factor applied in one product. Larger factors waste arithmetic and
/// smaller ones waste passes over memory.
const LARGEST_FACTOR: usize = 64;

/// Hadamard matrices whose order is not a power of two. Bit `j` of a row is set where entry `j`
/// is -1. Rotated weights are portable only if these are the matrices that MLX uses.
#[rustfmt::skip]
const IRREGULAR: [&[u32]; 3] = [
    &[0x002, 0xaab, 0x3c8, 0x96e, 0xf20, 0x5ba, 0xc8c, 0x6e6, 0x23c, 0xb96, 0x8f0, 0xe5a],
    &[
        0x933de, 0x2e3bd, 0x5477b, 0xa0ef7, 0x499ef, 0x637c1, 0xc6ba2, 0x8d764, 0x1aee8, 0x359f0,
        0x0fa53, 0x174a7, 0x26d4e, 0x45e9c, 0x83d39, 0xf7a6d, 0xef4fa, 0xdedd5, 0xbdf8b, 0x7bf36,
    ],
    &[
        0xcd69e7e, 0x9ad7c7d, 0x37ab8fb, 0x6d571f7, 0xd8ae3ef, 0xb3587df, 0x66b4f3f,
        0xb467f43, 0x6acbe87, 0xd593d8e, 0xab27b9c, 0x564f7b8, 0xac9aff0, 0x5b31fe1,
        0x87fb325, 0x0ff66ca, 0x1decd95, 0x39ddb2a, 0x71bf654, 0xe17eca9, 0xc2fd9d2,
        0xfcf1299, 0xfbe2532, 0xf7c4ae4, 0xef8d549, 0xdf1ea13, 0xbe3d4a6, 0x7e7a94c,
    ],
];

/// Multiplies the last axis by a Hadamard matrix and by `scale`.
///
/// The length must be a power of two, or 12, 20 or 28 times one. The default scale,
/// `1 / sqrt(length)`, makes the transform orthonormal.
pub fn hadamard_transform(a: &Array, scale: Option<f64>) -> Result<Array> {
    const OP: &str = "hadamard_transform";
    let length = a.shape().last().copied().unwrap_or(1);
    let fits = |order: usize| length.is_multiple_of(order) && (length / order).is_power_of_two();
    let irregular = IRREGULAR.into_iter().find(|rows| fits(rows.len()));
    ensure!(
        fits(1) || irregular.is_some(),
        OP,
        "the last axis must have length 1, 12, 20 or 28 times a power of two, but has {length}"
    );

    let mut x = a.astype(accumulator(a.dtype()))?;
    let regular = length / irregular.map_or(1, <[u32]>::len);
    let mut done = 1;
    while done < regular {
        let order = (regular / done).min(LARGEST_FACTOR);
        x = apply_factor(&x, order, done, |i, j| (i & j).count_ones() % 2 == 1)?;
        done *= order;
    }
    if let Some(rows) = irregular {
        x = apply_factor(&x, rows.len(), done, |i, j| (rows[i] >> j) & 1 == 1)?;
    }
    let scaled = multiply(x, scale.unwrap_or(1.0 / (length as f64).sqrt()))?;
    scaled.reshape(a.shape())?.astype(a.dtype().to_inexact())
}

/// Applies one Kronecker factor to the elements that lie `stride` apart.
fn apply_factor(
    x: &Array,
    order: usize,
    stride: usize,
    is_negative: impl Fn(usize, usize) -> bool,
) -> Result<Array> {
    let entry = |cell: usize| if is_negative(cell / order, cell % order) { -1f32 } else { 1.0 };
    let entries: Vec<f32> = (0..order * order).map(entry).collect();
    let factor = vector(&entries)?.reshape(&[order, order])?;
    let count = x.size() / (order * stride);
    match stride {
        1 => matmul(&x.reshape(&[count, order])?, &matrix_transpose(&factor)?),
        _ => matmul(&factor, &x.reshape(&[count, order, stride])?),
    }
}
