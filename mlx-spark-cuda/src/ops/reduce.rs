//! Reductions and scans.

use mlx_spark_array::{Axes, Dtype, ReduceOp, Result, ScanOp, Tensor};

use crate::jit::{Launch, c_type};
use crate::job::Job;
use crate::layout::Layout;
use crate::memory::address;

/// The most elements that a thread combines one after another, which bounds the rounding error.
const RUN: usize = 32;
/// No reduction's state is larger.
const STATE_WORDS: usize = 2;
const WARP: usize = 32;

pub(super) fn reduce(
    job: Job,
    op: ReduceOp,
    axes: &[usize],
    x: &Tensor,
    out: &Tensor,
) -> Result<()> {
    let mut by_stride = Axes::from_slice(axes);
    by_stride.sort_by_key(|&axis| x.strides()[axis].unsigned_abs());
    run_passes(job, &format!("Fold<{op:?}, {}>", c_type(out.dtype())), &by_stride, x, out)
}

pub(super) fn arg_reduce(job: Job, max: bool, axis: usize, x: &Tensor, out: &Tensor) -> Result<()> {
    let op = if max { "Max" } else { "Min" };
    run_passes(job, &format!("Position<{op}, {}>", c_type(x.dtype())), &[axis], x, out)
}

/// Each pass leaves one state for each chunk of an output's elements, until one chunk holds them all.
/// Along rows the order of combination depends only on their length, not on how many there are.
fn run_passes(job: Job, reducer: &str, axes: &[usize], x: &Tensor, out: &Tensor) -> Result<()> {
    let outputs = out.size();
    let mut kept = Layout::over(
        (0..x.ndim()).rev().filter(|axis| !axes.contains(axis)),
        x.shape(),
        &[x.strides()],
    );
    let mut reduced = Layout::over(axes.iter().copied(), x.shape(), &[x.strides()]);
    let mut states: Option<Tensor> = None;
    loop {
        let along_rows =
            outputs == 1 || reduced.inner_stride(0).abs() <= kept.inner_stride(0).abs().max(1);
        let side_by_side = if along_rows { 1 } else { outputs.next_power_of_two().min(WARP) };
        let depth =
            reduced.size().div_ceil(4).next_power_of_two().min(Launch::THREADS / side_by_side);
        let parts = reduced.size().div_ceil(depth * RUN).max(1);
        let partial = (parts > 1)
            .then(|| job.scratch(&[outputs, parts, STATE_WORDS], Dtype::U64))
            .transpose()?;
        job.kernel("reduce.cu", "reduce", reducer)
            .optional("x", states.is_none().then_some(x))
            .optional("states", states.as_ref().map(address))
            .optional("partial", partial.as_ref().map(address))
            .optional("out", partial.is_none().then_some(out))
            .arg("kept", &kept)
            .arg("reduced", &reduced)
            .arg("along_rows", along_rows)
            .arg("depth", depth as i32)
            .arg("chunk", depth * RUN)
            .arg("parts", parts)
            .blocks(outputs.div_ceil(Launch::THREADS / depth) * parts)?;
        if partial.is_none() {
            return Ok(());
        }
        states = partial;
        kept = Layout::new(&[outputs], &[&[parts as isize]]);
        reduced = Layout::new(&[parts], &[&[1]]);
    }
}

/// The lines along `axis`, with the strides of `x` and `out`.
pub(super) fn lines(axis: usize, x: &Tensor, out: &Tensor) -> Layout {
    Layout::over(
        (0..x.ndim()).rev().filter(|&other| other != axis),
        x.shape(),
        &[x.strides(), out.strides()],
    )
}

fn reversed(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let mut strides = tensor.strides().to_vec();
    strides[axis] *= -1;
    tensor.restride(
        tensor.shape(),
        &strides,
        (tensor.shape()[axis] as isize - 1) * tensor.strides()[axis],
    )
}

pub(super) fn scan(
    job: Job,
    op: ScanOp,
    axis: usize,
    reverse: bool,
    inclusive: bool,
    x: &Tensor,
    out: &Tensor,
) -> Result<()> {
    if reverse {
        return scan(job, op, axis, false, inclusive, &reversed(x, axis)?, &reversed(out, axis)?);
    }
    let (lines, length) = (lines(axis, x, out), x.shape()[axis]);
    let runs = length.div_ceil(RUN);
    let kernel = || {
        job.kernel("reduce.cu", "scan", format_args!("{op:?}, {}", c_type(x.dtype())))
            .arg("x", x)
            .arg("lines", &lines)
            .arg("length", length)
            .arg("runs", runs)
            .arg("run_length", RUN)
            .arg("x_step", x.strides()[axis])
            .arg("along_rows", x.strides()[axis].abs() == 1)
    };
    let mut carries = None;
    if runs > 1 {
        let scratch = || job.scratch(&[lines.size(), runs], x.dtype().accumulator());
        let totals = scratch()?;
        kernel().arg("totals", &totals).cover(lines.size() * runs)?;
        scan(job, op, 1, false, false, &totals, carries.insert(scratch()?))?;
    }
    kernel()
        .optional("carries", carries.as_ref())
        .arg("out", out)
        .arg("out_step", out.strides()[axis])
        .arg("inclusive", inclusive)
        .cover(lines.size() * runs)
}
