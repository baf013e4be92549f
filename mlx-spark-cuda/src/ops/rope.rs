//! Rotary positions.

use mlx_spark_array::{Result, Rope, Tensor};

use super::dims;
use crate::jit::c_type;
use crate::job::Job;

/// The heads that share one computation of an angle.
const HEADS: usize = 8;

pub(super) fn rope(job: Job, rope: &Rope, inputs: &[Tensor], out: &Tensor) -> Result<()> {
    let (x, offsets) = (&inputs[0], &inputs[1]);
    let [batch, heads, tokens, features] = dims(x);
    let periods = inputs.get(2).map(|periods| job.contiguous(periods)).transpose()?;
    job.kernel("rope.cu", "rope", format_args!("{}, {HEADS}", c_type(x.dtype())))
        .arg("x", x)
        .arg("out", out)
        .arg("shape", x.shape())
        .arg("strides", x.strides())
        .arg("offsets", offsets)
        .arg("offset_stride", if offsets.size() == 1 { 0 } else { offsets.strides()[0] })
        .arg("dims", rope.dims)
        .arg("traditional", rope.traditional)
        .arg("scale", f64::from(rope.scale))
        .optional("periods", periods.as_ref())
        .optional(
            "log2_ratio",
            rope.base.map(|base| -2.0 * f64::from(base).log2() / rope.dims as f64),
        )
        .cover(batch * heads.div_ceil(HEADS) * tokens * (features - rope.dims / 2))
}
