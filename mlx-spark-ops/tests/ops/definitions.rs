//! Definitions against the formulas, in float64.

use mlx_spark_array::{Array, Attention, Dtype, FastOp, Result, Rope, Stream};
use mlx_spark_ops::{self as ops, fast};

use crate::{assert_close, sample};

const TOLERANCE: f64 = 1e-12;

fn defined(op: FastOp, inputs: &[&Array]) -> Result<Array> {
    Ok(fast::definition(&op, &Vec::from_iter(inputs.iter().copied().cloned()))?.remove(0))
}

fn by_rows(x: &Array, formula: impl Fn(&[f64]) -> Vec<f64>) -> Result<Vec<f64>> {
    Ok(x.to_vec::<f64>()?.chunks(x.shape()[x.ndim() - 1]).flat_map(formula).collect())
}

fn log_sum_exp(row: &[f64]) -> f64 {
    row.iter().map(|x| x.exp()).sum::<f64>().ln()
}

#[test]
fn norms() -> Result<()> {
    let (x, weight) = (sample(&[3, 5], Dtype::F64, 1)?, sample(&[5], Dtype::F64, 2)?);
    let w = weight.to_vec::<f64>()?;
    let unit = |row: &[f64], centre: f64| {
        let spread = (row.iter().map(|x| (x - centre).powi(2)).sum::<f64>() / 5.0 + 0.25).sqrt();
        Vec::from_iter(row.iter().map(|x| (x - centre) / spread))
    };
    let rms =
        by_rows(&x, |row| unit(row, 0.0).iter().zip(&w).map(|(x, w)| x * (1.0 + w)).collect())?;
    let op = FastOp::RmsNorm { eps: 0.25, weight_offset: 1.0 };
    assert_close(&defined(op, &[&x, &weight])?, &rms, TOLERANCE);

    let centred = |row: &[f64]| unit(row, row.iter().sum::<f64>() / 5.0);
    let layer = by_rows(&x, |row| centred(row).iter().zip(&w).map(|(x, bias)| x + bias).collect())?;
    let op = FastOp::LayerNorm { eps: 0.25, weight: false, bias: true };
    assert_close(&defined(op, &[&x, &weight])?, &layer, TOLERANCE);
    Ok(())
}

#[test]
fn exponentials_survive_a_large_shift() -> Result<()> {
    let x = sample(&[3, 5], Dtype::F64, 3)?;
    let shifted = ops::add(&x, 1000.0)?;
    let softmax = by_rows(&x, |row| row.iter().map(|x| (x - log_sum_exp(row)).exp()).collect())?;
    assert_close(&defined(FastOp::Softmax, &[&shifted])?, &softmax, TOLERANCE);
    let totals = by_rows(&x, |row| vec![log_sum_exp(row) + 1000.0])?;
    assert_close(&defined(FastOp::LogSumExp, &[&shifted])?, &totals, TOLERANCE);
    let losses = by_rows(&x, |row| vec![log_sum_exp(row) - row[2]])?;
    assert_close(
        &defined(FastOp::CrossEntropy, &[&shifted, &ops::full(&[3], 2, None)?])?,
        &losses,
        1e-6,
    );
    Ok(())
}

#[test]
fn rope_turns_each_sequence_from_its_own_offset() -> Result<()> {
    let x = sample(&[2, 1, 3, 5], Dtype::F64, 4)?;
    let offsets = [7, 40];
    for traditional in [false, true] {
        let mut expected = x.to_vec::<f64>()?;
        for (token, row) in expected.chunks_mut(5).enumerate() {
            for pair in 0..2 {
                let position = f64::from(offsets[token / 3]) + (token % 3) as f64;
                let (sin, cos) = (position * 0.5 / 10f64.powi(pair as i32)).sin_cos();
                let (i, j) = if traditional { (2 * pair, 2 * pair + 1) } else { (pair, pair + 2) };
                (row[i], row[j]) = (row[i] * cos - row[j] * sin, row[j] * cos + row[i] * sin);
            }
        }
        let op = FastOp::Rope(Rope { dims: 4, traditional, base: Some(100.0), scale: 0.5 });
        assert_close(
            &defined(op, &[&x, &Array::from_slice(&offsets, &[2])?])?,
            &expected,
            TOLERANCE,
        );
    }
    Ok(())
}

#[test]
fn attention_honours_groups_windows_and_sinks() -> Result<()> {
    let (heads, queries, keys, width) = (4, 6, 5, 3);
    let q = sample(&[1, heads, queries, width], Dtype::F64, 5)?;
    let (k, v) =
        (sample(&[1, 2, keys, width], Dtype::F64, 6)?, sample(&[1, 2, keys, 1], Dtype::F64, 7)?);
    let sink = sample(&[heads], Dtype::F64, 8)?;
    let [q_host, k_host, v_host, sink_host] =
        [&q, &k, &v, &sink].map(|a| a.to_vec::<f64>().unwrap());
    for (causal, window, sinks) in
        [(true, None, false), (false, Some(2), true), (true, Some(3), true)]
    {
        let attend = |(row, query): (usize, &[f64])| {
            let (head, position) =
                (row / queries, (row % queries + keys) as isize - queries as isize);
            let (mut total, mut mixed) = (if sinks { sink_host[head].exp() } else { 0.0 }, 0.0);
            for key in 0..keys {
                let age = position - key as isize;
                if (!causal || age >= 0) && window.is_none_or(|size| age.unsigned_abs() < size) {
                    let at = head / 2 * keys + key;
                    let score: f64 =
                        query.iter().zip(&k_host[at * width..]).map(|(q, k)| q * k).sum();
                    total += (0.5 * score).exp();
                    mixed += (0.5 * score).exp() * v_host[at];
                }
            }
            if total == 0.0 { 0.0 } else { mixed / total }
        };
        let expected: Vec<f64> = q_host.chunks(width).enumerate().map(attend).collect();
        let op = FastOp::Attention(Attention { scale: 0.5, causal, window, mask: false, sinks });
        let inputs = &[&q, &k, &v, &sink][..3 + usize::from(sinks)];
        assert_close(&defined(op, inputs)?, &expected, TOLERANCE);
    }
    Ok(())
}

#[test]
fn each_use_is_counted() -> Result<()> {
    let x = sample(&[2, 3], Dtype::F32, 9)?;
    let stream = Stream::new(Stream::current().device())?;
    mlx_spark_array::with_stream(stream, || defined(FastOp::Softmax, &[&x]))?;
    assert_eq!(stream.counters().composed_fast_ops, 1);
    Ok(())
}
