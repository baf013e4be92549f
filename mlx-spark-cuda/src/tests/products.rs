//! Dense and quantized products, and convolutions.

use mlx_spark_array::Dtype::*;
use mlx_spark_array::QuantMode::*;
use mlx_spark_array::{
    Array, BinaryOp, Conv, ConvAxis, Device, Dtype, FastOp, Kernel, QuantFormat, Result, binary,
    with_stream,
};

use super::{agree, assert_close, on_gpu, part, random, start, uniform, word};

pub fn dense() -> Result<()> {
    for dtype in [BF16, F32, F64, C64] {
        agree(Kernel::Matmul, &[&random(&[2, 19, 35], dtype), &random(&[2, 35, 17], dtype)])?;
        let (a, b) = (random(&[50, 41], dtype), random(&[41, 37], dtype));
        agree(Kernel::Matmul, &[&a, &b])?;
        agree(Kernel::Matmul, &[&b.transpose(&[1, 0])?, &part(&a, 0, 1..50)?.transpose(&[1, 0])?])?;
        agree(Kernel::Matmul, &[&random(&[2, 3, 34, 33], dtype), &random(&[2, 1, 33, 35], dtype)])?;
    }
    Ok(())
}

pub fn convolutions() -> Result<()> {
    let plain = ConvAxis { stride: 1, padding: (3, 0), kernel_dilation: 1, input_dilation: 1 };
    let odd = ConvAxis { stride: 2, padding: (-1, 2), kernel_dilation: 2, input_dilation: 3 };
    let run = |axes: &[ConvAxis], groups, x: &[usize], weights: &[usize], dtype| {
        agree(
            Kernel::Conv(Conv { axes: axes.into(), groups }),
            &[&random(x, dtype), &random(weights, dtype)],
        )
    };
    run(&[plain], 64, &[2, 9, 64], &[64, 4, 1], BF16)?;
    run(&[odd, plain], 5, &[2, 6, 7, 5], &[5, 3, 2, 1], F32)?;
    run(&[plain, odd], 2, &[2, 9, 8, 16], &[24, 3, 3, 8], BF16)?;
    run(&[odd, plain, plain], 1, &[1, 4, 3, 3, 3], &[2, 2, 2, 2, 3], F32)
}

/// The parts of a random `[n, k]` matrix.
fn quantized(format: QuantFormat, dtype: Dtype, n: usize, k: usize) -> Result<Vec<Array>> {
    let words: Vec<u32> = (0..n * k * format.bits / 32).map(|_| word()).collect();
    let mut codes = Array::from_slice(&words, &[n, k * format.bits / 32])?;
    if format.mode == Mxfp8 {
        // Clearing an exponent bit rules out NaN.
        codes = binary(BinaryOp::And, &codes, 0xbfbf_bfbf_u32)?;
    }
    let groups = [n, k / format.group_size];
    Ok(match format.mode {
        Affine => vec![codes, uniform(-0.02..0.02, &groups, dtype), random(&groups, dtype)],
        Nvfp4 => vec![codes, uniform(40.0..60.0, &groups, U8)],
        _ => vec![codes, uniform(124.0..128.0, &groups, U8)],
    })
}

fn product(format: QuantFormat, transpose: bool, x: &Array, parts: &[Array]) -> Result<Array> {
    on_gpu(
        Kernel::Fast(FastOp::QuantizedMatmul { format, transpose }),
        &[x].into_iter().chain(parts).collect::<Vec<_>>(),
    )
}

/// Compares with the CPU's dense product of the dequantized matrix.
fn check_quantized(
    format: QuantFormat,
    dtype: Dtype,
    transpose: bool,
    [m, n, k]: [usize; 3],
) -> Result<()> {
    let parts = quantized(format, dtype, n, k)?;
    let dequantize = Kernel::Fast(FastOp::Dequantize(format, dtype));
    let matrix =
        Array::apply(dequantize, &parts)?.transpose(if transpose { &[1, 0] } else { &[0, 1] })?;
    let x = random(&[m, matrix.shape()[0]], dtype);
    let expected = Array::apply(Kernel::Matmul, [&x, &matrix])?;
    assert_close(
        &product(format, transpose, &x, &parts)?,
        &expected,
        &(format, dtype, transpose, [m, n, k]),
    );
    Ok(())
}

/// A row's result is the same, bit for bit, alone and among up to 32.
fn check_rows_are_independent(x: &Array, apply: impl Fn(&Array) -> Result<Array>) -> Result<()> {
    let together = apply(x)?;
    for rows in [0..1, 31..32, 3..19] {
        assert_eq!(
            apply(&part(x, 0, rows.clone())?)?.to_bytes()?,
            part(&together, 0, rows)?.to_bytes()?
        );
    }
    Ok(())
}

pub fn quantizing() -> Result<()> {
    for (bits, group_size, dtype) in [(4, 64, BF16), (3, 32, F32), (8, 128, F16)] {
        let (format, x) =
            (QuantFormat { mode: Affine, bits, group_size }, random(&[9, 384], dtype));
        let round_trip = || {
            let mut arrays = Array::apply_many(Kernel::Fast(FastOp::Quantize(format)), [&x])?;
            arrays.push(Array::apply(Kernel::Fast(FastOp::Dequantize(format, dtype)), &arrays)?);
            arrays.iter().map(Array::to_bytes).collect::<Result<Vec<_>>>()
        };
        assert!(with_stream(Device::Gpu, round_trip)? == round_trip()?, "{format:?}");
    }
    Ok(())
}

pub fn weights() -> Result<()> {
    let format = |mode, bits, group_size| QuantFormat { mode, bits, group_size };
    let main = format(Affine, 4, 64);
    for shape in [[1, 21, 5184], [20, 35, 192], [70, 140, 320]] {
        check_quantized(main, BF16, true, shape)?;
    }
    // Enough blocks for the larger tile to be chosen.
    check_quantized(main, BF16, true, [128 * 2 * start().properties.multiprocessors - 3, 20, 64])?;
    check_quantized(main, BF16, false, [40, 24, 128])?;
    check_quantized(main, F32, true, [5, 24, 320])?;
    check_quantized(main, F32, true, [40, 24, 128])?;
    check_quantized(format(Affine, 8, 32), BF16, true, [33, 24, 96])?;
    check_quantized(format(Affine, 3, 32), BF16, true, [1, 24, 96])?;
    for format in [
        format(Affine, 4, 32),
        format(Affine, 8, 128),
        format(Mxfp4, 4, 32),
        format(Mxfp8, 8, 32),
        format(Nvfp4, 4, 16),
    ] {
        check_quantized(format, F16, true, [3, 24, 256])?;
    }

    let x = random(&[32, 1088], BF16);
    let parts = quantized(main, BF16, 40, 1088)?;
    check_rows_are_independent(&x, |x| product(main, true, x, &parts))?;
    let dense = random(&[40, 1088], BF16).transpose(&[1, 0])?;
    agree(Kernel::Matmul, &[&x, &dense])?;
    check_rows_are_independent(&x, |x| on_gpu(Kernel::Matmul, &[x, &dense]))?;
    agree(Kernel::Matmul, &[&random(&[1, 264], F32), &random(&[19, 264], F32).transpose(&[1, 0])?])
}
