//! Elementwise work, reductions, sorting and indexing, at sizes that reach every pass.

use mlx_spark_array::Dtype::*;
use mlx_spark_array::{
    Array, AxisRange, BinaryOp, ErrorKind, FastOp, Kernel, ReduceOp, Result, ScalarOp, ScanOp,
    ScatterOp,
};

use super::{agree, on_gpu, part, random, uniform};

pub fn elementwise() -> Result<()> {
    let add = ScalarOp::Binary(BinaryOp::Add);
    for dtype in [U8, BF16, F32, I64] {
        let x = random(&[96, 96], dtype);
        let flat = x.reshape(&[96 * 96])?;
        let reversed = part(&flat, 0, AxisRange { start: 9000, step: -1, len: 9001 })?;
        agree(add, &[&x, &x.transpose(&[1, 0])?])?;
        agree(add, &[&random(&[96], dtype), &random(&[96, 1], dtype)])?;
        agree(add, &[&part(&flat, 0, 0..9001)?, &reversed])?;
        agree(add, &[&part(&x, 1, 1..96)?, &part(&x, 1, 0..95)?])?;
    }
    let deep = random(&[2, 3, 2, 3, 2, 3], F32);
    agree(add, &[&deep, &deep.transpose(&[4, 3, 2, 5, 0, 1])?])?;
    agree(ScalarOp::Cast(F16), &[&random(&[8200], F64)])
}

pub fn generated() -> Result<()> {
    agree(Kernel::Iota { len: 700, dtype: I64 }, &[])?;
    [1, 600, 601]
        .into_iter()
        .try_for_each(|count| agree(Kernel::RandomBits(count), &[&random(&[3, 2], U32)]))
}

pub fn reductions_and_scans() -> Result<()> {
    let cases: [(&[usize], &[usize]); 5] = [
        (&[20_000], &[0]),
        (&[600, 40], &[0]),
        (&[40, 600], &[1]),
        (&[9, 5, 7, 3], &[0, 2]),
        (&[3000, 3], &[0]),
    ];
    for (shape, axes) in cases {
        let (x, counts, axis) = (uniform(0.0..1.0, shape, F32), random(shape, I16), axes[0]);
        agree(Kernel::Reduce { op: ReduceOp::Sum, axes: axes.into(), dtype: F32 }, &[&x])?;
        agree(Kernel::ArgReduce { max: true, axis }, &[&counts])?;
        agree(Kernel::Scan { op: ScanOp::Sum, axis, reverse: true, inclusive: false }, &[&counts])?;
    }
    Ok(())
}

pub fn sorting() -> Result<()> {
    for (shape, axis) in [([70, 19], 1), ([2, 4500], 1), ([1100, 2], 0)] {
        agree(Kernel::Sort { axis, indices: true, kth: None }, &[&random(&shape, I8)])?;
        agree(Kernel::Sort { axis, indices: false, kth: None }, &[&random(&shape, F64)])?;
    }
    Ok(())
}

pub fn indexing() -> Result<()> {
    let indices = uniform(-20.0..20.0, &[1500], I32);
    for width in [1, 6, 8] {
        let table = random(&[20, width], I16);
        agree(Kernel::Gather { axis: 0 }, &[&table, &indices])?;
        for op in [ScatterOp::Replace, ScatterOp::Add] {
            agree(
                Kernel::Scatter { op, axis: 0 },
                &[&table, &random(&[1500, width], I16), &indices],
            )?;
        }
    }
    let table = random(&[4], F32);
    let bad = on_gpu(Kernel::Gather { axis: 0 }, &[&table, &Array::from_slice(&[1, -5], &[2])?])?;
    let error = on_gpu(ScalarOp::Cast(F64), &[&bad])?.to_bytes().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    assert!(error.message().contains("index -5") && error.message().contains("size 4"), "{error}");
    Ok(())
}

pub fn rows() -> Result<()> {
    for (width, dtype) in [(128, BF16), (5120, BF16), (4099, F32)] {
        let x = part(&uniform(-8.0..9.0, &[3, width + 1], dtype), 1, 1..width + 1)?;
        let (weight, bias) = (random(&[width], dtype), random(&[width], dtype));
        agree(Kernel::Fast(FastOp::RmsNorm { eps: 1e-6, weight_offset: 1.0 }), &[&x, &weight])?;
        agree(
            Kernel::Fast(FastOp::LayerNorm { eps: 1e-6, weight: true, bias: true }),
            &[&x, &weight, &bias],
        )?;
        agree(Kernel::Fast(FastOp::Softmax), &[&x])?;
        agree(Kernel::Fast(FastOp::LogSumExp), &[&x])?;
        agree(Kernel::Fast(FastOp::CrossEntropy), &[&x, &random(&[3], I32)])?;
    }
    Ok(())
}
