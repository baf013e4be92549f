//! Fourier transforms, against the defining sum.

use std::f64::consts::TAU;

use mlx_spark::{Dtype, FftKind, Kernel, Scalar};
use num_complex::Complex64;

use crate::reference::{complex, from_complex};
use crate::support::*;

/// The transform of a signal of `n` samples along `axis`, with 2 and 3 lanes on the other axes.
fn check(kind: FftKind, n: usize, axis: usize, layout: Layout) {
    let (dtype, len, sign) = match kind {
        FftKind::Forward => (Dtype::C64, n, -1.0),
        FftKind::Inverse => (Dtype::C64, n, 1.0),
        FftKind::RealForward => (Dtype::F32, n, -1.0),
        FftKind::RealInverse(_) => (Dtype::C64, n / 2 + 1, 1.0),
    };
    let mut shape = vec![2, 3];
    shape.insert(axis, len);
    let x = Input::random(&shape, dtype, layout, 1);
    let got = apply(Kernel::Fft { kind, axis }, &[&x.array]);

    let roots: Vec<_> = (0..n).map(|k| Complex64::cis(sign * TAU * k as f64 / n as f64)).collect();
    let mut expected = vec![Scalar::Int(0); got.size()];
    for (from, to) in lanes(&shape, axis).into_iter().zip(lanes(got.shape(), axis)) {
        // A real signal's missing frequencies are the conjugates of those given.
        let sample = |j: usize| {
            if j < len { complex(x.values[from[j]]) } else { complex(x.values[from[n - j]]).conj() }
        };
        for (k, place) in to.into_iter().enumerate() {
            let sum: Complex64 = (0..n).map(|j| sample(j) * roots[j * k % n]).sum();
            expected[place] =
                if got.dtype() == Dtype::F32 { sum.re.into() } else { from_complex(sum) };
        }
    }
    // Every result is about as uncertain as the typical one, whose size is the root of the length.
    assert_close(
        format!("{kind:?} of {n} on axis {axis}, {layout:?}"),
        &got,
        &expected,
        2.0 * (n as f64).sqrt(),
    );
}

fn kinds(n: usize) -> [FftKind; 4] {
    [FftKind::Forward, FftKind::Inverse, FftKind::RealForward, FftKind::RealInverse(n)]
}

#[test]
fn even_odd_and_prime_lengths() {
    for n in [1, 2, 3, 8, 15, 59, 64, 100] {
        kinds(n).into_iter().for_each(|kind| check(kind, n, 2, Layout::Dense));
    }
}

#[test]
fn any_axis_in_any_layout() {
    for (layout, axis) in
        Layout::ALL.into_iter().flat_map(|layout| [0, 1, 2].map(|axis| (layout, axis)))
    {
        kinds(6).into_iter().for_each(|kind| check(kind, 6, axis, layout));
    }
}
