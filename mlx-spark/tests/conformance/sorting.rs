//! Sorts and partitions.

use mlx_spark::{Dtype, Kernel, Scalar};

use crate::reference::order;
use crate::support::*;

/// Elements with many ties, among them NaN, infinities and both zeros.
fn input(shape: &[usize], dtype: Dtype, layout: Layout) -> Input {
    let (mut rng, size) = (Rng(1), shape.iter().product());
    let mut choices = rng.scalars(size / 3 + 1, dtype);
    for special in [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0] {
        choices.extend(vec![Scalar::Float(special); size / 100 + 1]);
    }
    let values: Vec<_> = (0..size).map(|_| choices[rng.bits() as usize % choices.len()]).collect();
    Input::new(&values, shape, dtype, layout)
}

fn check_sort(shape: &[usize], axis: usize, dtype: Dtype, layout: Layout) {
    let x = input(shape, dtype, layout);
    let (mut positions, mut sorted) = (vec![0; x.values.len()], x.values.clone());
    for lane in lanes(shape, axis) {
        let mut ranking: Vec<_> = (0..lane.len()).collect();
        ranking.sort_by(|&a, &b| order(x.values[lane[a]], x.values[lane[b]]));
        for (&n, k) in lane.iter().zip(ranking) {
            (positions[n], sorted[n]) = (k, x.values[lane[k]]);
        }
    }
    let label = format!("axis {axis} of {dtype}{shape:?}, {layout:?}");
    let sort = |indices| apply(Kernel::Sort { axis, indices, kth: None }, &[&x.array]);
    assert_exact(&label, &sort(true), &positions);
    assert_exact(&label, &sort(false), &sorted);
}

#[test]
fn sorts_are_stable_in_every_dtype() {
    for dtype in Dtype::ALL {
        check_sort(&[3, 29], 1, dtype, Layout::Dense);
        check_sort(&[300], 0, dtype, Layout::Dense);
    }
}

#[test]
fn sorts_on_any_axis_in_any_layout() {
    for (layout, axis) in
        Layout::ALL.into_iter().flat_map(|layout| [0, 1, 2].map(|axis| (layout, axis)))
    {
        check_sort(&[5, 1, 18], axis, Dtype::F32, layout);
    }
    check_sort(&[2, 0], 1, Dtype::F32, Layout::Dense);
    check_sort(&[5003], 0, Dtype::F32, Layout::Dense);
}

#[test]
fn a_partition_separates_smaller_from_larger() {
    let len = 211;
    for (dtype, kth) in [(Dtype::F32, 0), (Dtype::F32, 100), (Dtype::BF16, 205), (Dtype::I64, 210)]
    {
        let x = input(&[len], dtype, Layout::Reversed);
        let partition = |indices| {
            scalars(&apply(Kernel::Sort { axis: 0, indices, kth: Some(kth) }, &[&x.array]))
        };
        let picked: Vec<_> =
            partition(true).iter().map(|k| x.values[k.to_f64() as usize]).collect();
        let mut sorted = x.values.clone();
        sorted.sort_by(|&a, &b| order(a, b));
        for mut got in [partition(false), picked] {
            got[..kth].sort_by(|&a, &b| order(a, b));
            got[kth + 1..].sort_by(|&a, &b| order(a, b));
            assert!(
                got.iter().zip(&sorted).all(|(&a, &b)| order(a, b).is_eq()),
                "{dtype} at {kth}"
            );
        }
    }
}
