//! Every scalar operation in every dtype that it takes, and chains of them.

use mlx_spark::{Array, BinaryOp, Dtype, Scalar, ScalarOp, UnaryOp, binary, eval, select};

use crate::reference;
use crate::support::*;

/// Ordinary values of `dtype`, and those at the ends of its range and of the functions' ranges.
fn samples(dtype: Dtype) -> Vec<Scalar> {
    let mut values = Rng(1).scalars(9, dtype);
    if let Some((low, high)) = dtype.integer_range() {
        let bits = 8 * dtype.size() as i128;
        values.extend([0, 1, 2, 3, -1, -2, -11, bits - 1, bits, low, high].map(Scalar::Int));
    } else if dtype.is_float() {
        let smallest = Scalar::from_bits(1, dtype).to_f64();
        let largest =
            Scalar::from_bits(Scalar::Float(f64::INFINITY).to_bits(dtype) - 1, dtype).to_f64();
        let below_one = Scalar::from_bits(Scalar::Float(1.0).to_bits(dtype) - 1, dtype).to_f64();
        let sizes = [
            0.0, smallest, 1e-4, 0.5, below_one, 1.0, 2.0, 2.5, 3.0, 9.3, 88.5, 100.0, 300.7, 3e6,
            largest,
        ];
        values.extend(
            sizes.into_iter().chain([f64::INFINITY]).flat_map(|x| [x, -x]).map(Scalar::Float),
        );
        values.push(f64::NAN.into());
    }
    values.into_iter().map(|value| rounded(value, dtype)).collect()
}

/// The samples, repeated so that they fall in both a vector loop and its tail.
fn repeated(dtype: Dtype) -> Input {
    let values: Vec<_> = samples(dtype).into_iter().cycle().take(131).collect();
    Input::new(&values, &[values.len()], dtype, Layout::Dense)
}

#[test]
fn unary_functions() {
    for dtype in Dtype::ALL {
        let x = repeated(dtype);
        for &op in UnaryOp::ALL.iter().filter(|op| op.accepts(dtype)) {
            let expected: Vec<_> = x.values.iter().map(|&x| reference::unary(op, x)).collect();
            let got = Array::apply(ScalarOp::Unary(op), [&x.array]).unwrap();
            assert_close(format!("{op:?} of {dtype}"), &got, &expected, 0.0);
        }
    }
}

#[test]
fn binary_functions() {
    for dtype in Dtype::ALL {
        let values = samples(dtype);
        let (a, b) =
            (array(&values, &[values.len(), 1], dtype), array(&values, &[values.len()], dtype));
        for &op in BinaryOp::ALL.iter().filter(|op| op.accepts(dtype)) {
            let row = |&a| values.iter().map(move |&b| reference::binary(op, a, b, dtype));
            let expected: Vec<_> = values.iter().flat_map(row).collect();
            let got = Array::apply(ScalarOp::Binary(op), [&a, &b]).unwrap();
            // The two terms of a logaddexp near zero cancel.
            let scale = if op == BinaryOp::LogAddExp { 1.0 } else { 0.0 };
            assert_close(format!("{op:?} of {dtype}"), &got, &expected, scale);
        }
    }
}

#[test]
fn squares_and_cubes_are_exact() {
    let bases: Vec<f64> = (-100..100).map(f64::from).collect();
    for exponent in [2, 3] {
        let got = binary(BinaryOp::Power, array(&bases, &[200], Dtype::F32), exponent).unwrap();
        assert_exact("power", &got, &bases.iter().map(|x| x.powi(exponent)).collect::<Vec<_>>());
    }
}

#[test]
fn casts() {
    for from in Dtype::ALL {
        let x = repeated(from);
        for to in Dtype::ALL {
            assert_exact(format!("{from} to {to}"), &x.array.astype(to).unwrap(), &x.values);
        }
    }
}

#[test]
fn selection() {
    let shape = [7, 37];
    let condition = Input::random(&shape, Dtype::Bool, Layout::Transposed, 1);
    for dtype in Dtype::ALL {
        let a = Input::random(&shape, dtype, Layout::Dense, 2);
        let b = Input::random(&shape, dtype, Layout::Broadcast, 3);
        let pick =
            |(i, &chosen)| if chosen == Scalar::Bool(true) { a.values[i] } else { b.values[i] };
        let expected: Vec<_> = condition.values.iter().enumerate().map(pick).collect();
        assert_exact("where", &select(&condition.array, &a.array, &b.array).unwrap(), &expected);
    }
}

#[test]
fn operands_of_different_layouts() {
    let shapes: [&[usize]; 8] =
        [&[], &[0, 3], &[5, 7], &[1500], &[300, 3], &[70, 67], &[5, 40, 3, 2], &[3, 2, 700]];
    for (shape, dtype) in
        shapes.into_iter().flat_map(|shape| [(shape, Dtype::F32), (shape, Dtype::BF16)])
    {
        let inputs =
            |seed| Layout::ALL.map(|layout| (layout, Input::random(shape, dtype, layout, seed)));
        let (left, right) = (inputs(1), inputs(2));
        for (i, (first, a)) in left.iter().enumerate() {
            for (second, b) in &right[i..] {
                let expected: Vec<_> =
                    a.reals().iter().zip(b.reals()).map(|(a, b)| a - b).collect();
                let got = binary(BinaryOp::Subtract, &a.array, &b.array).unwrap();
                assert_exact(format!("{shape:?}, {first:?} - {second:?}"), &got, &expected);
            }
        }
    }
}

#[test]
fn a_fused_chain_rounds_after_every_step() {
    use BinaryOp::{Add, Maximum, Multiply, Subtract};
    for dtype in [Dtype::BF16, Dtype::F16, Dtype::F32, Dtype::I8, Dtype::U16] {
        let x = Input::random(&[3, 211], dtype, Layout::Dense, 1);
        let y = Input::random(&[3, 211], dtype, Layout::Broadcast, 2);
        let (mut got, mut expected) = (x.array, x.values);
        for op in [Multiply, Add, Multiply, Subtract, Maximum, Add] {
            got = binary(op, got, &y.array).unwrap();
            for (value, &y) in expected.iter_mut().zip(&y.values) {
                *value = rounded(reference::binary(op, *value, y, dtype), dtype);
            }
        }
        assert_exact("chain", &got, &expected);
    }
}

#[test]
fn results_may_overwrite_a_dead_input() {
    let len = 40_001;
    let Input { array: x, values } = Input::random(&[len], Dtype::I32, Layout::Dense, 1);
    let doubled = binary(BinaryOp::Add, &x, &x).unwrap();
    let tripled = binary(BinaryOp::Add, &doubled, x).unwrap();
    eval([&doubled, &tripled]).unwrap();
    for (got, factor) in [(doubled, 2), (tripled, 3)] {
        let times = |&x| reference::binary(BinaryOp::Multiply, x, factor.into(), Dtype::I32);
        assert_exact("multiple", &got, &values.iter().map(times).collect::<Vec<_>>());
    }
}

#[test]
fn a_program_with_many_live_values() {
    let x = Input::random(&[777], Dtype::F64, Layout::Dense, 1);
    let factors = (2..30).map(f64::from);
    let terms: Vec<_> =
        factors.clone().map(|k| binary(BinaryOp::Multiply, &x.array, k).unwrap()).collect();
    let got =
        terms.into_iter().rev().reduce(|sum, term| binary(BinaryOp::Subtract, term, sum).unwrap());
    let alternate = |x: f64| {
        factors
            .clone()
            .map(|k| k * x)
            .collect::<Vec<_>>()
            .into_iter()
            .rfold(0.0, |sum, term| term - sum)
    };
    assert_exact(
        "alternating sum",
        &got.unwrap(),
        &x.reals().into_iter().map(alternate).collect::<Vec<_>>(),
    );
}
