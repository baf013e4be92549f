//! The dtype in which formulas are computed.
//!
//! A formula widens its inputs here, which also checks that they broadcast. After that, arithmetic
//! operators among them cannot fail, and the result is rounded only once.

use mlx_spark_array::{Array, Dtype, Result, Shape, shape, unobserved};

/// `inputs` in the dtype to compute in, and the dtype that the result should have.
pub(crate) fn widen<const N: usize>(
    op: &'static str,
    inputs: [&Array; N],
) -> Result<([Array; N], Dtype)> {
    let broadcast = |so_far: Shape, input: &&Array| shape::broadcast(op, &so_far, input.shape());
    unobserved(|| inputs.iter().try_fold(Shape::new(), broadcast))?;
    let dtype =
        inputs.iter().fold(Dtype::Bool, |all, input| all.promote(input.dtype())).to_inexact();
    let mut wide = inputs.map(Array::clone);
    for input in &mut wide {
        *input = input.astype(dtype.accumulator())?;
    }
    Ok((wide, dtype))
}

/// `formula` of `x`, computed in `float32` or better and rounded once.
pub(crate) fn widened(x: &Array, formula: impl FnOnce(&Array) -> Result<Array>) -> Result<Array> {
    let dtype = x.dtype().to_inexact();
    formula(&x.astype(dtype.accumulator())?)?.astype(dtype)
}
