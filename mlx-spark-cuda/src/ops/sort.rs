//! Sorting, which also serves partitions.

use mlx_spark_array::{Dtype, Result, Tensor};

use super::reduce::lines;
use crate::jit::{Launch, c_type};
use crate::job::Job;
use crate::memory::address;

/// The entries that a block sorts in shared memory.
const TILE: usize = 1024;

pub(super) fn sort(job: Job, axis: usize, positions: bool, x: &Tensor, out: &Tensor) -> Result<()> {
    let (lines, length, dtype) = (lines(axis, x, out), x.shape()[axis], c_type(x.dtype()));
    let entry_words = if x.dtype().size() == 8 { 2 } else { 1 };
    // Completes a pass that leaves runs of `sorted` entries: in scratch, unless they are whole lines.
    let pass = |launch: Launch, sorted: usize| {
        let runs = (sorted < length)
            .then(|| job.scratch(&[x.size(), entry_words], Dtype::U64))
            .transpose()?;
        let launch = launch
            .arg("x", x)
            .arg("lines", &lines)
            .arg("length", length)
            .arg("x_step", x.strides()[axis]);
        let launch = match &runs {
            Some(runs) => launch.arg("runs", address(runs)),
            None => launch
                .arg(if positions { "positions" } else { "values" }, out)
                .arg("out_step", out.strides()[axis]),
        };
        Result::<_>::Ok((launch, runs))
    };

    let mut width = length.next_power_of_two().min(TILE);
    let tiles = job
        .kernel("sort.cu", "sort_tiles", format_args!("{dtype}, {TILE}"))
        .arg("width", width as i32);
    let (launch, mut runs) = pass(tiles, width)?;
    launch.blocks((lines.size() * length.next_multiple_of(width)).div_ceil(TILE))?;
    while let Some(sorted) = runs {
        let merge = job
            .kernel("sort.cu", "merge_runs", dtype)
            .arg("sorted", address(&sorted))
            .arg("width", width);
        width *= 2;
        let (launch, merged) = pass(merge, width)?;
        launch.cover(x.size())?;
        runs = merged;
    }
    Ok(())
}
