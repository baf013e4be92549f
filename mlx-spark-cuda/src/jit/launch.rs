//! Describing a kernel and queueing it.

use std::fmt::Display;

use mlx_spark_array::{Result, bail};

use super::arguments::{Argument, Fields};
use super::{Block, Recipe};
use crate::job::Job;

/// A launch under construction.
///
/// The kernels of `kernels/` stay inside the tensors that they are given if their arguments are as
/// each one's comment describes; the code in `ops` that builds a launch is responsible for that.
#[must_use]
pub(crate) struct Launch {
    job: Job,
    file: &'static str,
    name: &'static str,
    body: String,
    fields: Fields,
    block: Block,
}

impl Job {
    /// The function template `name` of `file`, with these template arguments.
    pub fn kernel(self, file: &'static str, name: &'static str, arguments: impl Display) -> Launch {
        self.generated_kernel(file, name, format!("{name}<{arguments}>(p);"))
    }

    /// A kernel with these statements, which may use `file`.
    pub fn generated_kernel(self, file: &'static str, name: &'static str, body: String) -> Launch {
        Launch {
            job: self,
            file,
            name,
            body,
            fields: Fields::new(),
            block: Block { threads: Launch::THREADS, shared_bytes: 0, resident: 0 },
        }
    }
}

impl Launch {
    /// The block size, unless [`Self::threads`] sets another.
    pub const THREADS: usize = 256;

    pub fn threads(self, threads: usize) -> Self {
        Self { block: Block { threads, ..self.block }, ..self }
    }

    /// Sets the dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { block: Block { shared_bytes, ..self.block }, ..self }
    }

    /// Sets how many blocks should fit on a multiprocessor. Left to itself, the compiler may spill
    /// registers to fit one more.
    pub fn resident(self, resident: usize) -> Self {
        Self { block: Block { resident, ..self.block }, ..self }
    }

    /// Adds the field `p.name`.
    pub fn arg(mut self, name: &str, value: impl Argument) -> Self {
        self.fields.push(name, value);
        self
    }

    /// Adds a field that the kernel tests for with `HAS`.
    pub fn optional(self, name: &str, value: Option<impl Argument>) -> Self {
        match value {
            Some(value) => self.arg(name, value),
            None => self,
        }
    }

    /// Queues enough blocks for `count` threads.
    pub fn cover(self, count: usize) -> Result<()> {
        let blocks = count.div_ceil(self.block.threads);
        self.blocks(blocks)
    }

    /// Queues `count` blocks.
    pub fn blocks(self, count: usize) -> Result<()> {
        let Self { job, file, name, body, fields, block } = self;
        if count == 0 {
            return Ok(());
        }
        if count > i32::MAX as usize {
            bail!(
                Unsupported,
                "gpu",
                "{name} needs {count} blocks, and a launch has under 2^31; split the array"
            );
        }
        let recipe = Recipe { file, name, body, fields: fields.declaration, block };
        let function = job.gpu.kernels.function(job.gpu.context, recipe)?;
        // SAFETY: the words and the parameter's declaration were built together. The job records its
        // tensors' uses, so their memory is not reused before the kernel has run.
        unsafe { job.queue.stream.launch(&function, count as u32, fields.words.as_ptr()) }
    }
}
