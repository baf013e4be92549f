//! Norms, softmax and their kin, over the last axis.

use std::sync::Arc;

use mlx_spark_array::{Check, Result, Tensor};

use crate::check::checking_indices;
use crate::jit::{Launch, c_type};
use crate::job::{Job, VECTOR_BYTES};
use crate::layout::Layout;

/// Rows ready for a kernel of `kernels/rows.cu`. The width of an access and the size of a block
/// depend on the rows' length alone, so that a row's result does not depend on its neighbours.
struct Rows {
    job: Job,
    x: Tensor,
    layout: Layout,
    length: usize,
    width: usize,
}

impl Rows {
    fn new(job: Job, x: &Tensor) -> Result<Self> {
        let last = x.ndim() - 1;
        let (length, widest) = (x.shape()[last], VECTOR_BYTES / x.dtype().size());
        let width = if length.is_multiple_of(widest) { widest } else { 1 };
        let x = job.with_vector_rows(x, width)?;
        Ok(Self { job, layout: Layout::new(&x.shape()[..last], &[x.strides()]), x, length, width })
    }

    fn kernel(&self, name: &'static str, more_arguments: &str) -> Launch {
        let threads = match self.length / self.width {
            ..=128 => 32,
            129..=4096 => 256,
            _ => 1024,
        };
        self.job
            .kernel(
                "rows.cu",
                name,
                format_args!("{}, {}{more_arguments}", c_type(self.x.dtype()), self.width),
            )
            .threads(threads)
            .arg("x", &self.x)
            .arg("rows", &self.layout)
            .arg("length", self.length)
    }

    fn run(&self, launch: Launch, out: &Tensor) -> Result<()> {
        launch.arg("out", out).blocks(self.layout.size())
    }
}

/// Layer norm if `centred`, or else RMS norm.
pub(super) struct Norm<'a> {
    pub centred: bool,
    pub eps: f32,
    pub weight: Option<&'a Tensor>,
    pub weight_offset: f32,
    pub bias: Option<&'a Tensor>,
}

impl Norm<'_> {
    pub fn run(self, job: Job, x: &Tensor, out: &Tensor) -> Result<()> {
        let rows = Rows::new(job, x)?;
        let vector = |tensor: Option<&Tensor>| {
            tensor.map(|tensor| job.with_vector_rows(tensor, rows.width)).transpose()
        };
        let (weight, bias) = (vector(self.weight)?, vector(self.bias)?);
        let launch = rows
            .kernel("normalize", if self.centred { ", true" } else { ", false" })
            .arg("eps", self.eps)
            .arg("weight_offset", self.weight_offset)
            .optional("weight", weight.as_ref())
            .optional("bias", bias.as_ref());
        rows.run(launch, out)
    }
}

pub(super) fn softmax(job: Job, x: &Tensor, out: &Tensor) -> Result<()> {
    let rows = Rows::new(job, x)?;
    rows.run(rows.kernel("softmax", ""), out)
}

pub(super) fn logsumexp(job: Job, x: &Tensor, out: &Tensor) -> Result<()> {
    let rows = Rows::new(job, x)?;
    rows.run(rows.kernel("logsumexp", ""), out)
}

pub(super) fn cross_entropy(
    job: Job,
    logits: &Tensor,
    targets: &Tensor,
    out: &Tensor,
) -> Result<Arc<dyn Check>> {
    let (rows, targets) = (Rows::new(job, logits)?, job.contiguous(targets)?);
    checking_indices(job, "cross_entropy", targets.dtype(), |fault| {
        rows.run(rows.kernel("cross_entropy", "").arg("targets", &targets).arg("fault", fault), out)
    })
}
