//! Convolution.

use mlx_spark_array::{Conv, ConvAxis, Dtype, Kernel};

use crate::matmul::{dot, summing};
use crate::support::*;

const PLAIN: ConvAxis =
    ConvAxis { stride: 1, padding: (0, 0), kernel_dilation: 1, input_dilation: 1 };
const PADDED: ConvAxis = ConvAxis { padding: (1, 1), ..PLAIN };

/// The place in the input that a tap reads, unless it reads a zero.
fn source(axis: &ConvAxis, size: usize, position: usize, tap: usize) -> Option<usize> {
    let dilated = (position * axis.stride + tap * axis.kernel_dilation) as isize - axis.padding.0;
    (0..size).find(|place| (place * axis.input_dilation) as isize == dilated)
}

fn check(input: &[usize], weight: &[usize], axes: &[ConvAxis], dtype: Dtype, layout: Layout) {
    let (rank, x, w) = (
        axes.len(),
        Input::random(input, dtype, layout, 1),
        Input::random(weight, dtype, layout, 2),
    );
    let (channels, taps) = (weight[rank + 1], &weight[1..=rank]);
    let (groups, tap_count) = (input[rank + 1] / channels, taps.iter().product::<usize>());
    let got = apply(Kernel::Conv(Conv { axes: axes.to_vec(), groups }), &[&x.array, &w.array]);

    let (x, w, mut expected) = (x.reals(), w.reals(), vec![0.0; got.size()]);
    for (index, sums) in expected.chunks_mut(weight[0]).enumerate() {
        let at = coordinates(index, &got.shape()[..=rank]);
        for tap in 0..tap_count {
            let offsets = coordinates(tap, taps);
            let step = |pixel, i: usize| {
                Some(pixel * input[i + 1] + source(&axes[i], input[i + 1], at[i + 1], offsets[i])?)
            };
            let Some(pixel) = (0..rank).try_fold(at[0], step) else { continue };
            for (filter, sum) in sums.iter_mut().enumerate() {
                let x =
                    &x[(pixel * groups + filter / (weight[0] / groups)) * channels..][..channels];
                *sum += dot(x, &w[(filter * tap_count + tap) * channels..][..channels]);
            }
        }
    }
    let label = format!("{input:?} with {weight:?}, {axes:?}, {layout:?}");
    assert_close(label, &got, &expected, summing(tap_count * channels + 4, dtype));
}

#[test]
fn one_to_three_axes() {
    for dtype in FLOATS.into_iter().chain([Dtype::F64]) {
        check(&[2, 11, 5], &[7, 3, 5], &[PADDED], dtype, Layout::Dense);
        check(&[2, 6, 5, 3], &[18, 3, 2, 3], &[PADDED, PLAIN], dtype, Layout::Dense);
        check(&[1, 3, 4, 5, 2], &[3, 2, 3, 2, 2], &[PLAIN, PADDED, PADDED], dtype, Layout::Dense);
    }
}

#[test]
fn strides_dilations_and_cropping() {
    let axes = [
        ConvAxis { stride: 2, ..PADDED },
        ConvAxis { kernel_dilation: 3, padding: (4, 0), ..PLAIN },
        ConvAxis { input_dilation: 2, padding: (2, 3), ..PLAIN },
        ConvAxis { padding: (-2, -1), ..PLAIN },
        ConvAxis { stride: 3, padding: (5, -1), kernel_dilation: 2, input_dilation: 3 },
    ];
    for (index, &axis) in axes.iter().enumerate() {
        check(&[2, 9, 4], &[5, 3, 4], &[axis], Dtype::F32, Layout::Dense);
        check(&[2, 9, 20], &[20, 3, 1], &[axis], Dtype::F32, Layout::Dense);
        check(
            &[1, 8, 7, 2],
            &[3, 2, 3, 2],
            &[axis, axes[(index + 1) % 5]],
            Dtype::F32,
            Layout::Dense,
        );
    }
}

#[test]
fn groups() {
    for weight in [[4, 3, 6], [6, 3, 4], [24, 3, 1]] {
        check(&[2, 7, 12], &weight, &[PADDED], Dtype::F32, Layout::Dense);
        check(&[2, 7, 12], &weight, &[PADDED], Dtype::F64, Layout::Dense);
    }
}

#[test]
fn depthwise() {
    let causal = ConvAxis { padding: (3, 0), ..PLAIN };
    for dtype in FLOATS {
        check(&[1, 4, 600], &[600, 4, 1], &[PLAIN], dtype, Layout::Dense);
        check(&[2, 70, 19], &[19, 4, 1], &[causal], dtype, Layout::Dense);
        check(&[1, 5, 6, 16], &[16, 3, 3, 1], &[PADDED, PADDED], dtype, Layout::Dense);
    }
}

#[test]
fn many_channels_positions_and_taps() {
    check(&[1, 5, 5, 37], &[20, 3, 3, 37], &[PADDED, PADDED], Dtype::F32, Layout::Dense);
    check(&[1, 5, 5, 37], &[20, 3, 3, 37], &[PADDED, PADDED], Dtype::F16, Layout::Dense);
    check(&[3, 150, 3], &[2, 5, 3], &[PADDED], Dtype::BF16, Layout::Dense);
    // The shape of a weight's gradient.
    check(&[3, 602, 17], &[4, 600, 17], &[PLAIN], Dtype::F32, Layout::Dense);
}

#[test]
fn every_layout() {
    for layout in Layout::ALL {
        check(&[2, 5, 4, 6], &[4, 2, 3, 3], &[PADDED, PLAIN], Dtype::F32, layout);
        check(&[2, 6, 20], &[20, 4, 1], &[PADDED], Dtype::BF16, layout);
    }
}

#[test]
fn padding_alone_gives_zeros() {
    let beside = ConvAxis { padding: (-4, 5), ..PLAIN };
    check(&[1, 3, 2], &[3, 2, 2], &[beside], Dtype::F32, Layout::Dense);
    check(&[1, 0, 2], &[3, 2, 2], &[PADDED], Dtype::F32, Layout::Dense);
}
