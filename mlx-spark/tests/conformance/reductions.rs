//! Reductions, arg reductions and scans.

use mlx_spark::{Array, BinaryOp, Complex32, Dtype, Kernel, ReduceOp, Scalar, ScanOp};

use crate::reference::{self, complex, from_complex, is_nan, order};
use crate::support::*;

fn reduce(op: ReduceOp, axes: &[usize], x: &Array, dtype: Dtype) -> Array {
    apply(Kernel::Reduce { op, axes: axes.into(), dtype }, &[x])
}

/// The running combinations of `values`, with no rounding on the way.
fn running(op: BinaryOp, values: impl Iterator<Item = Scalar>, dtype: Dtype) -> Vec<Scalar> {
    let mut totals: Vec<Scalar> = Vec::new();
    let mut exact_sum = complex(0.into());
    for value in values {
        exact_sum += complex(value);
        totals.push(match totals.last() {
            Some(_) if op == BinaryOp::Add && dtype == Dtype::C64 => from_complex(exact_sum),
            Some(&total) => reference::binary(op, total, value, dtype),
            None => value,
        });
    }
    totals
}

/// The error allowed after combining `count` values of size about 1. A sum's roundings mostly
/// cancel, while each of a product's adds to its relative error.
fn limits(op: BinaryOp, dtype: Dtype, count: usize) -> (f64, f64) {
    let (once, each) = (tolerance(dtype), tolerance(dtype.accumulator()));
    match op {
        BinaryOp::Add => (once, (count as f64).sqrt() * each / once),
        BinaryOp::Multiply => (once + each * (count as f64).sqrt(), 0.0),
        BinaryOp::LogAddExp => (once + each * (count as f64).sqrt(), 1.0),
        _ => (0.0, 0.0),
    }
}

/// Elements whose product stays in range: odd integers, or numbers of size near 1.
fn input(op: BinaryOp, shape: &[usize], dtype: Dtype, layout: Layout) -> Input {
    let mut values = Rng(1).scalars(shape.iter().product(), dtype);
    for value in values.iter_mut().filter(|_| op == BinaryOp::Multiply) {
        *value = match *value {
            Scalar::Int(value) => Scalar::Int(value | 1),
            _ => from_complex(complex(*value) / 8.0 + 1.0),
        };
        if dtype.is_float() {
            *value = value.to_f64().into();
        }
    }
    Input::new(&values, shape, dtype, layout)
}

fn check_reduction(op: ReduceOp, shape: &[usize], axes: &[usize], dtype: Dtype, layout: Layout) {
    let combine = match op {
        ReduceOp::Sum => BinaryOp::Add,
        ReduceOp::Prod => BinaryOp::Multiply,
        ReduceOp::Max => BinaryOp::Maximum,
        ReduceOp::Min => BinaryOp::Minimum,
    };
    let x = input(combine, shape, dtype, layout);
    let got = reduce(op, axes, &x.array, dtype);
    let mut groups = vec![Vec::new(); got.size()];
    for (n, &value) in x.values.iter().enumerate() {
        groups[position(&coordinates(n, shape), got.shape())].push(value);
    }
    let (tolerance, scale) = limits(combine, dtype, groups[0].len());
    let total = |group: Vec<Scalar>| running(combine, group.into_iter(), dtype).pop().unwrap();
    let expected: Vec<_> = groups.into_iter().map(total).collect();
    assert_within(
        format!("{op:?} of {shape:?} on {axes:?}, {layout:?}"),
        &got,
        &expected,
        tolerance,
        scale,
    );
}

#[test]
fn every_reduction_in_every_dtype() {
    for op in [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min] {
        let takes =
            |dtype: &Dtype| *dtype != Dtype::Bool || matches!(op, ReduceOp::Max | ReduceOp::Min);
        for dtype in Dtype::ALL.into_iter().filter(takes) {
            check_reduction(op, &[19, 45], &[0], dtype, Layout::Dense);
            check_reduction(op, &[19, 45], &[1], dtype, Layout::Dense);
        }
    }
}

#[test]
fn any_axes_in_any_layout() {
    for shape in [[5, 18, 37], [40, 2, 3]] {
        for axes in [&[0][..], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]] {
            for layout in Layout::ALL {
                check_reduction(ReduceOp::Sum, &shape, axes, Dtype::F32, layout);
                check_reduction(ReduceOp::Sum, &shape, axes, Dtype::BF16, layout);
                check_reduction(ReduceOp::Max, &shape, axes, Dtype::F16, layout);
            }
        }
    }
}

#[test]
fn reductions_large_enough_to_split() {
    for (shape, axis) in
        [([2, 70_001], 1), ([3001, 33], 0), ([33, 4100], 0), ([23_000, 3], 0), ([23_000, 3], 1)]
    {
        check_reduction(ReduceOp::Sum, &shape, &[axis], Dtype::I32, Layout::Dense);
    }
}

#[test]
fn elements_are_cast_before_they_are_combined() {
    let sum = |x: Array, dtype| reduce(ReduceOp::Sum, &[0], &x, dtype);
    assert_exact("count", &sum(array(&[true; 300], &[300], Dtype::Bool), Dtype::I32), &[300]);
    assert_exact("bytes", &sum(array(&[200; 300], &[300], Dtype::U8), Dtype::U32), &[60_000]);
    assert_exact("wide", &sum(array(&[1.0; 301], &[301], Dtype::BF16), Dtype::F32), &[301]);
    let x = array(&[0.0, 0.25, f64::NAN, -1.0], &[2, 2], Dtype::F32);
    assert_exact("all", &reduce(ReduceOp::Min, &[1], &x, Dtype::Bool), &[false, true]);
}

#[test]
fn empty_reductions_give_the_identity() {
    let x = array::<f32>(&[], &[2, 0], Dtype::F32);
    assert_exact("sum", &reduce(ReduceOp::Sum, &[1], &x, Dtype::F32), &[0, 0]);
    assert_exact("prod", &reduce(ReduceOp::Prod, &[1], &x, Dtype::F32), &[1, 1]);
    assert_exact("any", &reduce(ReduceOp::Max, &[1], &x, Dtype::Bool), &[false, false]);
    assert_exact("all", &reduce(ReduceOp::Min, &[1], &x, Dtype::Bool), &[true, true]);
}

#[test]
fn long_sums_do_not_drift() {
    // One running `float32` total is 0.1% out by here, and a `bfloat16` one stops at 32.
    for (shape, dtype) in
        [([200_000, 1], Dtype::F32), ([20_000, 16], Dtype::F32), ([20_000, 1], Dtype::BF16)]
    {
        let x = array(&[0.1], &[1, 1], dtype).broadcast_to(&shape).unwrap().contiguous().unwrap();
        x.eval().unwrap();
        let expected = vec![rounded(0.1, dtype).to_f64() * shape[0] as f64; shape[1]];
        assert_within(
            "sum",
            &reduce(ReduceOp::Sum, &[0], &x, dtype),
            &expected,
            4.0 * tolerance(dtype),
            0.0,
        );
    }
    let scan = Kernel::Scan { op: ScanOp::Sum, axis: 0, reverse: false, inclusive: true };
    let got = apply(scan, &[&array(&[1; 3000], &[3000], Dtype::BF16)]);
    assert_exact("cumsum", &got, &(1..=3000).collect::<Vec<_>>());
}

#[test]
fn nan_wins_wherever_it_is() {
    let n = 45;
    let values: Vec<_> =
        (0..n * n).map(|i| if i % (n + 1) == 0 { f64::NAN } else { i as f64 }).collect();
    for (dtype, axis) in [(Dtype::F32, 0), (Dtype::F32, 1), (Dtype::BF16, 1), (Dtype::F64, 1)] {
        let x = array(&values, &[n, n], dtype);
        for (op, max) in [(ReduceOp::Max, true), (ReduceOp::Min, false)] {
            assert_exact("extreme", &reduce(op, &[axis], &x, dtype), &vec![f64::NAN; n]);
            assert_exact(
                "position",
                &apply(Kernel::ArgReduce { max, axis }, &[&x]),
                &(0..n).collect::<Vec<_>>(),
            );
        }
    }
}

fn check_arg_reduction(x: &Input, axis: usize) {
    for max in [false, true] {
        let first_extreme = |lane: Vec<usize>| {
            let beats = |a, b| {
                !is_nan(b)
                    && (is_nan(a) || if max { order(a, b).is_gt() } else { order(a, b).is_lt() })
            };
            (0..lane.len()).reduce(|best, k| {
                if beats(x.values[lane[k]], x.values[lane[best]]) { k } else { best }
            })
        };
        let expected: Vec<_> =
            lanes(x.array.shape(), axis).into_iter().filter_map(first_extreme).collect();
        let got = apply(Kernel::ArgReduce { max, axis }, &[&x.array]);
        assert_exact(format!("max: {max}, axis {axis} of {:?}", x.array), &got, &expected);
    }
}

#[test]
fn arg_reductions_find_the_first_extreme() {
    for dtype in Dtype::ALL {
        check_arg_reduction(&Input::random(&[3, 1300], dtype, Layout::Dense, 1), 1);
    }
    for (layout, axis) in
        Layout::ALL.into_iter().flat_map(|layout| [0, 1, 2].map(|axis| (layout, axis)))
    {
        check_arg_reduction(&Input::random(&[20, 3, 37], Dtype::F32, layout, 1), axis);
    }
    let mut values = vec![f64::NEG_INFINITY; 4000];
    (values[700], values[1500], values[1999]) = (f64::INFINITY, f64::NAN, f64::NAN);
    check_arg_reduction(&Input::new(&values, &[2, 2000], Dtype::F32, Layout::Dense), 1);
}

fn check_scan(op: ScanOp, shape: &[usize], axis: usize, dtype: Dtype, layout: Layout) {
    let end = |sign: f32| match dtype {
        Dtype::Bool => Scalar::Bool(sign > 0.0),
        Dtype::C64 => Complex32::new(sign * f32::INFINITY, sign * f32::INFINITY).into(),
        _ => (sign * f32::INFINITY).into(),
    };
    let (combine, identity) = match op {
        ScanOp::Sum => (BinaryOp::Add, 0.into()),
        ScanOp::Prod => (BinaryOp::Multiply, 1.into()),
        ScanOp::Max => (BinaryOp::Maximum, end(-1.0)),
        ScanOp::Min => (BinaryOp::Minimum, end(1.0)),
        ScanOp::LogAddExp => (BinaryOp::LogAddExp, f64::NEG_INFINITY.into()),
    };
    let x = input(combine, shape, dtype, layout);
    let (tolerance, scale) = limits(combine, dtype, shape[axis]);
    for (reverse, inclusive) in [(false, true), (true, false), (false, false), (true, true)] {
        let mut expected = vec![identity; x.values.len()];
        for mut lane in lanes(shape, axis) {
            if reverse {
                lane.reverse();
            }
            let totals = running(combine, lane.iter().map(|&n| x.values[n]), dtype);
            for (&n, total) in lane[usize::from(!inclusive)..].iter().zip(totals) {
                expected[n] = total;
            }
        }
        let kernel = Kernel::Scan { op, axis, reverse, inclusive };
        let label = format!("{kernel:?} of {shape:?}, {layout:?}");
        assert_within(label, &apply(kernel, &[&x.array]), &expected, tolerance, scale);
    }
}

#[test]
fn every_scan_in_every_dtype() {
    for dtype in Dtype::ALL {
        let arithmetic = [ScanOp::Sum, ScanOp::Prod].into_iter().filter(|_| dtype != Dtype::Bool);
        let logarithmic = dtype.is_inexact().then_some(ScanOp::LogAddExp);
        for op in arithmetic.chain(logarithmic).chain([ScanOp::Max, ScanOp::Min]) {
            check_scan(op, &[2, 39], 1, dtype, Layout::Dense);
        }
    }
}

#[test]
fn scans_on_any_axis_in_any_layout() {
    for (layout, axis) in
        Layout::ALL.into_iter().flat_map(|layout| [0, 1, 2].map(|axis| (layout, axis)))
    {
        check_scan(ScanOp::Sum, &[18, 1, 35], axis, Dtype::F32, layout);
    }
    check_scan(ScanOp::Sum, &[3, 5003], 1, Dtype::I64, Layout::Dense);
    check_scan(ScanOp::Sum, &[300, 41], 0, Dtype::BF16, Layout::Dense);
}
