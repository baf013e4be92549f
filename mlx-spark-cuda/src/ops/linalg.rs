//! Factorisations and solves. They wait for their own result, in order to report a numerical failure.

use std::sync::Mutex;

use mlx_spark_array::{Dtype, LinalgOp, Result, Tensor, bail};

use super::dims;
use crate::jit::{Launch, c_type};
use crate::job::Job;
use crate::memory::address;
use crate::vendor::driver::Ptr;
use crate::vendor::solver::{Matrix, Routine, Solver};
use crate::{lock, transfer};

pub(super) type SharedSolver = Mutex<Option<Solver>>;

const THREADS: usize = 64;

pub(super) fn linalg(job: Job, op: LinalgOp, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let batch = &inputs[0].shape()[..inputs[0].ndim() - 2];
    let count = batch.iter().product();
    let stack = |tensors: &[Tensor]| {
        let flatten = |tensor: &Tensor| {
            job.reshape(tensor, &[&[count], &tensor.shape()[batch.len()..]].concat())
        };
        tensors.iter().map(flatten).collect::<Result<Vec<_>>>()
    };
    let (inputs, out) = (stack(inputs)?, stack(outputs)?);
    let (batch, a) = (Batch { job, count }, &inputs[0]);
    match op {
        LinalgOp::Cholesky | LinalgOp::Eigh { .. } => batch.require_finite(a, true)?,
        LinalgOp::Svd { .. } | LinalgOp::Eig { .. } => batch.require_finite(a, false)?,
        _ => {}
    }
    match op {
        LinalgOp::Lu => batch.lu(a, &out),
        LinalgOp::Qr => batch.qr(a, &out[0], &out[1]),
        LinalgOp::Cholesky => batch.cholesky(a, &out[0]),
        LinalgOp::Svd { .. } => batch.svd(a, &out[0], out[1..].first_chunk()),
        LinalgOp::Eigh { .. } => batch.eigh(a, &out[0], out.get(1)),
        LinalgOp::Eig { .. } => batch.eig(a, &out[0], out.get(1)),
        LinalgOp::SolveTriangular { upper, unit_diagonal } => {
            batch.solve_triangular(upper, unit_diagonal, a, &inputs[1], &out[0])
        }
    }
}

/// Work on tensors whose first axis counts the matrices.
struct Batch {
    job: Job,
    count: usize,
}

fn transposed(matrices: &Tensor) -> Tensor {
    matrices.transpose(&[0, 2, 1])
}

/// Where one matrix's part of a tensor starts.
fn entry(tensor: &Tensor, matrix: usize) -> Ptr {
    address(tensor).offset(matrix as isize * tensor.strides()[0] * tensor.dtype().size() as isize)
}

impl Batch {
    /// Column-major scratch with the shape of `matrices`.
    fn columns_like(&self, matrices: &Tensor, dtype: Dtype) -> Result<Tensor> {
        self.job.scratch(transposed(matrices).shape(), dtype).map(|scratch| transposed(&scratch))
    }

    fn column_copy(&self, matrices: &Tensor, dtype: Dtype) -> Result<Tensor> {
        let copy = self.columns_like(matrices, dtype)?;
        self.job.copy(matrices, &copy).map(|()| copy)
    }

    fn kernel(&self, name: &'static str, dtype: Dtype) -> Launch {
        self.job.kernel("linalg.cu", name, c_type(dtype)).threads(THREADS)
    }

    /// A zero for each matrix, which a failure replaces.
    fn flags(&self) -> Result<Tensor> {
        let flags = self.job.scratch(&[self.count], Dtype::I32)?;
        self.job.zero(&flags).map(|()| flags)
    }

    fn raise(&self, flags: &Tensor, problem: &str) -> Result<()> {
        let mut bytes = vec![0; flags.nbytes()];
        self.job.queue.issue().wait()?;
        transfer::download(self.job.gpu, flags.buffer(), 0, &mut bytes)?;
        match bytes.iter().position(|&byte| byte != 0) {
            Some(_) if self.count == 1 => bail!(Numerical, "linalg", "the matrix {problem}"),
            Some(at) => bail!(
                Numerical,
                "linalg",
                "matrix {} of the batch {problem}",
                at / size_of::<i32>()
            ),
            None => Ok(()),
        }
    }

    /// cuSOLVER's iterations are undefined on infinities and NaN.
    fn require_finite(&self, a: &Tensor, lower: bool) -> Result<()> {
        let flags = self.flags()?;
        self.kernel("find_non_finite", a.dtype())
            .arg("a", a)
            .arg("shape", a.shape())
            .arg("strides", a.strides())
            .arg("lower", lower)
            .arg("failed", &flags)
            .cover(a.size())?;
        self.raise(&flags, "holds an infinity or NaN")
    }

    /// Runs a routine on each of the column-major `matrices`, and gives their flags.
    fn solve(&self, matrices: &Tensor, routine: impl Fn(usize) -> Routine) -> Result<Tensor> {
        let (job, flags, [_, m, n]) = (self.job, self.flags()?, dims(matrices));
        if matrices.size() == 0 {
            return Ok(flags);
        }
        let mut solver = lock(&job.gpu.plans.solver);
        let solver = match &mut *solver {
            Some(solver) => solver,
            empty => empty.insert(Solver::new(job.gpu.context)?),
        };
        for index in 0..self.count {
            let matrix =
                Matrix { data: entry(matrices, index), dtype: matrices.dtype(), shape: [m, n] };
            let mut held = None;
            let workspace = |bytes| Ok(address(held.insert(job.scratch(&[bytes], Dtype::U8)?)));
            // SAFETY: each caller sizes the routine's outputs from these matrices, and `held`
            // outlives the call.
            unsafe {
                solver.run(
                    &job.queue.stream,
                    routine(index),
                    matrix,
                    entry(&flags, index),
                    workspace,
                )?
            };
        }
        Ok(flags)
    }

    /// As [`Self::solve`], for a routine that iterates.
    fn iterate(&self, matrices: &Tensor, routine: impl Fn(usize) -> Routine) -> Result<()> {
        self.raise(&self.solve(matrices, routine)?, "made the iteration fail to converge")
    }

    fn lu(&self, a: &Tensor, out: &[Tensor]) -> Result<()> {
        let (factored, pivots) =
            (self.column_copy(a, a.dtype())?, self.job.scratch(out[1].shape(), Dtype::I64)?);
        self.solve(&factored, |i| Routine::Lu { swaps: entry(&pivots, i) })?;
        self.job.copy(&factored, &out[0])?;
        self.job
            .kernel("linalg.cu", "row_order", "")
            .arg("pivots", &pivots)
            .arg("swaps", &out[1])
            .arg("rows", &out[2])
            .arg("k", out[1].shape()[1])
            .arg("m", out[2].shape()[1])
            .arg("count", self.count)
            .cover(self.count)
    }

    fn qr(&self, a: &Tensor, q: &Tensor, r: &Tensor) -> Result<()> {
        let ([_, m, n], dtype) = (dims(a), a.dtype());
        let (factored, factors) =
            (self.column_copy(a, dtype)?, self.job.scratch(&[self.count, m.min(n)], dtype)?);
        self.solve(&factored, |i| Routine::Qr { factors: entry(&factors, i) })?;
        let kernel = |name| {
            self.kernel(name, dtype).arg("a", &factored).arg("m", m).arg("n", n).arg("k", m.min(n))
        };
        kernel("upper_triangle").arg("out", r).arg("count", self.count).cover(r.size())?;
        self.form_q(kernel("form_q").arg("factors", &factors), q)
    }

    fn form_q(&self, reflections: Launch, q: &Tensor) -> Result<()> {
        let (formed, columns) = (self.columns_like(q, q.dtype())?, q.shape()[2]);
        reflections.arg("out", &formed).arg("columns", columns).blocks(self.count * columns)?;
        self.job.copy(&formed, q)
    }

    fn identity(&self, out: &Tensor) -> Result<()> {
        let none = self.kernel("form_q", out.dtype()).arg("a", out).arg("factors", out);
        self.form_q(none.arg("m", out.shape()[1]).arg("n", 0usize).arg("k", 0usize), out)
    }

    fn svd(&self, a: &Tensor, values: &Tensor, vectors: Option<&[Tensor; 2]>) -> Result<()> {
        let [_, m, n] = dims(a);
        if m < n {
            let swapped = vectors.map(|[u, v]| [v, u].map(transposed));
            return self.svd(&transposed(a), values, swapped.as_ref());
        }
        let work = self.column_copy(a, a.dtype())?;
        let Some([u, v]) = vectors else {
            return self
                .iterate(&work, |i| Routine::Svd { values: entry(values, i), vectors: None });
        };
        if n == 0 {
            return self.identity(u);
        }
        let found = [self.columns_like(u, a.dtype())?, self.columns_like(v, a.dtype())?];
        self.iterate(&work, |i| Routine::Svd {
            values: entry(values, i),
            vectors: Some(found.each_ref().map(|part| entry(part, i))),
        })?;
        self.job.copy(&found[0], u)?;
        self.job.copy(&found[1], v)
    }

    fn eigh(&self, a: &Tensor, values: &Tensor, vectors: Option<&Tensor>) -> Result<()> {
        let work = self.column_copy(a, a.dtype())?;
        self.iterate(&work, |i| Routine::Eigh {
            values: entry(values, i),
            vectors: vectors.is_some(),
        })?;
        vectors.map_or(Ok(()), |vectors| self.job.copy(&work, vectors))
    }

    fn eig(&self, a: &Tensor, values: &Tensor, vectors: Option<&Tensor>) -> Result<()> {
        let work = self.column_copy(a, Dtype::C64)?;
        let found = vectors.map(|vectors| self.columns_like(vectors, Dtype::C64)).transpose()?;
        self.iterate(&work, |i| Routine::Eig {
            values: entry(values, i),
            vectors: found.as_ref().map(|found| entry(found, i)),
        })?;
        found.zip(vectors).map_or(Ok(()), |(found, vectors)| self.job.copy(&found, vectors))
    }

    fn solve_triangular(
        &self,
        upper: bool,
        unit_diagonal: bool,
        a: &Tensor,
        b: &Tensor,
        out: &Tensor,
    ) -> Result<()> {
        let (a, x, flags) =
            (self.job.contiguous(a)?, self.column_copy(b, b.dtype())?, self.flags()?);
        let [_, n, columns] = dims(b);
        self.kernel("solve_triangular", a.dtype())
            .arg("a", &a)
            .arg("x", &x)
            .arg("failed", &flags)
            .arg("n", n)
            .arg("columns", columns)
            .arg("upper", upper)
            .arg("unit_diagonal", unit_diagonal)
            .blocks(self.count * columns)?;
        self.job.copy(&x, out)?;
        self.raise(&flags, "is singular")
    }

    fn cholesky(&self, a: &Tensor, out: &Tensor) -> Result<()> {
        let (a, flags, n) = (self.job.contiguous(a)?, self.flags()?, a.shape()[1]);
        let epsilon = if a.dtype() == Dtype::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        for column in 0..n {
            self.kernel("cholesky_column", a.dtype())
                .arg("a", &a)
                .arg("out", out)
                .arg("failed", &flags)
                .arg("n", n)
                .arg("column", column)
                .arg("tolerance", 8.0 * n as f64 * epsilon)
                .blocks(self.count * (n - column))?;
        }
        self.raise(&flags, "is not positive semi-definite")
    }
}
