use mlx_spark_array::{Array, Dtype, FastOp, QuantFormat, Result};
use mlx_spark_ops::{self as ops, fast};

use crate::{assert_close, sample};

fn formats() -> Result<Vec<QuantFormat>> {
    let affine =
        [1, 2, 3, 4, 5, 6, 8].map(|bits| ops::quant_format("affine", Some(32), Some(bits)));
    let floating = ["mxfp4", "mxfp8", "nvfp4"].map(|mode| ops::quant_format(mode, None, None));
    affine.into_iter().chain(floating).collect()
}

#[test]
fn codes_and_scales_are_those_of_mlx() -> Result<()> {
    mlx_spark_cpu::install();
    let values: Vec<f32> = (0..32).map(|i| (i * 37 % 64) as f32 / 8.0 - 2.5).collect();
    let w = Array::from_slice(&values, &[1, 32])?;
    let cases: [(&str, usize, &[u32], &[f32]); 7] = [
        ("affine", 1, &[0xa95ab52a], &[7.875]),
        ("affine", 3, &[0xb3f0d59f, 0x310d5d8a], &[-1.075]),
        ("affine", 4, &[0xe81a4c6f, 0x5d7193c5], &[-0.5375]),
        ("affine", 8, &[0x41d669ff, 0xf38618ae], &[-0.030890804]),
        ("mxfp4", 4, &[0xc2605a4c, 0x5c3616a4], &[127.0]),
        ("mxfp8", 8, &[0x76ea70f2, 0xf06a7900], &[121.0]),
        ("nvfp4", 4, &[0xd3706b5d, 0x6c4716a5], &[53.0, 54.0]),
    ];
    for (mode, bits, words, scales) in cases {
        let format = ops::quant_format(mode, (mode == "affine").then_some(32), Some(bits))?;
        let quantized = ops::quantize(&w, format, None)?;
        assert_eq!(&quantized.codes.to_vec::<u32>()?[..words.len()], words, "{format:?}");
        assert_eq!(quantized.scales.to_vec::<f32>()?, scales, "{format:?}");
    }
    Ok(())
}

#[test]
fn kernels_and_definitions_give_the_same_bytes() -> Result<()> {
    for dtype in [Dtype::F32, Dtype::BF16, Dtype::F16] {
        let w = [sample(&[9, 128], dtype, 1)?];
        for format in formats()? {
            let parts = fast::definition(&FastOp::Quantize(format), &w)?;
            for (fused, composed) in ops::quantize(&w[0], format, None)?.parts().iter().zip(&parts)
            {
                assert_eq!(fused.to_bytes()?, composed.to_bytes()?, "{format:?} of {dtype}");
            }
            let op = FastOp::Dequantize(format, dtype);
            let composed = fast::definition(&op, &parts)?[0].to_vec::<f32>()?;
            assert_eq!(
                fast::dispatch(op, &parts)?[0].to_vec::<f32>()?,
                composed,
                "{format:?} of {dtype}"
            );
        }
    }
    Ok(())
}

#[test]
fn every_fp8_code_survives_a_round_trip() -> Result<()> {
    mlx_spark_cpu::install();
    let codes: Vec<u8> = (0..255).collect();
    let values = ops::from_fp8(&Array::from_slice(&codes, &[255])?, Dtype::F32)?;
    assert_eq!(ops::to_fp8(&values)?.to_vec::<u8>()?, codes);
    let awkward = [1e-3f32, 2f32.powi(-10), 1.0625, 1.1875, 464.0, f32::INFINITY];
    assert_eq!(
        ops::to_fp8(&Array::from_slice(&awkward, &[6])?)?.to_vec::<u8>()?,
        [1, 0, 56, 58, 126, 126]
    );
    Ok(())
}

#[test]
fn routed_products_equal_one_product_for_each_index() -> Result<()> {
    let w = ops::quantize(&sample(&[3, 128, 128], Dtype::F32, 2)?, formats()?[3], None)?;
    let dense = ops::matrix_transpose(&ops::dequantize(&w, None)?)?;
    // Few indices, many that are spread out, and many that all choose one matrix.
    for chosen in [vec![2, -3], (0..23).map(|i| i * i % 3).collect(), vec![1; 11]] {
        let x = sample(&[chosen.len(), 2, 128], Dtype::F32, 3)?;
        let chosen = Array::from_slice(&chosen, &[chosen.len()])?;
        let expected = ops::matmul(&x, &ops::take(&dense, &chosen, 0)?)?.to_vec()?;
        assert_close(&ops::gather_mm(&x, &dense, None, Some(&chosen))?, &expected, 1e-4);
        assert_close(&ops::gather_qmm(&x, &w, None, Some(&chosen), true)?, &expected, 1e-3);
    }
    Ok(())
}
