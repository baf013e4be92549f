//! Launches each hot kernel once at the shapes of Qwen3.8-27B, for a profiler or the simulator's
//! counters to examine. The values are arbitrary.

use mlx_spark_array::Dtype::{self, BF16, F32, U32};
use mlx_spark_array::{
    Array, Attention, Device, FastOp, Kernel, QuantFormat, QuantMode, Result, eval,
};

const HIDDEN: usize = 5120;
const MLP: usize = 17_408;

fn filled(shape: &[usize], dtype: Dtype) -> Result<Array> {
    Array::constant(1, shape, dtype)?.contiguous()
}

fn launch(label: &str, kernel: Kernel, inputs: &[Array]) -> Result<()> {
    println!("{label}");
    eval(&Array::apply_many(kernel, inputs)?)
}

fn main() -> Result<()> {
    mlx_spark_cuda::install();
    Device::Gpu.set_default()?;

    let format = QuantFormat { mode: QuantMode::Affine, bits: 4, group_size: 64 };
    let (codes, scales) = (filled(&[MLP, HIDDEN / 8], U32)?, filled(&[MLP, HIDDEN / 64], BF16)?);
    for rows in [1, 16, 2048] {
        let inputs =
            [filled(&[rows, HIDDEN], BF16)?, codes.clone(), scales.clone(), scales.clone()];
        launch(
            &format!("4-bit product, {rows} rows"),
            Kernel::Fast(FastOp::QuantizedMatmul { format, transpose: true }),
            &inputs,
        )?;
    }
    let dense = filled(&[MLP, HIDDEN], BF16)?.transpose(&[1, 0])?;
    launch("BF16 product, 1 row", Kernel::Matmul, &[filled(&[1, HIDDEN], BF16)?, dense])?;

    let causal = Attention { scale: 0.0625, causal: true, window: None, mask: false, sinks: false };
    let cache = filled(&[1, 4, 4096, 256], BF16)?;
    for tokens in [1, 2048] {
        let inputs = [filled(&[1, 24, tokens, 256], BF16)?, cache.clone(), cache.clone()];
        launch(
            &format!("attention, {tokens} queries"),
            Kernel::Fast(FastOp::Attention(causal)),
            &inputs,
        )?;

        let (key, gate) = (filled(&[1, tokens, 16, 128], BF16)?, filled(&[1, tokens, 48], F32)?);
        let (value, state) =
            (filled(&[1, tokens, 48, 128], BF16)?, filled(&[1, 48, 128, 128], F32)?);
        launch(
            &format!("gated delta, {tokens} steps"),
            Kernel::Fast(FastOp::GatedDelta),
            &[key.clone(), key, value, gate.clone(), gate, state],
        )?;
    }
    Ok(())
}
