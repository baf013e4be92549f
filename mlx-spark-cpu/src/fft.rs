//! Fourier transforms along an axis.

use mlx_spark_array::{Complex32, FftKind, Result, Tensor};
use mlx_spark_numerics::{Fft, Transform};

use crate::layout::Lanes;
use crate::memory::{Scratch, check_room};

/// A plan's tables, in bytes for each sample. A large prime length needs the most.
const PLAN_BYTES: usize = 64;

pub(crate) fn fft(kind: FftKind, axis: usize, input: &Tensor, output: &Tensor) -> Result<()> {
    let (transform, len) = match kind {
        FftKind::Forward => (Transform::Forward, input.shape()[axis]),
        FftKind::Inverse => (Transform::Inverse, input.shape()[axis]),
        FftKind::RealForward => (Transform::RealForward, input.shape()[axis]),
        FftKind::RealInverse(len) => (Transform::RealInverse, len),
    };
    check_room("fft", len.saturating_mul(PLAN_BYTES))?;
    let plan = Fft::new(transform, len);
    let (dtypes, cost) = ((input.dtype(), output.dtype()), 2 + len.ilog2() as usize);
    Lanes { input, output, axis, dtypes, cost }.run(&|batch| {
        let mut scratch = Scratch::<Complex32>::new(plan.scratch_len())?;
        for (_, signal, result) in batch.lanes::<f32, f32>() {
            plan.run(signal, result, &mut scratch);
        }
        Ok(())
    })
}
