//! Attention, rotary positions and the gated delta rule.

use mlx_spark_array::Dtype::*;
use mlx_spark_array::{Array, Attention, Device, Dtype, FastOp, Kernel, Result, Rope, with_stream};

use super::{agree, on_gpu, part, random, uniform};

const CAUSAL: Attention =
    Attention { scale: 0.25, causal: true, window: None, mask: false, sinks: false };

fn kernel(attention: Attention) -> Kernel {
    Kernel::Fast(FastOp::Attention(attention))
}

/// Queries as a projection lays them out, and keys and values as the start of a longer cache.
fn operands(
    dtype: Dtype,
    [queries, keys]: [usize; 2],
    [key_size, value_size]: [usize; 2],
) -> Result<[Array; 3]> {
    let cache = |size| part(&random(&[1, 2, keys + 5, size], dtype), 2, 0..keys);
    Ok([
        random(&[1, queries, 6, key_size], dtype).transpose(&[0, 2, 1, 3])?,
        cache(key_size)?,
        cache(value_size)?,
    ])
}

pub fn attention() -> Result<()> {
    for (dtype, lengths, sizes) in [
        (BF16, [1, 300], [256, 256]),
        (BF16, [45, 70], [256, 256]),
        (F16, [50, 40], [72, 24]),
        (F32, [2, 270], [20, 70]),
    ] {
        agree(kernel(CAUSAL), &operands(dtype, lengths, sizes)?.each_ref())?;
    }
    for (dtype, mask_dtype, lengths) in
        [(BF16, Bool, [3, 600]), (BF16, BF16, [40, 140]), (F32, Bool, [34, 40])]
    {
        let [q, k, v] = operands(dtype, lengths, [32, 32])?;
        let mask = uniform(-2.0..2.0, &lengths, I32).astype(mask_dtype)?;
        let everything =
            Attention { causal: false, window: Some(20), mask: true, sinks: true, ..CAUSAL };
        agree(kernel(everything), &[&q, &k, &v, &mask, &random(&[6], dtype)])?;
    }

    // Verifying drafts together gives the bits of decoding them one by one, across the end of a span.
    let [q, k, v] = operands(BF16, [6, 259], [64, 64])?;
    let together = on_gpu(kernel(CAUSAL), &[&q, &k, &v])?;
    for query in [0, 2, 3, 5] {
        let seen = |cache| part(cache, 2, 0..254 + query);
        let alone =
            on_gpu(kernel(CAUSAL), &[&part(&q, 2, query..query + 1)?, &seen(&k)?, &seen(&v)?])?;
        assert_eq!(alone.to_bytes()?, part(&together, 2, query..query + 1)?.to_bytes()?);
    }
    Ok(())
}

pub fn rope() -> Result<()> {
    let x = random(&[2, 5, 11, 24], F32).transpose(&[0, 2, 1, 3])?;
    let offsets = Array::from_slice(&[0, 7], &[2])?;
    let rope = Rope { dims: 16, traditional: false, base: Some(1e7), scale: 1.0 };
    agree(Kernel::Fast(FastOp::Rope(rope)), &[&x, &offsets])?;
    let rope = Rope { traditional: true, base: None, scale: -0.5, ..rope };
    agree(Kernel::Fast(FastOp::Rope(rope)), &[&x, &offsets, &uniform(1.0..9.0, &[8], F32)])
}

fn delta_inputs(dtype: Dtype, steps: usize, key_size: usize, value_size: usize) -> [Array; 6] {
    let key = || uniform(-0.1..0.1, &[2, steps, 1, key_size], dtype);
    let gate = || uniform(0.5..1.0, &[2, steps, 2], F32);
    [
        key(),
        key(),
        random(&[2, steps, 2, value_size], dtype),
        gate(),
        gate(),
        random(&[2, 2, value_size, key_size], F32),
    ]
}

pub fn gated_delta() -> Result<()> {
    let kernel = || Kernel::Fast(FastOp::GatedDelta);
    let [q, k, v, decay, beta, state] = delta_inputs(F32, 19, 37, 35);
    agree(
        kernel(),
        &[&q, &k, &v, &decay, &beta, &state, &uniform(0.0..3.0, &[2, 19], I32).astype(Bool)?],
    )?;

    let inputs = delta_inputs(BF16, 18, 128, 32);
    agree(kernel(), &inputs.each_ref())?;
    let run = |steps: std::ops::Range<usize>, state: &Array| {
        let sliced =
            inputs[..5].iter().map(|x| part(x, 1, steps.clone())).collect::<Result<Vec<_>>>()?;
        with_stream(Device::Gpu, || Array::apply_many(kernel(), sliced.iter().chain([state])))
    };
    let (whole, continued) = (run(0..18, &inputs[5])?, run(17..18, &run(0..17, &inputs[5])?[1])?);
    assert_eq!(continued[0].to_bytes()?, part(&whole[0], 1, 17..18)?.to_bytes()?);
    assert_eq!(continued[1].to_bytes()?, whole[1].to_bytes()?);
    Ok(())
}
