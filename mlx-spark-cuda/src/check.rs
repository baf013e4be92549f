//! Indices out of range, which a kernel reports through a word of pinned memory.

use std::sync::{Arc, Mutex};

use mlx_spark_array::{Check, Dtype, Result, bail};

use crate::job::Job;
use crate::lock;
use crate::memory::Staging;
use crate::vendor::driver::Ptr;

/// The index, then the axis's size plus one; zeros if there was no fault. `checked_index` in
/// `kernels/types.cuh` writes it.
const REPORT_BYTES: usize = 16;

struct IndexCheck {
    op: &'static str,
    signed: bool,
    report: Mutex<Staging>,
}

/// Runs `launch` with the address where its kernels report a bad index of `dtype`.
pub(crate) fn checking_indices(
    job: Job,
    op: &'static str,
    dtype: Dtype,
    launch: impl FnOnce(Ptr) -> Result<()>,
) -> Result<Arc<dyn Check>> {
    let mut report = Staging::new(job.gpu, REPORT_BYTES)?;
    report.bytes(REPORT_BYTES)?.fill(0);
    let launched = launch(report.block().device()?);
    report.last_use = Some(job.queue.issue());
    launched?;
    Ok(Arc::new(IndexCheck { op, signed: dtype.is_signed(), report: Mutex::new(report) }))
}

impl Check for IndexCheck {
    fn has_passed(&self) -> bool {
        let mark = lock(&self.report).last_use;
        mark.is_none_or(|mark| mark.is_known_done()) && self.wait().is_ok()
    }

    fn wait(&self) -> Result<()> {
        // Waits without the lock, so that `has_passed` never blocks behind it.
        let mark = lock(&self.report).last_use;
        mark.map_or(Ok(()), |mark| mark.wait())?;
        let mut report = lock(&self.report);
        let (words, _) = report.bytes(REPORT_BYTES)?.as_chunks();
        let [index, size] = [0, 1].map(|word| u64::from_ne_bytes(words[word]));
        if let Some(size) = size.checked_sub(1) {
            let index = if self.signed { i128::from(index as i64) } else { i128::from(index) };
            bail!(Index, self.op, "index {index} is out of range for an axis of size {size}");
        }
        Ok(())
    }
}
