//! Factorisations and solves, one matrix of a batch at a time.
//!
//! `mlx-spark-numerics` works on column-major matrices, so they are transposed going in and out.

use std::ops::Range;

use mlx_spark_array::{Axes, Dtype, LinalgOp, Result, Tensor, error};
use mlx_spark_numerics::{Failure, Matrix, Task, run_complex, run_f32, run_f64};

use crate::layout::copy;
use crate::memory::{check_room, row_major, uninitialised};
use crate::parallel;

/// The working copies that one factorisation makes, in double precision, of its largest matrix.
const WORKSPACE_COPIES: usize = 8;
/// Fewer right-hand sides than this do not keep a thread's matrix products busy.
const FEWEST_COLUMNS: usize = 32;

type Runner<T, R> = fn(Matrix<T>, Task<T, R>) -> Result<(), Failure>;

pub(crate) fn linalg(
    name: &'static str,
    op: LinalgOp,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<()> {
    let a = row_major(&transposed(&inputs[0]))?;
    let is_matrix = |tensor: &Tensor| tensor.ndim() == a.ndim();
    let stage = |output: &Tensor| match is_matrix(output) {
        true => uninitialised(transposed(output).shape(), output.dtype()),
        false => Ok(output.clone()),
    };
    let results = outputs.iter().map(stage).collect::<Result<Vec<_>>>()?;
    if let Some(right_sides) = inputs.get(1) {
        copy(&transposed(right_sides), &results[0]);
    }
    let problem = Problem { name, op, a: &a, results: &results };
    match a.dtype() {
        Dtype::F32 => problem.run(run_f32),
        Dtype::F64 => problem.run(run_f64),
        _ => problem.run(run_complex),
    }?;
    for (result, output) in
        results.iter().zip(outputs).filter(|(result, _)| is_matrix(result) && result.size() > 0)
    {
        copy(&transposed(result), output);
    }
    Ok(())
}

fn transposed(tensor: &Tensor) -> Tensor {
    let mut order: Axes = (0..tensor.ndim()).collect();
    order.swap(tensor.ndim() - 2, tensor.ndim() - 1);
    tensor.transpose(&order)
}

/// Dense batches, with each matrix transposed.
struct Problem<'a> {
    name: &'static str,
    op: LinalgOp,
    a: &'a Tensor,
    results: &'a [Tensor],
}

impl Problem<'_> {
    fn run<T, R>(&self, runner: Runner<T, R>) -> Result<()> {
        let (batch, &[columns, rows]) =
            self.a.shape().split_last_chunk().expect("matrices have two axes");
        let count: usize = batch.iter().product();
        let largest =
            self.results.iter().chain([self.a]).map(Tensor::nbytes).max().unwrap_or(0) / count;
        check_room(
            self.name,
            largest.saturating_mul(WORKSPACE_COPIES * count.min(parallel::threads())),
        )?;

        // One matrix's right-hand sides can be solved apart.
        let sides = match self.op {
            LinalgOp::SolveTriangular { .. } => self.results[0].shape()[batch.len()],
            _ => columns,
        };
        let parts = match self.op {
            LinalgOp::SolveTriangular { .. } => {
                (sides / FEWEST_COLUMNS).clamp(1, parallel::threads().div_ceil(count))
            }
            _ => 1,
        };
        let cost = (rows * columns).saturating_mul(sides) / parts + 1000;
        parallel::try_ranges(count * parts, parallel::grain(cost), &|tasks| {
            for task in tasks {
                let (index, part) = (task / parts, task % parts);
                let entries = part * sides / parts * rows..(part + 1) * sides / parts * rows;
                // SAFETY: `a` is only read. Each task has its own matrix, or its own columns of one.
                let (entries, task) = unsafe {
                    let first = self.a.data::<T>().add(index * rows * columns);
                    (
                        std::slice::from_raw_parts(first, rows * columns),
                        self.task(index, count, entries),
                    )
                };
                runner(Matrix { entries, rows, columns }, task).map_err(|failure| {
                    let error = error!(Numerical, self.name, "{failure}");
                    if count > 1 {
                        error.context(format_args!("matrix {index} of the batch"))
                    } else {
                        error
                    }
                })?;
            }
            Ok(())
        })
    }

    /// The task for matrix `index` of `count`. A solve keeps to `entries` of its result.
    ///
    /// # Safety
    /// `T` and `R` are the element type and its real type, and nothing else uses those results.
    unsafe fn task<'t, T, R>(
        &self,
        index: usize,
        count: usize,
        entries: Range<usize>,
    ) -> Task<'t, T, R> {
        macro_rules! result {
            ($position:expr) => {{
                let (tensor, len) =
                    (&self.results[$position], self.results[$position].size() / count);
                let start = tensor.data::<u8>().wrapping_add(index * len * tensor.dtype().size());
                // SAFETY: the caller's promise; the primitive gives each result the task's type.
                unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
            }};
        }
        match self.op {
            LinalgOp::Lu => Task::Lu(result!(0), result!(1), result!(2)),
            LinalgOp::Qr => Task::Qr(result!(0), result!(1)),
            LinalgOp::Cholesky => Task::Cholesky(result!(0)),
            LinalgOp::Svd { vectors } => {
                Task::Svd(result!(0), vectors.then(|| (result!(1), result!(2))))
            }
            LinalgOp::Eigh { vectors } => Task::Eigh(result!(0), vectors.then(|| result!(1))),
            LinalgOp::Eig { vectors } => Task::Eig(result!(0), vectors.then(|| result!(1))),
            LinalgOp::SolveTriangular { upper, unit_diagonal } => {
                let start = index * (self.results[0].size() / count) + entries.start;
                // SAFETY: the caller's promise.
                let columns = unsafe {
                    std::slice::from_raw_parts_mut(
                        self.results[0].data::<T>().add(start),
                        entries.len(),
                    )
                };
                Task::Solve { columns, upper, unit_diagonal }
            }
        }
    }
}
