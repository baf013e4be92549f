//! Our own factorisation kernels, at sizes that take a block several passes.

use mlx_spark_array::Dtype::*;
use mlx_spark_array::{Array, BinaryOp, Device, Kernel, LinalgOp, Result, binary, with_stream};

use super::{agree, assert_close, random};

const SIZE: usize = 67;

pub fn factorisations() -> Result<()> {
    let diagonal: Vec<_> = (0..SIZE * SIZE)
        .map(|i| if i % (SIZE + 1) == 0 { 2.0 * SIZE as f64 } else { 0.0 })
        .collect();
    let dominant = binary(
        BinaryOp::Add,
        random(&[SIZE, SIZE], F64),
        Array::from_slice(&diagonal, &[SIZE, SIZE])?,
    )?;
    agree(Kernel::Linalg(LinalgOp::Cholesky), &[&dominant])?;
    for upper in [false, true] {
        let solve = LinalgOp::SolveTriangular { upper, unit_diagonal: false };
        agree(Kernel::Linalg(solve), &[&dominant, &random(&[SIZE, 2], F64)])?;
    }
    agree(Kernel::Linalg(LinalgOp::Lu), &[&random(&[2, 7, 5], F64)])?;

    let tall = random(&[2, SIZE, 3], C64);
    let factors =
        with_stream(Device::Gpu, || Array::apply_many(Kernel::Linalg(LinalgOp::Qr), [&tall]))?;
    assert_close(&Array::apply(Kernel::Matmul, &factors)?, &tall, &"Q R");
    Ok(())
}
