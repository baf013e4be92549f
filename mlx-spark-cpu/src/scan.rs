//! Running combinations along an axis.

use mlx_spark_array::{Complex32, Dtype, Result, Scalar, ScanOp, Strides, Tensor};
use num_complex::Complex64;

use crate::elementwise::{complex_logaddexp, logaddexp};
use crate::layout::{Batch, Lanes};
use crate::number::{Number, compute_dtype, with_number};

pub(crate) fn scan(
    op: ScanOp,
    axis: usize,
    reverse: bool,
    inclusive: bool,
    input: &Tensor,
    output: &Tensor,
) -> Result<()> {
    if reverse {
        return scan(op, axis, false, inclusive, &flipped(input, axis)?, &flipped(output, axis)?);
    }
    let dtype = compute_dtype(input.dtype());
    let lead = (!inclusive).then(|| identity(op, input.dtype()).to_bits(dtype));
    let cost = if op == ScanOp::LogAddExp { 64 } else { 4 };
    Lanes { input, output, axis, dtypes: (dtype, dtype), cost }.run(&|batch| {
        // Running totals cannot be summed pairwise, so they are kept in double precision.
        let (widen, narrow) = (|x: f32| f64::from(x), |x: f64| x as f32);
        match (op, dtype) {
            (ScanOp::Sum, Dtype::F32) => each_lane(batch, lead, running_sum),
            (ScanOp::Prod, Dtype::F32) => run(batch, lead, widen, f64::times, narrow),
            (ScanOp::LogAddExp, Dtype::F32) => run(batch, lead, widen, logaddexp, narrow),
            (ScanOp::LogAddExp, Dtype::F64) => run_exactly(batch, lead, logaddexp),
            (ScanOp::LogAddExp, _) => run_exactly(batch, lead, complex_logaddexp),
            (ScanOp::Sum, Dtype::C64) => {
                let widen = |z: Complex32| Complex64::new(widen(z.re), widen(z.im));
                run(
                    batch,
                    lead,
                    widen,
                    |a, b| a + b,
                    |z| Complex32::new(narrow(z.re), narrow(z.im)),
                );
            }
            (ScanOp::Sum, _) => with_number!(dtype, T => run_exactly(batch, lead, T::plus)),
            (ScanOp::Prod, _) => with_number!(dtype, T => run_exactly(batch, lead, T::times)),
            (ScanOp::Max, _) => with_number!(dtype, T => run_exactly(batch, lead, T::larger)),
            (ScanOp::Min, _) => with_number!(dtype, T => run_exactly(batch, lead, T::smaller)),
        }
        Ok(())
    })
}

fn flipped(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let mut strides = Strides::from_slice(tensor.strides());
    let last = (tensor.shape()[axis] as isize - 1) * strides[axis];
    strides[axis] = strides[axis].wrapping_neg();
    tensor.restride(tensor.shape(), &strides, last)
}

/// The first result of an exclusive scan.
fn identity(op: ScanOp, dtype: Dtype) -> Scalar {
    let end = match op {
        ScanOp::Sum => return Scalar::Int(0),
        ScanOp::Prod => return Scalar::Int(1),
        ScanOp::LogAddExp => return Scalar::Float(f64::NEG_INFINITY),
        ScanOp::Max => f32::NEG_INFINITY,
        ScanOp::Min => f32::INFINITY,
    };
    match dtype {
        Dtype::Bool => Scalar::Bool(end > 0.0),
        Dtype::C64 => Scalar::Complex(Complex32::new(end, end)),
        // The cast saturates at an integer dtype's own end.
        _ => Scalar::from_bits(Scalar::from(end).to_bits(dtype), dtype),
    }
}

/// Applies an inclusive `scan` to each lane, after writing the `lead` bits of an exclusive one.
fn each_lane<T: Number>(batch: &mut Batch, lead: Option<u64>, scan: impl Fn(&[T], &mut [T])) {
    for (_, values, mut results) in batch.lanes::<T, T>() {
        if let Some(bits) = lead {
            results[0] = bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()]);
            results = &mut results[1..];
        }
        scan(&values[..results.len()], results);
    }
}

fn run_exactly<T: Number>(batch: &mut Batch, lead: Option<u64>, combine: impl Fn(T, T) -> T) {
    run(batch, lead, |x| x, combine, |x| x);
}

fn run<T: Number, W: Copy>(
    batch: &mut Batch,
    lead: Option<u64>,
    widen: impl Fn(T) -> W,
    combine: impl Fn(W, W) -> W,
    narrow: impl Fn(W) -> T,
) {
    each_lane(batch, lead, |values: &[T], results| {
        let Some(&first) = values.first() else { return };
        let mut total = widen(first);
        results[0] = first;
        for (&value, result) in values[1..].iter().zip(&mut results[1..]) {
            total = combine(total, widen(value));
            *result = narrow(total);
        }
    });
}

/// Only one addition in four waits for the running total.
fn running_sum(values: &[f32], results: &mut [f32]) {
    let ((groups, rest), (sums, rest_sums)) =
        (values.as_chunks::<4>(), results.as_chunks_mut::<4>());
    let mut total = 0.0;
    for (group, sums) in groups.iter().zip(sums) {
        let [a, b, c, d] = group.map(f64::from);
        let partial = [a, a + b, a + b + c, a + b + c + d].map(|sum| total + sum);
        (*sums, total) = (partial.map(|sum| sum as f32), partial[3]);
    }
    for (&value, sum) in rest.iter().zip(rest_sums) {
        total += f64::from(value);
        *sum = total as f32;
    }
}
