//! The gated delta rule.

use mlx_spark_array::{Array, Dtype, Result, Tensor};

use super::{axes_within_limit, dims};
use crate::jit::c_type;
use crate::job::{Job, VECTOR_BYTES};
use crate::memory::address;

/// The state of larger keys does not fit in registers.
const LARGEST_KEY: usize = 256;
const THREADS: usize = 128;
/// `BLOCK_ROWS` in the kernel.
const BLOCK_ROWS: usize = THREADS / 4;

pub(super) fn supports(inputs: &[Array]) -> bool {
    let q = &inputs[0];
    q.dtype() != Dtype::F64
        && matches!(q.shape(), [_, _, _, 1..=LARGEST_KEY])
        && axes_within_limit(inputs)
}

pub(super) fn gated_delta(job: Job, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let rows = |input| job.with_vector_rows(&inputs[input], 1);
    let (q, k, v) = (rows(0)?, rows(1)?, rows(2)?);
    let (decay, beta) = (job.contiguous(&inputs[3])?, job.contiguous(&inputs[4])?);
    let state = &inputs[5];
    let usable = state.is_row_major() && address(state).is_aligned(VECTOR_BYTES);
    let state = if usable { state.clone() } else { job.duplicate(state)? };
    let mask = inputs.get(6).map(|mask| job.contiguous(mask)).transpose()?;
    // A donated state may be a view at any offset.
    let new_state =
        if address(&outputs[1]).is_aligned(VECTOR_BYTES) { &outputs[1] } else { &state };

    let ([batch, steps, key_heads, key_size], [_, _, value_heads, value_size]) =
        (dims(&q), dims(&v));
    job.kernel("gated_delta.cu", "gated_delta", format_args!("{}, {key_size}", c_type(q.dtype())))
        .threads(THREADS)
        .resident(if key_size > 128 { 2 } else { 4 })
        .arg("q", &q)
        .arg("k", &k)
        .arg("v", &v)
        .arg("q_strides", q.strides())
        .arg("k_strides", k.strides())
        .arg("v_strides", v.strides())
        .arg("decay", &decay)
        .arg("beta", &beta)
        .optional("mask", mask.as_ref())
        .arg("state", &state)
        .arg("new_state", new_state)
        .arg("out", &outputs[0])
        .arg("steps", steps as i32)
        .arg("key_heads", key_heads as i32)
        .arg("value_heads", value_heads as i32)
        .arg("value_size", value_size as i32)
        .blocks(batch * value_heads * value_size.div_ceil(BLOCK_ROWS))?;
    if std::ptr::eq(new_state, &outputs[1]) { Ok(()) } else { job.copy(new_state, &outputs[1]) }
}
