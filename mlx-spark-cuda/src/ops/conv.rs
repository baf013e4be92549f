//! Convolutions: a direct kernel for depthwise ones, and a matrix product over windows for the rest.

use mlx_spark_array::{Conv, ConvAxis, Result, Tensor};

use super::PANEL_BYTES;
use super::matmul::matmul;
use crate::jit::{Launch, c_type};
use crate::job::{Job, VECTOR_BYTES, vector_rows};

/// The output rows for which a thread of the depthwise kernel loads a weight once.
const DEPTHWISE_ROWS: usize = 4;

struct Geometry<'a> {
    conv: &'a Conv,
    x: &'a Tensor,
    taps: &'a [usize],
    positions: &'a [usize],
}

impl Geometry<'_> {
    /// The channels in one access, given how many must stay together.
    fn width(&self, channels: usize) -> usize {
        let widest = VECTOR_BYTES / self.x.dtype().size();
        if channels.is_multiple_of(widest) && vector_rows(self.x, widest) { widest } else { 1 }
    }

    /// A kernel of `kernels/conv.cu`, with the arguments of `tap_source`.
    fn kernel(&self, job: Job, name: &'static str, more_arguments: std::fmt::Arguments) -> Launch {
        let (x, axes) = (self.x, &self.conv.axes);
        let each = |value: fn(&ConvAxis) -> isize| axes.iter().map(value).collect::<Vec<_>>();
        job.kernel(
            "conv.cu",
            name,
            format_args!("{}, {}, {more_arguments}", c_type(x.dtype()), axes.len()),
        )
        .arg("x", x)
        .arg("x_strides", x.strides())
        .arg("sizes", &x.shape()[1..=axes.len()])
        .arg("positions", self.positions)
        .arg("taps", self.taps)
        .arg("tap_count", self.taps.iter().product::<usize>())
        .arg("strides", &each(|axis| axis.stride as isize)[..])
        .arg("padding", &each(|axis| axis.padding.0)[..])
        .arg("kernel_dilations", &each(|axis| axis.kernel_dilation as isize)[..])
        .arg("input_dilations", &each(|axis| axis.input_dilation as isize)[..])
    }
}

pub(super) fn conv(
    job: Job,
    conv: &Conv,
    x: &Tensor,
    weights: &Tensor,
    out: &Tensor,
) -> Result<()> {
    let (spatial, groups) = (1..=conv.axes.len(), conv.groups);
    let weights = job.contiguous(weights)?;
    let geometry = Geometry {
        conv,
        x,
        taps: &weights.shape()[spatial.clone()],
        positions: &out.shape()[spatial],
    };
    let (filters, channels) = (weights.shape()[0], weights.shape()[x.ndim() - 1]);
    let (rows, window) = (out.size() / filters, weights.size() / filters);
    if window == 0 {
        return job.zero(out);
    }
    if channels == 1 && filters == groups {
        let width = geometry.width(groups);
        return geometry
            .kernel(job, "depthwise_conv", format_args!("{width}, {DEPTHWISE_ROWS}"))
            .arg("weights", &weights)
            .arg("out", out)
            .arg("rows", rows)
            .arg("channels", groups)
            .cover(rows.div_ceil(DEPTHWISE_ROWS) * (groups / width));
    }

    let (width, group_filters) = (geometry.width(channels), filters / groups);
    let weights = job.reshape(&weights, &[groups, group_filters, window])?.transpose(&[0, 2, 1]);
    let panel = (PANEL_BYTES / (groups * window * x.dtype().size())).max(1);
    for first in (0..rows).step_by(panel) {
        let count = panel.min(rows - first);
        let windows = job.scratch(&[count, groups, window], x.dtype())?;
        geometry
            .kernel(job, "unfold", format_args!("{width}"))
            .arg("out", &windows)
            .arg("first_row", first)
            .arg("rows", count)
            .arg("groups", groups)
            .arg("channels", channels)
            .cover(windows.size() / width)?;
        let strides = [group_filters as isize, filters as isize, 1];
        let part =
            out.restride(&[groups, count, group_filters], &strides, (first * filters) as isize)?;
        matmul(job, &windows.transpose(&[1, 0, 2]), &weights, &part)?;
    }
    Ok(())
}
