//! Attention: the choice of kernel, and of how to divide the keys.

use mlx_spark_array::{Array, Attention, Dtype, Result, Tensor};

use super::weights::FEW_ROWS;
use super::{AXIS_LIMIT, axes_within_limit, dims, is_half};
use crate::jit::{Launch, c_type};
use crate::job::Job;
use crate::memory::address;

/// Tiles of larger heads do not fit in shared memory.
const LARGEST_FLASH_HEAD: usize = 256;
const LARGEST_HEAD: usize = 1024;
/// The keys that one block takes when there are few queries. It is fixed so that results do not
/// depend on the length of the context beyond them.
const SPAN: usize = 256;

pub(super) fn supports(inputs: &[Array]) -> bool {
    let [q, _, v, ..] = inputs else { return false };
    let fits = |x: &Array| matches!(x.shape(), [_, heads, len, 1..=LARGEST_HEAD] if heads * len <= AXIS_LIMIT);
    q.dtype() != Dtype::F64
        && fits(q)
        && matches!(v.shape(), [_, _, _, ..=LARGEST_HEAD])
        && axes_within_limit(inputs)
}

/// A kernel, the query rows of its block, and the elements of its accesses.
fn choose_kernel(
    job: Job,
    dtype: Dtype,
    sizes: [usize; 2],
    few_queries: bool,
) -> (Launch, usize, usize) {
    let ([key_size, value_size], largest, name) = (sizes, sizes[0].max(sizes[1]), c_type(dtype));
    if !is_half(dtype)
        || largest > LARGEST_FLASH_HEAD
        || !sizes.iter().all(|size| size.is_multiple_of(8))
    {
        const WARPS: usize = 4;
        let slots = largest.div_ceil(32).next_power_of_two();
        return (
            job.kernel("attention.cu", "scalar_attention", format_args!("{name}, {slots}"))
                .threads(32 * WARPS),
            WARPS,
            1,
        );
    }
    let (warps, keys) = (if few_queries { 4 } else { 8 }, if largest > 128 { 32 } else { 64 });
    let row_bytes = |size: usize| 2 * size.next_multiple_of(16) + 16;
    let launch = job
        .kernel(
            "attention.cu",
            "flash_attention",
            format_args!("{name}, {key_size}, {value_size}, {keys}"),
        )
        .threads(32 * warps)
        .resident(1)
        .shared_bytes((16 * warps + keys) * row_bytes(key_size) + keys * row_bytes(value_size));
    (launch, 16 * warps, 8)
}

pub(super) fn attention(
    job: Job,
    attention: &Attention,
    inputs: &[Tensor],
    out: &Tensor,
) -> Result<()> {
    let ([batch, heads, queries, key_size], [_, key_heads, keys, value_size]) =
        (dims(&inputs[0]), dims(&inputs[2]));
    let (launch, block_rows, width) =
        choose_kernel(job, out.dtype(), [key_size, value_size], queries <= FEW_ROWS);
    let rows = |input| job.with_vector_rows(&inputs[input], width);
    let (q, k, v) = (rows(0)?, rows(1)?, rows(2)?);
    let mask = attention.mask.then(|| &inputs[3]);
    let sinks = attention.sinks.then(|| job.contiguous(&inputs[inputs.len() - 1])).transpose()?;

    let spans = if queries <= FEW_ROWS { keys.div_ceil(SPAN).max(1) } else { 1 };
    let reach = attention.window.map_or(usize::MAX, |window| window - 1).min(2 * AXIS_LIMIT) as i32;
    let group = heads / key_heads;
    let launch = launch
        .arg("q", &q)
        .arg("k", &k)
        .arg("v", &v)
        .arg("q_strides", q.strides())
        .arg("k_strides", k.strides())
        .arg("v_strides", v.strides())
        .optional("mask", mask)
        .optional("mask_strides", mask.map(Tensor::strides))
        .arg("scale", attention.scale)
        .arg("queries", queries as i32)
        .arg("keys", keys as i32)
        .arg("key_heads", key_heads as i32)
        .arg("group", group as i32)
        .arg("key_size", key_size as i32)
        .arg("value_size", value_size as i32)
        .arg("reach_back", reach)
        .arg("reach_ahead", if attention.causal { 0 } else { reach })
        .arg("spans", spans as i32)
        .arg("span", if spans > 1 { SPAN } else { keys } as i32);
    let blocks = batch * key_heads * spans * (queries * group).div_ceil(block_rows);
    if spans == 1 {
        return launch.optional("sinks", sinks.as_ref()).arg("out", out).blocks(blocks);
    }

    let rows = batch * heads * queries;
    let weights = job.scratch(&[rows, spans, 2], Dtype::F32)?;
    let values = job.scratch(&[rows, spans, value_size], Dtype::F32)?;
    let with_spans =
        |launch: Launch| launch.arg("span_weights", address(&weights)).arg("span_values", &values);
    with_spans(launch).blocks(blocks)?;
    with_spans(job.kernel("attention.cu", "merge_spans", c_type(out.dtype())))
        .optional("sinks", sinks.as_ref())
        .arg("out", out)
        .arg("rows", rows)
        .arg("heads", heads)
        .arg("queries", queries)
        .arg("spans", spans)
        .arg("value_size", value_size)
        .cover(out.size())
}
