//! Quantized matrices: products, decoding and encoding.

use mlx_spark_array::{Array, Dtype, FastOp, Kernel, QuantFormat, QuantMode};
use mlx_spark_ops::fast::{definition, dispatch};

use crate::matmul::{row_products, summing, transposed};
use crate::support::*;

fn affine(bits: usize, group_size: usize) -> QuantFormat {
    QuantFormat { mode: QuantMode::Affine, bits, group_size }
}

fn formats() -> Vec<QuantFormat> {
    let floats = [(QuantMode::Mxfp4, 4, 32), (QuantMode::Mxfp8, 8, 32), (QuantMode::Nvfp4, 4, 16)];
    let integers =
        [(4, 64), (4, 32), (4, 128), (8, 64), (8, 128), (2, 32), (3, 64), (5, 128), (6, 32)];
    let integers = integers.into_iter().map(|(bits, group_size)| affine(bits, group_size));
    integers
        .chain(floats.map(|(mode, bits, group_size)| QuantFormat { mode, bits, group_size }))
        .collect()
}

/// The value of a small float with a sign, `exponent` bits and `mantissa` bits.
fn minifloat(code: u64, exponent: u32, mantissa: u32) -> f64 {
    let field = (code >> mantissa) as i32 & ((1 << exponent) - 1);
    let fraction = (code & ((1 << mantissa) - 1)) as f64 / f64::from(1 << mantissa);
    let power = field.max(1) - ((1 << (exponent - 1)) - 1);
    let sign = if code >> (exponent + mantissa) == 1 { -1.0 } else { 1.0 };
    sign * (f64::from(field.min(1)) + fraction) * 2f64.powi(power)
}

/// A random quantized matrix with values of about unit size, packed on the host.
struct Packed {
    parts: Vec<Array>,
    /// Each value's scaled code, and its bias.
    terms: Vec<(f64, f64)>,
}

impl Packed {
    fn random(format: QuantFormat, [rows, cols]: [usize; 2], dtype: Dtype, layout: Layout) -> Self {
        let (QuantFormat { mode, bits, group_size }, mut rng) = (format, Rng(7));
        let (mut words, mut terms) = (vec![0u32; rows * cols * bits / 32], Vec::new());
        let (mut scales, mut biases) = (Vec::new(), Vec::new());
        for _ in 0..rows * cols / group_size {
            let (byte, step) =
                (rng.bits() % 4, rounded(rng.real() / f64::from(1 << (bits - 1)), dtype).to_f64());
            let (stored, scale) = match mode {
                QuantMode::Affine => (step, step),
                QuantMode::Mxfp4 => ((122 + byte) as f64, 2f64.powi(byte as i32 - 5)),
                QuantMode::Mxfp8 => ((117 + byte) as f64, 2f64.powi(byte as i32 - 10)),
                QuantMode::Nvfp4 => ((7 + 9 * byte) as f64, minifloat(7 + 9 * byte, 4, 3)),
            };
            let middle = -scale * f64::from(1 << (bits - 1)) + rng.real() / 8.0;
            let bias =
                if mode == QuantMode::Affine { rounded(middle, dtype).to_f64() } else { 0.0 };
            for _ in 0..group_size {
                let code = rng.bits() % (1 << bits);
                let (code, value) = match mode {
                    QuantMode::Affine => (code, code as f64),
                    // The two codes for NaN become zeros.
                    QuantMode::Mxfp8 if code & 127 == 127 => (0, 0.0),
                    QuantMode::Mxfp8 => (code, minifloat(code, 4, 3)),
                    QuantMode::Mxfp4 | QuantMode::Nvfp4 => (code, minifloat(code, 2, 1)),
                };
                let (word, shifted) = (terms.len() * bits / 32, code << (terms.len() * bits % 32));
                words[word] |= shifted as u32;
                if shifted >> 32 != 0 {
                    words[word + 1] |= (shifted >> 32) as u32;
                }
                terms.push((scale * value, bias));
            }
            scales.push(stored);
            biases.push(bias);
        }
        let scale_dtype = if mode == QuantMode::Affine { dtype } else { Dtype::U8 };
        let groups = [scales, biases]
            .map(|part| Input::new(&part, &[rows, cols / group_size], scale_dtype, layout));
        let codes = Input::new(&words, &[rows, cols * bits / 32], Dtype::U32, layout);
        let parts =
            [codes].into_iter().chain(groups).take(format.parts()).map(|part| part.array).collect();
        Self { parts, terms }
    }

    fn values(&self) -> Vec<f64> {
        self.terms.iter().map(|(scaled, bias)| scaled + bias).collect()
    }

    fn multiply(&self, x: &Array, format: QuantFormat, transpose: bool) -> Array {
        let inputs: Vec<_> = [x].into_iter().chain(&self.parts).collect();
        apply(Kernel::Fast(FastOp::QuantizedMatmul { format, transpose }), &inputs)
    }
}

/// The `scale` for a product. In half precision a kernel may round each weight to that dtype, and
/// such errors add up as a random walk does. In float32 the biases may be summed apart, which
/// doubles the terms.
fn scale(depth: usize, dtype: Dtype) -> f64 {
    if dtype == Dtype::F32 { summing(2 * depth, dtype) } else { (depth as f64).sqrt() / 3.0 }
}

fn check(
    format: QuantFormat,
    transpose: bool,
    [rows, depth, cols]: [usize; 3],
    dtype: Dtype,
    layout: Layout,
) {
    let x = Input::random(&[rows, depth], dtype, layout, 8);
    let shape = if transpose { [cols, depth] } else { [depth, cols] };
    let weights = Packed::random(
        format,
        shape,
        dtype,
        if layout == Layout::Broadcast { Layout::Dense } else { layout },
    );
    let values = if transpose { weights.values() } else { transposed(&weights.values(), cols) };
    let label = format!("{format:?}, transpose {transpose}, {rows} x {depth} x {cols}, {layout:?}");
    let got = weights.multiply(&x.array, format, transpose);
    assert_close(label, &got, &row_products(&x.reals(), &values, depth), scale(depth, dtype));
}

#[test]
fn every_format() {
    for format in formats() {
        for (dtype, rows) in [(Dtype::BF16, 1), (Dtype::F32, 2), (Dtype::F16, 18), (Dtype::F32, 18)]
        {
            check(format, true, [rows, 256, 11], dtype, Layout::Dense);
        }
        check(format, true, [3, format.group_size, 1], Dtype::BF16, Layout::Dense);
        check(format, false, [1, 21, 128], Dtype::BF16, Layout::Dense);
        check(format, false, [18, 9, 128], Dtype::F32, Layout::Dense);
    }
}

#[test]
fn every_number_of_rows() {
    for format in [affine(4, 64), affine(8, 64)] {
        for rows in [1, 2, 3, 4, 5, 12, 13] {
            check(format, true, [rows, 128, 53], Dtype::BF16, Layout::Dense);
        }
        check(format, true, [1, 128, 53], Dtype::F32, Layout::Dense);
    }
}

#[test]
fn long_rows_and_many_of_them() {
    // More groups than a vector has lanes, and more than one slab, task and batch of panels.
    for size in [[1, 1216, 131], [3, 1216, 7], [17, 1216, 6], [35, 64, 101], [400, 64, 5]] {
        check(affine(4, 64), true, size, Dtype::BF16, Layout::Dense);
    }
    let nvfp4 = formats().pop().unwrap();
    check(nvfp4, true, [14, 592, 5], Dtype::BF16, Layout::Dense);
    check(nvfp4, true, [2, 592, 5], Dtype::BF16, Layout::Dense);
    check(affine(4, 64), true, [17, 576, 50], Dtype::F32, Layout::Dense);
    check(affine(4, 64), false, [17, 270, 192], Dtype::BF16, Layout::Dense);
}

#[test]
fn every_layout() {
    for (layout, rows) in Layout::ALL.into_iter().flat_map(|layout| [(layout, 2), (layout, 17)]) {
        check(affine(4, 64), true, [rows, 128, 6], Dtype::BF16, layout);
        check(affine(4, 64), false, [rows, 6, 128], Dtype::F32, layout);
    }
}

#[test]
fn extreme_activations_stay_in_their_rows() {
    let (format, depth) = (affine(8, 128), 256);
    let weights = Packed::random(format, [5, depth], Dtype::BF16, Layout::Dense);
    for rows in [5, 17] {
        let mut x = Input::random(&[rows, depth], Dtype::BF16, Layout::Dense, 9).reals();
        let sizes = [f64::NAN, 2f64.powi(100), 2f64.powi(-90), 0.0];
        for (row, size) in x.chunks_mut(depth).zip(sizes) {
            row.iter_mut().for_each(|value| *value = value.signum() * size);
        }
        let got = reals(&scalars(&weights.multiply(
            &array(&x, &[rows, depth], Dtype::BF16),
            format,
            true,
        )));
        let expected = row_products(&x, &weights.values(), depth);
        for (row, (got, expected)) in got.chunks(5).zip(expected.chunks(5)).enumerate() {
            let scale = 2.0 * sizes.get(row).unwrap_or(&1.0) * scale(depth, Dtype::BF16);
            assert_close(
                format!("row {row} of {rows}"),
                &array(got, &[5], Dtype::BF16),
                expected,
                scale,
            );
        }
    }
}

#[test]
fn decoding_rounds_the_product_and_then_the_sum() {
    for (format, dtype) in formats().into_iter().zip(FLOATS.into_iter().cycle()) {
        let weights = Packed::random(format, [3, 640], dtype, Layout::Dense);
        let expected: Vec<_> = weights
            .terms
            .iter()
            .map(|&(scaled, bias)| rounded(scaled, dtype).to_f64() + bias)
            .collect();
        let got = dispatch(FastOp::Dequantize(format, dtype), &weights.parts).unwrap();
        assert_exact(format!("{format:?}"), &got[0], &expected);
    }
}

#[test]
fn encoding_matches_its_definition() {
    let affine = formats().into_iter().filter(|format| format.mode == QuantMode::Affine);
    for ((format, dtype), layout) in
        affine.zip(FLOATS.into_iter().cycle()).zip(Layout::ALL.into_iter().cycle())
    {
        let mut values = Input::random(&[6, 256], dtype, Layout::Dense, 10).reals();
        values[256..384].fill(0.0);
        values[384..512].fill(-0.75);
        values[512..768].iter_mut().for_each(|value| *value = value.abs() + 2.0);
        let input = [Input::new(&values, &[2, 3, 256], dtype, layout).array];
        let op = FastOp::Quantize(format);
        for (got, expected) in
            dispatch(op.clone(), &input).unwrap().iter().zip(definition(&op, &input).unwrap())
        {
            assert_exact(format!("{format:?}"), got, &scalars(&expected));
        }
    }
}
