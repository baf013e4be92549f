//! Products of activations with a weight matrix whose rows run along the summed axis.

use std::fmt;

use mlx_spark_array::{Array, Dtype, QuantFormat, QuantMode, Result, Tensor};

use super::matmul::matmul;
use super::{AXIS_LIMIT, PANEL_BYTES, dims, is_half};
use crate::jit::{Launch, c_type};
use crate::job::{Job, narrow, vector_rows};

/// Up to this many activation rows, a product is bound by reading the weights, and each row's
/// result is independent of the others: decoding, batched decoding and verifying drafts agree exactly.
pub(super) const FEW_ROWS: usize = 32;
const WARPS: usize = Launch::THREADS / 32;
/// Kernels read activations and dense weights this many at a time.
const OCTET: usize = 8;

pub(super) fn supports(inputs: &[Array]) -> bool {
    // A word holds up to 32 codes.
    let fits = |x: &Array| matches!(x.shape().split_last(), Some((&last, rows)) if last <= AXIS_LIMIT / 32 && rows.iter().product::<usize>() <= AXIS_LIMIT);
    inputs.iter().all(fits)
}

/// A matrix `[n, k]` in one of the formats of `kernels/weights.cuh`.
pub(super) struct Weights {
    /// `None` for plain values.
    format: Option<QuantFormat>,
    dtype: Dtype,
    /// The values or codes, then any scales and biases, each with dense rows.
    parts: Vec<Tensor>,
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = c_type(self.dtype);
        match self.format {
            None => write!(f, "Dense<{dtype}>"),
            Some(QuantFormat { mode, bits, group_size }) => {
                let family = if mode == QuantMode::Affine { "Affine" } else { "Microscaled" };
                write!(f, "{family}<{dtype}, {bits}, {group_size}>")
            }
        }
    }
}

impl Weights {
    /// `None` unless the kernels can read the matrix where it lies.
    pub fn dense(matrix: Tensor) -> Option<Self> {
        let dtype = matrix.dtype();
        let usable = (is_half(dtype) || dtype == Dtype::F32)
            && vector_rows(&matrix, OCTET)
            && matrix.shape().iter().all(|&size| size <= AXIS_LIMIT)
            && matrix.strides()[0].unsigned_abs() < AXIS_LIMIT;
        usable.then(|| Self { format: None, dtype, parts: vec![matrix] })
    }

    /// Leading axes of the parts count as rows.
    pub fn quantized(
        job: Job,
        format: QuantFormat,
        dtype: Dtype,
        parts: &[Tensor],
    ) -> Result<Self> {
        let mut parts = parts
            .iter()
            .map(|part| as_matrix(job, &job.contiguous(part)?))
            .collect::<Result<Vec<_>>>()?;
        if parts[0].shape()[1].is_multiple_of(4) {
            parts[0] = job.with_vector_rows(&parts[0], 4)?;
        }
        Ok(Self { format: Some(format), dtype, parts })
    }

    fn shape(&self) -> [usize; 2] {
        let [n, last] = dims(&self.parts[0]);
        [n, self.format.map_or(last, |format| last * 32 / format.bits)]
    }

    /// `len` positions of an axis from `start`; along a row, both are multiples of the group size.
    fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let whole = self.shape()[axis];
        let part = |part: &Tensor| {
            let scaled = |count: usize| count * part.shape()[axis] / whole;
            narrow(part, axis, scaled(start), scaled(len))
        };
        Ok(Self { parts: self.parts.iter().map(part).collect::<Result<_>>()?, ..*self })
    }

    /// Whether the tensor-core kernels can decode the matrix, sixteen bytes at a time.
    fn suits_tensor_cores(&self) -> bool {
        is_half(self.dtype)
            && self
                .format
                .is_none_or(|format| matches!(format.bits, 4 | 8) && vector_rows(&self.parts[0], 4))
    }

    fn kernel(
        &self,
        job: Job,
        name: &'static str,
        more_arguments: fmt::Arguments,
        out: &Tensor,
    ) -> Launch {
        self.arguments(
            job.kernel("weight_product.cu", name, format_args!("{self}{more_arguments}")),
            out,
        )
    }

    fn arguments(&self, launch: Launch, out: &Tensor) -> Launch {
        let ([n, k], codes) = (self.shape(), &self.parts[0]);
        launch
            .arg("weights", codes)
            .arg("weight_stride", codes.strides()[0] as i32 * codes.dtype().size() as i32)
            .optional("scales", self.parts.get(1))
            .optional("biases", self.parts.get(2))
            .arg("group_stride", self.parts.get(1).map_or(0, |scales| scales.strides()[0] as i32))
            .arg("n", n as i32)
            .arg("k", k as i32)
            .arg("out", out)
    }

    /// Writes the values to the row-major `out`, with a `Rounding` of `kernels/weights.cuh`.
    pub fn dequantize(&self, job: Job, rounding: &str, out: &Tensor) -> Result<()> {
        let launch = job.kernel("quantize.cu", "dequantize", format_args!("{self}, {rounding}"));
        self.arguments(launch, out).cover(out.size() / OCTET)
    }

    /// Writes `x [m, k]` times the transposed matrix to the row-major `out`. Only formats that suit the
    /// tensor cores take more than [`FEW_ROWS`].
    pub fn apply(&self, job: Job, x: &Tensor, out: &Tensor) -> Result<()> {
        let x = job.with_vector_rows(x, OCTET)?;
        let (m, [n, _]) = (x.shape()[0], self.shape());
        let (launch, blocks) = if !self.suits_tensor_cores() {
            let rows = if m == 1 { 1 } else { 4 };
            (
                self.kernel(job, "few_rows_scalar", format_args!(", {rows}"), out),
                n.div_ceil(WARPS) * m.div_ceil(rows),
            )
        } else if m <= FEW_ROWS {
            // With more activations to read, each read is made to serve twice as many weight rows.
            let (tiles, columns) = (if m > 8 { 2 } else { 1 }, m.div_ceil(8));
            let light =
                columns <= 2 && self.format.is_none_or(|format| format.mode == QuantMode::Affine);
            let resident = if light { 2 } else { 1 };
            (
                self.kernel(job, "few_rows", format_args!(", {tiles}, {columns}"), out)
                    .resident(resident),
                n.div_ceil(16 * tiles),
            )
        } else {
            self.many_rows(job, m, out)
        };
        launch.arg("x", &x).arg("x_stride", x.strides()[0]).arg("m", m as i32).blocks(blocks)
    }

    /// Takes the larger tile only if it gives every multiprocessor two blocks. Both sum in one order.
    fn many_rows(&self, job: Job, m: usize, out: &Tensor) -> (Launch, usize) {
        let blocks = |(tiles, tokens): (usize, usize)| {
            self.shape()[0].div_ceil(16 * tiles * WARPS) * m.div_ceil(tokens)
        };
        let (large, small) = ((2, 128), (1, 64));
        let fills = m > small.1 && blocks(large) >= 2 * job.gpu.properties.multiprocessors;
        let (tiles, tokens) = if fills { large } else { small };
        // A step covers 64 bytes of each weight row, and two steps of activations are staged.
        let step = 64 * 8 / self.format.map_or(16, |format| format.bits);
        let launch = self.kernel(job, "many_rows", format_args!(", {tiles}, {}", tokens / 8), out);
        (
            launch.resident(2 / tiles).shared_bytes(2 * tokens * step * self.dtype.size()),
            blocks((tiles, tokens)),
        )
    }
}

/// The tensor with all axes but the last merged.
fn as_matrix(job: Job, tensor: &Tensor) -> Result<Tensor> {
    let (rows, last) = tensor.shape().split_at(tensor.ndim() - 1);
    job.reshape(tensor, &[rows.iter().product(), last[0]])
}

pub(super) fn quantized_matmul(
    job: Job,
    format: QuantFormat,
    transpose: bool,
    inputs: &[Tensor],
    out: &Tensor,
) -> Result<()> {
    let (x, out) = (as_matrix(job, &inputs[0])?, as_matrix(job, out)?);
    let ([m, k], [_, n]) = (dims(&x), dims(&out));
    if k == 0 {
        return job.zero(&out);
    }
    let weights = Weights::quantized(job, format, x.dtype(), &inputs[1..])?;
    if transpose && (m <= FEW_ROWS || weights.suits_tensor_cores()) {
        return weights.apply(job, &x, &out);
    }
    // The rest go to the dense product, a bounded panel of output columns at a time.
    let panel = (PANEL_BYTES / (k * x.dtype().size())).max(1).next_multiple_of(format.group_size);
    for start in (0..n).step_by(panel) {
        let len = panel.min(n - start);
        let part = weights.narrow(usize::from(!transpose), start, len)?;
        let values = job.scratch(&part.shape(), x.dtype())?;
        part.dequantize(job, "ONCE", &values)?;
        let values = if transpose { values.transpose(&[1, 0]) } else { values };
        matmul(job, &x, &values, &narrow(&out, 1, start, len)?)?;
    }
    Ok(())
}

/// Writes the codes, scales and biases of an affine format.
pub(super) fn quantize(job: Job, format: QuantFormat, x: &Tensor, parts: &[Tensor]) -> Result<()> {
    let x = job.with_vector_rows(&job.contiguous(x)?, OCTET)?;
    let (QuantFormat { bits, group_size, .. }, octets) = (format, x.size() / OCTET);
    job.kernel(
        "quantize.cu",
        "quantize",
        format_args!("{}, {bits}, {group_size}", c_type(x.dtype())),
    )
    .arg("x", &x)
    .arg("codes", &parts[0])
    .arg("scales", &parts[1])
    .arg("biases", &parts[2])
    .arg("octets", octets)
    .cover(octets)
}
