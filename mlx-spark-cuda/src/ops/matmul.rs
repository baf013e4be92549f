//! Dense products: the choice between our kernels and cuBLASLt.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mlx_spark_array::{Dtype, Result, Tensor};

use super::weights::{FEW_ROWS, Weights};
use crate::jit::c_type;
use crate::job::Job;
use crate::layout::Layout;
use crate::lock;
use crate::memory::address;
use crate::vendor::blas::{Blas, Element, Operand, Plan, Problem};

/// Up to this many multiplications a matrix, our small kernel is used.
const SMALL_PRODUCT: usize = 1 << 15;
const TILE: usize = 16;
/// Batches that need more calls than this are copied into one that needs one.
const CALLS_LIMIT: usize = 64;
const PLANS_LIMIT: usize = 1024;

#[derive(Default)]
pub(crate) struct Plans {
    blas: Mutex<Option<Arc<Blas>>>,
    known: Mutex<HashMap<Problem, Option<Arc<Plan>>>>,
}

impl Plans {
    fn get(&self, job: Job, problem: Problem) -> Result<Option<(Arc<Blas>, Arc<Plan>)>> {
        let blas = match &mut *lock(&self.blas) {
            Some(blas) => blas.clone(),
            empty => empty.insert(Arc::new(Blas::new(job.gpu.context)?)).clone(),
        };
        let mut known = lock(&self.known);
        if !known.contains_key(&problem) {
            if known.len() >= PLANS_LIMIT {
                known.clear();
            }
            known.insert(problem, blas.plan(&problem)?.map(Arc::new));
        }
        Ok(known[&problem].clone().map(|plan| (blas, plan)))
    }
}

/// The sizes and strides of the last two axes.
fn matrix(tensor: &Tensor) -> ([usize; 2], [isize; 2]) {
    let (shape, strides) = (tensor.shape().last_chunk(), tensor.strides().last_chunk());
    shape.copied().zip(strides.copied()).expect("a matrix has two axes")
}

fn batches(tensors: [&Tensor; 3]) -> Layout {
    Layout::new(&tensors[0].shape()[..tensors[0].ndim() - 2], &tensors.map(Tensor::strides))
}

/// `out = a b`, with equal batch axes. The rows of `out` are dense, but may be spaced apart.
pub(super) fn matmul(job: Job, a: &Tensor, b: &Tensor, out: &Tensor) -> Result<()> {
    let (([m, k], _), ([_, n], b_strides)) = (matrix(a), matrix(b));
    if k == 0 {
        return job.zero(out);
    }
    let batches = batches([a, b, out]);
    let shared_weights = batches.size() == 1 || batches.axes().all(|(_, strides)| strides[1] == 0);
    if a.ndim() > 2
        && shared_weights
        && let Some(out) = out.reshape(&[batches.size() * m, n])
    {
        let a = job.reshape(a, &[batches.size() * m, k])?;
        return matmul(job, &a, &b.restride(&[k, n], &b_strides, 0)?, &out);
    }
    if a.ndim() == 2
        && m <= FEW_ROWS
        && out.is_row_major()
        && let Some(weights) = Weights::dense(b.transpose(&[1, 0]))
    {
        return weights.apply(job, a, out);
    }
    if (m * n).saturating_mul(k) > SMALL_PRODUCT && library_product(job, a, b, out)? {
        return Ok(());
    }
    job.kernel("matmul.cu", "small_product", format_args!("{}, {TILE}", c_type(a.dtype())))
        .threads(TILE * TILE)
        .arg("a", a)
        .arg("b", b)
        .arg("out", out)
        .arg("batches", &batches)
        .arg("a_strides", &matrix(a).1[..])
        .arg("b_strides", &b_strides[..])
        .arg("out_stride", matrix(out).1[0])
        .arg("m", m)
        .arg("n", n)
        .arg("k", k)
        .blocks(batches.size() * m.div_ceil(TILE) * n.div_ceil(TILE))
}

/// How cuBLASLt can address the tensor's matrices: whether their columns are dense rather than their
/// rows, and the step between those.
fn storage(tensor: &Tensor) -> Option<(bool, usize)> {
    let (sizes, strides) = matrix(tensor);
    let step = |dense: usize, other: usize| {
        let step = if sizes[other] == 1 { sizes[dense] as isize } else { strides[other] };
        let valid = (strides[dense] == 1 || sizes[dense] == 1)
            && (sizes[dense] as isize..=i32::MAX as isize).contains(&step);
        valid.then_some((dense == 0, step as usize))
    };
    step(1, 0).or_else(|| step(0, 1))
}

/// Queues the product on cuBLASLt, unless it has no algorithm for it.
fn library_product(job: Job, a: &Tensor, b: &Tensor, out: &Tensor) -> Result<bool> {
    let layout = batches([a, b, out]);
    let calls = layout.size() / layout.inner_size();
    let usable = |tensor: &Tensor, operand| {
        let in_place = storage(tensor).is_some() && layout.inner_stride(operand) >= 0;
        if calls > CALLS_LIMIT {
            job.contiguous(tensor)
        } else if in_place {
            Ok(tensor.clone())
        } else {
            job.duplicate(tensor)
        }
    };
    let (a, b) = (usable(a, 0)?, usable(b, 1)?);
    let tensors = [&a, &b, out];
    let layout = batches(tensors);
    let Some(problem) = problem(tensors, &layout) else { return Ok(false) };
    let Some((blas, plan)) = job.gpu.plans.products.get(job, problem)? else { return Ok(false) };
    let workspace = job.scratch(&[plan.workspace_bytes], Dtype::U8)?;
    for first in (0..layout.size()).step_by(problem.batch) {
        let start = |operand: usize| {
            address(tensors[operand])
                .offset(layout.offset(operand, first) * out.dtype().size() as isize)
        };
        // SAFETY: the problem was read off these tensors, and the job holds them and the workspace.
        unsafe {
            blas.multiply(&job.queue.stream, &plan, [1, 0, 2].map(start), address(&workspace))?
        };
    }
    Ok(true)
}

/// The product over the fastest batch axis. cuBLASLt is column-major, so it is given `out^T = b^T a^T`.
fn problem(tensors: [&Tensor; 3], batches: &Layout) -> Option<Problem> {
    let (([m, k], _), ([_, n], _)) = (matrix(tensors[0]), matrix(tensors[1]));
    let (dtype, batch) = (tensors[0].dtype(), batches.inner_size());
    let operand = |operand: usize| {
        let (transposed, leading) = storage(tensors[operand])?;
        let steps = batches
            .axes()
            .filter(|&(size, _)| size > 1)
            .map(|(_, strides)| strides[operand].unsigned_abs());
        let bits = steps
            .chain([leading])
            .fold(address(tensors[operand]).0 as usize | 256, |bits, step| {
                bits | (step * dtype.size())
            });
        let batch_stride = if batch > 1 { batches.inner_stride(operand) as usize } else { 0 };
        Some(Operand { transposed, leading, batch_stride, alignment: 1 << bits.trailing_zeros() })
    };
    let element = match dtype {
        Dtype::F16 => Element::F16,
        Dtype::BF16 => Element::BF16,
        Dtype::F32 => Element::F32,
        Dtype::F64 => Element::F64,
        _ => Element::C64,
    };
    let problem =
        Problem { element, m: n, n: m, k, batch, a: operand(1)?, b: operand(0)?, out: operand(2)? };
    (!problem.out.transposed && m.max(n).max(k).max(batch) <= i32::MAX as usize).then_some(problem)
}
