//! Fourier transforms, through cuFFT.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Mutex;

use mlx_spark_array::{Axes, Dtype, FftKind, Program, Result, Step, Tensor};

use super::map;
use crate::job::{Job, narrow};
use crate::lock;
use crate::memory::address;
use crate::vendor::fft::Plan;

/// A plan keeps tables on the device, so few are kept.
const PLANS_LIMIT: usize = 64;

/// By kind, length and batch.
pub(super) type Plans = Mutex<HashMap<(FftKind, usize, usize), Plan>>;

pub(super) fn fft(job: Job, kind: FftKind, axis: usize, x: &Tensor, out: &Tensor) -> Result<()> {
    let length = x.shape()[axis].max(out.shape()[axis]);
    if length == 1 {
        return job.copy(x, out);
    }
    let order: Axes = (0..x.ndim()).filter(|&other| other != axis).chain([axis]).collect();
    let (x, out) = (x.transpose(&order), out.transpose(&order));
    let usable =
        |tensor: &Tensor| tensor.is_row_major() && address(tensor).is_aligned(Dtype::C64.size());
    let input = match kind {
        FftKind::RealInverse(_) => hermitian_copy(job, &x, length)?,
        _ if usable(&x) => x,
        _ => job.duplicate(&x)?,
    };
    let output = if usable(&out) { out.clone() } else { job.scratch(out.shape(), out.dtype())? };
    let batch = out.size() / out.shape()[out.ndim() - 1];

    let mut plans = lock(&job.gpu.plans.transforms);
    if plans.len() >= PLANS_LIMIT {
        plans.clear();
    }
    let plan = match plans.entry((kind, length, batch)) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Plan::new(job.gpu.context, kind, length, batch)?),
    };
    let workspace = job.scratch(&[plan.workspace_bytes], Dtype::U8)?;
    // SAFETY: both tensors are dense, aligned and of the plan's sizes, and the job holds all three.
    unsafe { plan.run(&job.queue.stream, address(&input), address(&output), address(&workspace))? };
    if usable(&out) { Ok(()) } else { job.copy(&output, &out) }
}

/// A copy without the imaginary parts that a real signal of `length` cannot have.
fn hermitian_copy(job: Job, x: &Tensor, length: usize) -> Result<Tensor> {
    let copy = job.duplicate(x)?;
    let mut real_part = Program::single(Step::Input(0), Dtype::C64);
    let real = real_part.push(Step::Cast(0), Dtype::F32);
    real_part.outputs[0] = real_part.push(Step::Cast(real), Dtype::C64);
    for term in [0].into_iter().chain(length.is_multiple_of(2).then_some(length / 2)) {
        let terms = [narrow(&copy, x.ndim() - 1, term, 1)?];
        map(job, &real_part, &terms, &terms)?;
    }
    Ok(copy)
}
