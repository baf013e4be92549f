//! The fused operations on rows: norms, softmax, cross-entropy and rotary positions.

use mlx_spark::{Array, Dtype, ErrorKind, FastOp, Kernel, Rope};

use crate::support::*;

fn fast(op: FastOp, inputs: &[&Array]) -> Array {
    apply(Kernel::Fast(op), inputs)
}

/// Rows shorter than a vector, with a tail, and longer than a block; and then every layout.
fn inputs() -> impl Iterator<Item = (String, Input)> {
    let widths = FLOATS
        .into_iter()
        .flat_map(|dtype| [1, 5, 77, 4100].map(|width| (dtype, width, Layout::Dense)));
    widths.chain(Layout::ALL.map(|layout| (Dtype::BF16, 40, layout))).map(
        |(dtype, width, layout)| {
            let mut rng = Rng(1);
            let values: Vec<_> = (0..6 * width).map(|_| 0.5 + 3.0 * rng.real()).collect();
            (
                format!("width {width}, {layout:?}"),
                Input::new(&values, &[2, 3, width], dtype, layout),
            )
        },
    )
}

fn width(x: &Input) -> usize {
    x.array.shape()[x.array.ndim() - 1]
}

fn map_rows(x: &Input, function: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    x.reals().chunks(width(x)).flat_map(function).collect()
}

/// The `scale` for terms of size about `size` that cancel in `float32`.
fn cancelling(size: f64, dtype: Dtype) -> f64 {
    size * tolerance(Dtype::F32) / tolerance(dtype)
}

fn standardised(row: &[f64], centre: bool, eps: f32) -> Vec<f64> {
    let mean = if centre { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean) / (variance + f64::from(eps)).sqrt()).collect()
}

fn logsumexp(row: &[f64]) -> f64 {
    row.iter().map(|x| x.exp()).sum::<f64>().ln()
}

#[test]
fn rms_norm() {
    let eps = 1e-3;
    for (label, x) in inputs() {
        let weight = Input::random(&[width(&x)], x.array.dtype(), Layout::Gapped, 2);
        let plain = map_rows(&x, |row| standardised(row, false, eps));
        assert_close(
            &label,
            &fast(FastOp::RmsNorm { eps, weight_offset: 0.0 }, &[&x.array]),
            &plain,
            0.0,
        );
        for weight_offset in [0.0, 1.0] {
            let gains = weight.reals().into_iter().map(|w| w + f64::from(weight_offset)).cycle();
            let expected: Vec<_> = plain.iter().zip(gains).map(|(x, gain)| x * gain).collect();
            let got = fast(FastOp::RmsNorm { eps, weight_offset }, &[&x.array, &weight.array]);
            assert_close(&label, &got, &expected, 0.0);
        }
    }
}

#[test]
fn layer_norm() {
    let eps = 1e-3;
    for (label, x) in inputs() {
        let [gain, shift] =
            [2, 3].map(|seed| Input::random(&[width(&x)], x.array.dtype(), Layout::Reversed, seed));
        let (gains, shifts) = (gain.reals(), shift.reals());
        for (weight, bias) in [(true, true), (true, false), (false, true), (false, false)] {
            let affine = |(i, x): (usize, f64)| {
                x * if weight { gains[i] } else { 1.0 } + f64::from(bias) * shifts[i]
            };
            let expected = map_rows(&x, |row| {
                standardised(row, true, eps).into_iter().enumerate().map(affine).collect()
            });
            let inputs =
                [Some(&x.array), weight.then_some(&gain.array), bias.then_some(&shift.array)];
            let got = fast(
                FastOp::LayerNorm { eps, weight, bias },
                &inputs.into_iter().flatten().collect::<Vec<_>>(),
            );
            assert_close(&label, &got, &expected, cancelling(1.0, got.dtype()));
        }
    }
}

#[test]
fn layer_norm_of_a_row_far_from_zero() {
    // The mean of the squares less the square of the mean would lose every digit here.
    let x = Input::new(
        &(0..64).map(|i| 4096.0 + f64::from(i % 4)).collect::<Vec<_>>(),
        &[64],
        Dtype::F32,
        Layout::Dense,
    );
    let got = fast(FastOp::LayerNorm { eps: 0.0, weight: false, bias: false }, &[&x.array]);
    assert_within("offset row", &got, &standardised(&x.reals(), true, 0.0), 1e-3, 0.0);
}

#[test]
fn softmax_and_its_denominator() {
    for (label, x) in inputs() {
        let expected = map_rows(&x, |row| {
            let total = logsumexp(row);
            row.iter().map(|x| (x - total).exp()).collect()
        });
        assert_close(&label, &fast(FastOp::Softmax, &[&x.array]), &expected, 0.0);
        let got = fast(FastOp::LogSumExp, &[&x.array]);
        assert_close(
            &label,
            &got,
            &map_rows(&x, |row| vec![logsumexp(row)]),
            cancelling(1.0, got.dtype()),
        );
    }
}

#[test]
fn softmax_of_masked_and_huge_scores() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let x = array(&[-inf, 1e30, 1e30, -inf, -inf, -inf, 0.0, nan, 1.0], &[3, 3], Dtype::F32);
    assert_close(
        "softmax",
        &fast(FastOp::Softmax, &[&x]),
        &[0.0, 0.5, 0.5, nan, nan, nan, nan, nan, nan],
        0.0,
    );
    assert_close("logsumexp", &fast(FastOp::LogSumExp, &[&x]), &[1e30, -inf, nan], 0.0);
    let x = array(&[0.0, inf], &[2], Dtype::F32);
    assert_exact("logsumexp", &fast(FastOp::LogSumExp, &[&x]), &[inf]);
}

#[test]
fn cross_entropy() {
    for (label, x) in inputs() {
        let classes = width(&x) as i32;
        let targets = [0, classes - 1, -1, classes / 2, -classes, classes / 3];
        let loss = |(row, target): (&[f64], i32)| {
            logsumexp(row) - row[target.rem_euclid(classes) as usize]
        };
        let expected: Vec<_> = x.reals().chunks(width(&x)).zip(targets).map(loss).collect();
        let targets = Input::new(&targets, &[2, 3], Dtype::I32, Layout::Transposed);
        assert_close(
            &label,
            &fast(FastOp::CrossEntropy, &[&x.array, &targets.array]),
            &expected,
            1.0,
        );
    }
    for target in [4, -5] {
        let (logits, targets) =
            (array(&[0; 8], &[2, 4], Dtype::F32), array(&[0, target], &[2], Dtype::I32));
        let error = fast(FastOp::CrossEntropy, &[&logits, &targets]).to_bytes().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Index, "{error}");
    }
}

fn check_rope(rope: Rope, shape: [usize; 4], offsets: &[i32], dtype: Dtype, layout: Layout) {
    let (x, half) = (Input::random(&shape, dtype, layout, 1), rope.dims / 2);
    let periods: Vec<f64> = match rope.base {
        Some(base) => (0..half).map(|i| f64::from(base).powf(i as f64 / half as f64)).collect(),
        None => (0..half).map(|i| 1.5 + i as f64).collect(),
    };
    let mut expected = x.reals();
    for (n, row) in expected.chunks_mut(shape[3]).enumerate() {
        let position =
            f64::from(offsets[n / (shape[1] * shape[2]) % offsets.len()]) + (n % shape[2]) as f64;
        for (i, period) in periods.iter().enumerate() {
            let (sin, cos) = (position * f64::from(rope.scale) / period).sin_cos();
            let (a, b) = if rope.traditional { (2 * i, 2 * i + 1) } else { (i, i + half) };
            (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[b] * cos + row[a] * sin);
        }
    }
    let (starts, periods) =
        (array(offsets, &[offsets.len()], Dtype::I32), array(&periods, &[half], Dtype::F32));
    let got = fast(
        FastOp::Rope(rope),
        &[&x.array, &starts, &periods][..2 + usize::from(rope.base.is_none())],
    );
    // An angle that is computed in `float32` is out in proportion to its size.
    let largest_angle =
        offsets.iter().fold(0, |most, offset| offset.abs().max(most)) as usize + shape[2];
    assert_close(
        format!("{rope:?}, {layout:?}"),
        &got,
        &expected,
        cancelling(largest_angle as f64, dtype),
    );
}

#[test]
fn rope() {
    for traditional in [false, true] {
        let rope = Rope { dims: 22, traditional, base: Some(1e4), scale: 1.0 };
        for dtype in FLOATS {
            check_rope(rope, [3, 2, 1, 22], &[9], dtype, Layout::Dense);
            check_rope(
                Rope { base: None, scale: -0.5, ..rope },
                [2, 3, 5, 41],
                &[70, 0],
                dtype,
                Layout::Dense,
            );
        }
        for layout in Layout::ALL {
            check_rope(Rope { dims: 64, ..rope }, [2, 2, 3, 72], &[3, -1], Dtype::F32, layout);
        }
    }
}
