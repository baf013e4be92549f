//! The adjoints of the primitives that are linear in each input.

use mlx_spark_array::{
    Array, Conv, ConvAxis, Dtype, FftKind, Kernel, Primitive, Result, ScatterOp, View, Window,
    bail, select,
};

use super::build::{
    adjoint, equal, flip, matmul, move_axis, positions, positions_along, zeros_like,
};
use super::{Call, Derivatives, total};

/// Refuses to differentiate a reinterpretation of bits, unless it only pairs or parts `float32`s.
pub(super) fn check_bitcast(view: &View, call: &Call) -> Result<()> {
    let from = call.inputs[0].dtype();
    match *view {
        View::Bitcast(to) if from.to_real() != to.to_real() => {
            bail!(Unsupported, "view", "has no derivative from {from} to {to}; use stop_gradient")
        }
        _ => Ok(()),
    }
}

pub(super) fn view_vjp(view: &View, call: &Call, cotangent: &Array) -> Result<Array> {
    let x = &call.inputs[0];
    check_bitcast(view, call)?;
    match view {
        View::Identity | View::StopGradient | View::Contiguous | View::Broadcast(_) => {
            Ok(cotangent.clone())
        }
        View::Reshape { .. } | View::Squeeze(_) | View::ExpandDims(_) => {
            cotangent.reshape(x.shape())
        }
        View::Transpose(order) => {
            let mut inverse = order.clone();
            order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
            cotangent.transpose(&inverse)
        }
        View::Slice(window) => zeros_like(x)?.slice_update(window.clone(), cotangent),
        View::AsStrided { .. } => {
            // Places may repeat, so the cotangents are added at the positions that the view reads.
            let read = call.with([&positions(x.shape())?])?;
            let zeros = Array::constant(0, &[x.size()], x.dtype())?;
            Array::apply(
                Kernel::Scatter { op: ScatterOp::Add, axis: 0 },
                [&zeros, cotangent, &read],
            )?
            .reshape(x.shape())
        }
        View::Bitcast(_) => cotangent.bitcast(x.dtype()),
    }
}

pub(super) fn slice_update_vjp(window: &Window, cotangent: &Array) -> Result<Derivatives> {
    // Copied out first, so that the cotangent is then free to be updated in place.
    let of_update = cotangent.slice(window.clone())?.contiguous()?;
    let zero = Array::constant(0, &[], cotangent.dtype())?;
    Ok(vec![Some(cotangent.slice_update(window.clone(), &zero)?), Some(of_update)])
}

pub(super) fn concatenate_vjp(axis: usize, call: &Call, cotangent: &Array) -> Result<Derivatives> {
    let mut end = 0;
    let part = |input: &Array| {
        let start = end;
        end += input.shape()[axis];
        cotangent.slice(Window::along(cotangent.shape(), axis, start..end)).map(Some)
    };
    call.inputs.iter().map(part).collect()
}

/// The product rule.
pub(super) fn bilinear_jvp(call: &Call, tangents: &[Option<Array>]) -> Result<Option<Array>> {
    let by_first = tangents[0].as_ref().map(|t| call.with([t, &call.inputs[1]])).transpose()?;
    let by_second = tangents[1].as_ref().map(|t| call.with([&call.inputs[0], t])).transpose()?;
    Ok(total([by_first, by_second]))
}

pub(super) fn matmul_vjp(call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Derivatives> {
    let (a, b) = (&call.inputs[0], &call.inputs[1]);
    let of_a = wanted[0].then(|| matmul(cotangent, &adjoint(b)?)).transpose()?;
    let of_b = || {
        // A matrix shared by a batch gets one product over all rows, not a sum of products.
        let rows = |x: &Array| match x.shape().split_last() {
            Some((&width, batch)) if b.ndim() == 2 => x.reshape(&[batch.iter().product(), width]),
            _ => Ok(x.clone()),
        };
        let (a, cotangent) = (rows(a)?, rows(cotangent)?);
        // A weight that is used transposed gets its gradient in the layout that it is stored in.
        let stored_transposed = b
            .origin()
            .is_some_and(|node| matches!(node.primitive(), Primitive::View(View::Transpose(_))));
        if stored_transposed {
            adjoint(&matmul(&adjoint(&cotangent)?, &a)?)
        } else {
            matmul(&adjoint(&a)?, &cotangent)
        }
    };
    Ok(vec![of_a, wanted[1].then(of_b).transpose()?])
}

pub(super) fn conv_vjp(
    conv: &Conv,
    call: &Call,
    cotangent: &Array,
    wanted: &[bool],
) -> Result<Derivatives> {
    let (input, weight) = (&call.inputs[0], &call.inputs[1]);
    if input.size() == 0 || cotangent.size() == 0 {
        return Ok(vec![None, None]);
    }
    let groups = conv.groups;
    let extent = |x: &Array, axis: usize, dilation: usize| {
        ((x.shape()[axis + 1] - 1) * dilation + 1) as isize
    };
    let convolve = |axis: &dyn Fn(usize, &ConvAxis) -> ConvAxis, x: &Array, taps: &Array| {
        let axes = conv.axes.iter().enumerate().map(|(i, forward)| axis(i, forward)).collect();
        Array::apply(Kernel::Conv(Conv { axes, groups }), [x, taps])
    };
    let of_input = || {
        let axis = |i: usize, forward: &ConvAxis| ConvAxis {
            stride: forward.input_dilation,
            padding: (
                extent(weight, i, forward.kernel_dilation) - 1 - forward.padding.0,
                extent(input, i, forward.input_dilation) - extent(cotangent, i, forward.stride)
                    + forward.padding.0,
            ),
            kernel_dilation: forward.kernel_dilation,
            input_dilation: forward.stride,
        };
        convolve(&axis, cotangent, &flip(&swap_channels(weight, groups)?, 1..=conv.axes.len())?)
    };
    // The batch takes the part of the channels, and the cotangent that of the kernel.
    let of_weight = || {
        let axis = |i: usize, forward: &ConvAxis| {
            let needed = extent(weight, i, forward.kernel_dilation) - 1
                + extent(cotangent, i, forward.stride);
            ConvAxis {
                stride: forward.kernel_dilation,
                padding: (
                    forward.padding.0,
                    needed - extent(input, i, forward.input_dilation) - forward.padding.0,
                ),
                kernel_dilation: forward.stride,
                input_dilation: forward.input_dilation,
            }
        };
        let by_channel = swap_ends(&swap_channels(&swap_ends(input)?, groups)?)?;
        swap_ends(&convolve(&axis, &by_channel, &swap_ends(cotangent)?)?)
    };
    Ok(vec![wanted[0].then(of_input).transpose()?, wanted[1].then(of_weight).transpose()?])
}

/// The first and last axes exchanged.
fn swap_ends(x: &Array) -> Result<Array> {
    let last = x.ndim() - 1;
    move_axis(&move_axis(x, last, 0)?, 1, last)
}

/// `[groups * A, .., B]` as `[groups * B, .., A]`.
fn swap_channels(x: &Array, groups: usize) -> Result<Array> {
    let (shape, last) = (x.shape(), x.ndim());
    let grouped = x.reshape(&[&[groups, shape[0] / groups], &shape[1..]].concat())?;
    let swapped = move_axis(&move_axis(&grouped, last, 1)?, 2, last)?;
    swapped.reshape(&[&[groups * shape[last - 1]], &swapped.shape()[2..]].concat())
}

pub(super) fn fft_vjp(kind: FftKind, axis: usize, x: &Array, cotangent: &Array) -> Result<Array> {
    let transform = |kind, x: &Array| Array::apply(Kernel::Fft { kind, axis }, [x]);
    // How many frequencies of the whole spectrum each stored one stands for.
    let copies = |spectrum: &Array, samples: usize| {
        let frequency = positions_along(spectrum, axis)?.astype(Dtype::I64)?;
        select(&(equal(&frequency, 0)? | equal(&(&frequency * 2), samples)?), 1.0, 2.0)
    };
    match kind {
        FftKind::Forward => transform(FftKind::Inverse, cotangent),
        FftKind::Inverse => transform(FftKind::Forward, cotangent),
        FftKind::RealForward => {
            let samples = x.shape()[axis];
            transform(FftKind::RealInverse(samples), &(cotangent / copies(cotangent, samples)?))
        }
        FftKind::RealInverse(samples) => {
            Ok(transform(FftKind::RealForward, cotangent)? * copies(x, samples)?)
        }
    }
}
