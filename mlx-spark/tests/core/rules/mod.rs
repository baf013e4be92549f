//! Every primitive under every transform. A test's name is `rules::CASE::TRANSFORM`.

mod check;

use mlx_spark::ops::fast::dispatch;
use mlx_spark::*;

use check::{Case, sample};

/// Each row is a function with its inputs' shapes, after a name and dtype for each run of it.
macro_rules! cases {
    ($($($name:ident $dtype:ident),+ [$($shape:expr),+] $function:expr;)+) => {$(
        cases!(@runs $($name $dtype)+; &[$(&$shape),+], $function);
    )+};
    (@runs $($name:ident $dtype:ident)+; $shapes:expr, $function:expr) => {$(
        mod $name {
            use super::*;

            const CASE: Case = Case { function: $function, shapes: $shapes, dtype: Dtype::$dtype };

            cases!(@tests jvp vjp second_order vmap compile);
        }
    )+};
    (@tests $($check:ident)+) => {$(
        #[test]
        fn $check() {
            CASE.$check();
        }
    )+};
}

fn apply<'a>(
    primitive: impl Into<Primitive>,
    inputs: impl IntoIterator<Item = &'a Array>,
) -> Result<Vec<Array>> {
    Array::apply_many(primitive, inputs)
}

fn all_unary(x: &[Array]) -> Result<Vec<Array>> {
    let defined = UnaryOp::ALL.iter().filter(|op| op.accepts(x[0].dtype()));
    defined
        .map(|&op| if op == UnaryOp::Arccosh { &x[0] + 1.2 } else { &x[0] * 0.5 + 0.04 }.unary(op))
        .collect()
}

fn all_binary(x: &[Array]) -> Result<Vec<Array>> {
    let dtype = x[0].dtype();
    let defined = BinaryOp::ALL.iter().filter(|op| op.accepts(dtype));
    defined.map(|&op| binary(op, &x[0] + 0.5, &x[1] + 0.5)?.astype(dtype)).collect()
}

fn indices(values: &[i32], shape: &[usize]) -> Array {
    Array::from_slice(values, shape).unwrap()
}

fn window() -> Window {
    Window([AxisRange { start: 3, step: -2, len: 2 }, (1..4).into()].into_iter().collect())
}

fn reduce(op: ReduceOp, x: &Array) -> Result<Vec<Array>> {
    apply(Kernel::Reduce { op, axes: Axes::from_slice(&[0, 2]), dtype: x.dtype() }, [x])
}

fn scans(op: ScanOp, x: &Array) -> Result<Vec<Array>> {
    let mut outputs = Vec::new();
    for (reverse, inclusive) in [(false, true), (true, true), (false, false), (true, false)] {
        let scanned = Array::apply(Kernel::Scan { op, axis: 0, reverse, inclusive }, [x])?;
        // An exclusive scan starts from an identity that may be infinite.
        outputs.push(scanned.slice(Window::along(x.shape(), 0, 1..x.shape()[0] - 1))?);
    }
    Ok(outputs)
}

/// Scatters to repeated places.
fn scatter(op: ScatterOp, x: &[Array]) -> Result<Vec<Array>> {
    apply(Kernel::Scatter { op, axis: 1 }, [&x[0], &x[1], &indices(&[2, 0, -2, 3], &[1, 4])])
}

fn conv(
    x: &[Array],
    groups: usize,
    axes: &[(usize, (isize, isize), usize, usize)],
) -> Result<Vec<Array>> {
    let axis = |&(stride, padding, kernel_dilation, input_dilation)| ConvAxis {
        stride,
        padding,
        kernel_dilation,
        input_dilation,
    };
    apply(Kernel::Conv(Conv { axes: axes.iter().map(axis).collect(), groups }), x)
}

fn fft(kind: FftKind, x: &Array) -> Result<Vec<Array>> {
    apply(Kernel::Fft { kind, axis: 0 }, [x])
}

/// Factors `x` plus a graded diagonal, which keeps it well conditioned and its spectrum apart.
fn factor(op: LinalgOp, x: &[Array]) -> Result<Vec<Array>> {
    let &[.., m, n] = x[0].shape() else { unreachable!() };
    let diagonal: Vec<f64> =
        (0..m * n).map(|i| if i / n == i % n { 3.0 + 2.0 * (i / n) as f64 } else { 0.0 }).collect();
    let a = &x[0] + Array::from_slice(&diagonal, &[m, n])?.astype(x[0].dtype())?;
    let outputs = apply(Kernel::Linalg(op), [&a].into_iter().chain(&x[1..]))?;
    Ok(outputs.into_iter().filter(|output| output.dtype().is_inexact()).collect())
}

/// The squared moduli, which do not depend on the arbitrary phase of a vector.
fn moduli(arrays: Vec<Array>) -> Result<Vec<Array>> {
    arrays.iter().map(|x| (x * x.unary(UnaryOp::Conjugate)?).astype(x.dtype().to_real())).collect()
}

/// The singular values and the moduli of the first two singular vectors; further ones are arbitrary.
fn svd(x: &[Array]) -> Result<Vec<Array>> {
    let factors = factor(LinalgOp::Svd { vectors: true }, x)?;
    let first_two = |x: &Array, axis| x.slice(Window::along(x.shape(), axis, 0..2));
    moduli(vec![factors[0].clone(), first_two(&factors[1], 1)?, first_two(&factors[2], 0)?])
}

fn fast<'a>(op: FastOp, inputs: impl IntoIterator<Item = &'a Array>) -> Result<Vec<Array>> {
    dispatch(op, &inputs.into_iter().cloned().collect::<Vec<_>>())
}

const AFFINE: QuantFormat = QuantFormat { mode: QuantMode::Affine, bits: 4, group_size: 32 };

fn codes(rows: usize) -> Result<Array> {
    Ok(fast(FastOp::Quantize(AFFINE), [&sample(&[rows, 32], Dtype::F32, 7)])?.swap_remove(0))
}

fn rope(traditional: bool, base: Option<f32>, x: &[Array]) -> Result<Vec<Array>> {
    let (op, offsets) =
        (FastOp::Rope(Rope { dims: 4, traditional, base, scale: 0.5 }), indices(&[1, 3], &[2]));
    let periods: Vec<Array> = x[1..].iter().map(|periods| periods + 2).collect();
    fast(op, [&x[0], &offsets].into_iter().chain(&periods))
}

cases! {
    unary F64 [[2, 3]] all_unary;
    unary_complex C64 [[3]] all_unary;
    binary_broadcast F64 [[2, 1, 3], [4, 1]] all_binary;
    binary_complex C64 [[3], [3]] all_binary;
    select_broadcast F64 [[2, 3], [3]] |x| Ok(vec![select(&binary(BinaryOp::Less, &x[0], 0.5)?, &x[0] * &x[0], &x[1])?]);
    cast F32 [[3]] |x| Ok(vec![x[0].astype(Dtype::F64)?, x[0].astype(Dtype::C64)?, x[0].astype(Dtype::I32)?.astype(Dtype::F32)?]);
    cast_complex C64 [[3]] |x| Ok(vec![x[0].astype(Dtype::F32)?]);
    identity F64 [[3], [2]] |x| apply(View::Identity, [&x[0].contiguous()?, &x[1]]);
    reshape F64 [[2, 1, 6]] |x| Ok(vec![x[0].reshape(&[4, 3])?, x[0].squeeze(&[1])?.expand_dims(&[0, 3])?]);
    transpose F64 [[2, 3, 4]] |x| Ok(vec![x[0].transpose(&[1, 2, 0])?]);
    broadcast F64 [[3, 1]] |x| Ok(vec![x[0].broadcast_to(&[2, 3, 4])?]);
    slice F64 [[4, 5]] |x| Ok(vec![x[0].slice(window())?]);
    as_strided F64 [[2, 4]] |x| apply(View::AsStrided { shape: Shape::from_slice(&[3, 3]), strides: Strides::from_slice(&[2, -1]), offset: 2 }, x);
    bitcast C64 [[2, 2]] |x| Ok(vec![x[0].bitcast(Dtype::F32)?]);
    slice_update F64 [[4, 5], [3]] |x| Ok(vec![x[0].slice_update(window(), &x[1])?]);
    concatenate F64 [[2, 3], [2, 0], [2, 1]] |x| apply(Primitive::Concatenate(1), x);
    reduce_sum F64 [[2, 3, 4]] |x| reduce(ReduceOp::Sum, &x[0]);
    reduce_prod F64 [[2, 3, 2]] |x| reduce(ReduceOp::Prod, &x[0]);
    reduce_max F64 [[2, 3, 4]] |x| reduce(ReduceOp::Max, &x[0]);
    reduce_min F64 [[2, 3, 4]] |x| reduce(ReduceOp::Min, &x[0]);
    arg_reduce F64 [[2, 3]] |x| Ok(vec![&x[0] * &apply(Kernel::ArgReduce { max: true, axis: 1 }, x)?[0]]);
    scan_sum F64 [[5, 2]] |x| scans(ScanOp::Sum, &x[0]);
    scan_prod F64 [[7, 2]] |x| scans(ScanOp::Prod, &x[0]);
    scan_max F64 [[7, 2]] |x| scans(ScanOp::Max, &x[0]);
    scan_min F64 [[7, 2]] |x| scans(ScanOp::Min, &x[0]);
    scan_logaddexp F64 [[7, 2]] |x| scans(ScanOp::LogAddExp, &x[0]);
    sort F64 [[5, 2]] |x| apply(Kernel::Sort { axis: 0, indices: false, kth: None }, x);
    sort_partition F64 [[2, 6]] |x| apply(Kernel::Sort { axis: 1, indices: false, kth: Some(2) }, x);
    gather F64 [[3, 4, 2]] |x| apply(Kernel::Gather { axis: 0 }, [&x[0], &indices(&[2, 2], &[2, 1]), &indices(&[0, -1, 0], &[1, 3])]);
    gather_by_batched_indices F64 [[2, 4], [2, 3]] |x| apply(Kernel::Gather { axis: 1 }, [&x[0], &(&x[1] * 4).astype(Dtype::I32)?]);
    gather_from_a_shared_table F64 [[4, 2], [3]] |x| apply(Kernel::Gather { axis: 0 }, [&x[0], &(&x[1] * 4).astype(Dtype::I32)?]);
    scatter_replace F64 [[2, 4, 3], [4, 3]] |x| scatter(ScatterOp::Replace, x);
    scatter_add F64 [[2, 4, 3], [4, 3]] |x| scatter(ScatterOp::Add, x);
    scatter_multiply F64 [[2, 4, 3], [4, 3]] |x| scatter(ScatterOp::Multiply, x);
    scatter_max F64 [[2, 4, 3], [4, 3]] |x| scatter(ScatterOp::Max, x);
    scatter_min F64 [[2, 4, 3], [4, 3]] |x| scatter(ScatterOp::Min, x);
    matmul F64 [[2, 1, 3, 4], [3, 4, 2]] |x| apply(Kernel::Matmul, x);
    matmul_by_a_transposed_weight F64 [[2, 3, 4], [5, 4]] |x| apply(Kernel::Matmul, [&x[0], &x[1].transpose(&[1, 0])?]);
    matmul_complex C64 [[2, 3], [3, 2]] |x| apply(Kernel::Matmul, x);
    conv_depthwise F64 [[2, 6, 3], [3, 4, 1]] |x| conv(x, 3, &[(1, (3, 0), 1, 1)]);
    conv_general F64 [[2, 6, 4, 4], [6, 2, 3, 2]] |x| conv(x, 2, &[(2, (1, -1), 2, 1), (3, (2, 1), 1, 2)]);
    fft_forward C64 [[5, 2]] |x| fft(FftKind::Forward, &x[0]);
    fft_inverse C64 [[4, 2]] |x| fft(FftKind::Inverse, &x[0]);
    fft_real F32 [[4, 2], [5]] |x| Ok([fft(FftKind::RealForward, &x[0])?, fft(FftKind::RealForward, &x[1])?].concat());
    fft_real_inverse C64 [[3, 2]] |x| Ok([fft(FftKind::RealInverse(4), &x[0])?, fft(FftKind::RealInverse(5), &x[0])?].concat());
    lu F64 [[2, 3, 3]] |x| factor(LinalgOp::Lu, &[&x[0] * 9]);
    lu_tall F64 [[4, 2]] |x| factor(LinalgOp::Lu, x);
    lu_wide F64 [[2, 4]] |x| factor(LinalgOp::Lu, x);
    qr_tall F64 [[2, 4, 3]] |x| factor(LinalgOp::Qr, x);
    qr_wide F64 [[2, 4]] |x| factor(LinalgOp::Qr, x);
    cholesky F64 [[2, 3, 3]] |x| factor(LinalgOp::Cholesky, x);
    cholesky_complex C64 [[3, 3]] |x| factor(LinalgOp::Cholesky, x);
    svd_values F64 [[2, 3, 2]] |x| factor(LinalgOp::Svd { vectors: false }, x);
    svd_tall F64 [[4, 2]] svd;
    svd_wide F64 [[2, 3]] svd;
    svd_complex C64 [[3, 2]] svd;
    eigh_values F64 [[2, 3, 3]] |x| factor(LinalgOp::Eigh { vectors: false }, x);
    eigh F64 [[3, 3]] |x| moduli(factor(LinalgOp::Eigh { vectors: true }, x)?);
    eigh_complex C64 [[3, 3]] |x| moduli(factor(LinalgOp::Eigh { vectors: true }, x)?);
    eig F32 [[2, 2]] |x| moduli(factor(LinalgOp::Eig { vectors: true }, x)?);
    solve_triangular F64 [[2, 3, 3], [2, 3, 2]] |x| factor(LinalgOp::SolveTriangular { upper: true, unit_diagonal: false }, x);
    solve_triangular_unit C64 [[3, 3], [3, 1]] |x| factor(LinalgOp::SolveTriangular { upper: false, unit_diagonal: true }, x);
    random_bits F64 [[2]] |x| Ok(vec![&x[0] * (&apply(Kernel::RandomBits(2), [&(&x[0] * 9).astype(Dtype::U32)?])?[0] >> 30)]);
    rms_norm F32, rms_norm_float64 F64 [[2, 5], [5]] |x| fast(FastOp::RmsNorm { eps: 1e-5, weight_offset: 1.0 }, x);
    layer_norm F32, layer_norm_float64 F64 [[2, 5], [5], [5]] |x| fast(FastOp::LayerNorm { eps: 1e-2, weight: true, bias: true }, x);
    softmax F32, softmax_float64 F64 [[2, 5]] |x| fast(FastOp::Softmax, x);
    logsumexp F32, logsumexp_float64 F64 [[2, 5]] |x| fast(FastOp::LogSumExp, x);
    cross_entropy F32 [[3, 5]] |x| fast(FastOp::CrossEntropy, [&x[0], &indices(&[4, 0, -2], &[3])]);
    rope_by_base F32, rope_by_base_float64 F64 [[2, 2, 3, 6]] |x| rope(false, Some(100.0), x);
    rope_by_periods F32 [[2, 1, 3, 4], [2]] |x| rope(true, None, x);
    attention F32, attention_float64 F64 [[1, 4, 3, 4], [1, 2, 5, 4], [1, 2, 5, 2], [3, 5], [4]] |x| fast(FastOp::Attention(Attention { scale: 0.7, causal: true, window: Some(3), mask: true, sinks: true }), x);
    gated_delta F32, gated_delta_float64 F64 [[1, 5, 1, 3], [1, 5, 1, 3], [1, 5, 2, 2], [1, 5, 2], [1, 5, 2], [1, 2, 2, 3]] |x| fast(FastOp::GatedDelta, x);
    quantized_matmul F32, quantized_matmul_float64 F64 [[2, 32], [3, 1], [3, 1]] |x| fast(FastOp::QuantizedMatmul { format: AFFINE, transpose: true }, [&(&x[0] / 32), &codes(3)?, &x[1], &x[2]]);
    dequantize F32, dequantize_float64 F64 [[2, 1], [2, 1]] |x| fast(FastOp::Dequantize(AFFINE, x[0].dtype()), [&codes(2)?, &x[0], &x[1]]);
    quantize F64 [[2, 32]] |x| Ok(fast(FastOp::Quantize(AFFINE), x)?.split_off(1));
}
