//! The operations that every backend implements.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{FastOp, Signature, Specs, common_shape};
use crate::shape::{self, broadcasts_to};
use crate::{Array, Axes, Dtype, Result, Shape, Spec, ensure};

/// How a reduction combines elements. `Max` and `Min` propagate NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReduceOp {
    /// The sum, taken pairwise.
    Sum,
    /// The product.
    Prod,
    /// The largest; for `bool`, whether any is true.
    Max,
    /// The smallest; for `bool`, whether all are true.
    Min,
}

/// How a scan combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScanOp {
    /// A running sum.
    Sum,
    /// A running product.
    Prod,
    /// A running maximum, starting from the dtype's lowest value or minus infinity.
    Max,
    /// A running minimum, starting from the dtype's highest value or infinity.
    Min,
    /// The logarithm of a running sum of exponentials.
    LogAddExp,
}

/// How a scatter combines an update with the element in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScatterOp {
    /// The update replaces it. Of updates to one place, the last in row-major order stays.
    Replace,
    /// Their sum; for `bool`, their "or".
    Add,
    /// Their product; for `bool`, their "and".
    Multiply,
    /// The larger.
    Max,
    /// The smaller.
    Min,
}

/// The direction and types of a Fourier transform. Neither direction is normalised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FftKind {
    /// `complex64` to `complex64`, with `exp(-2 pi i jk / n)`.
    Forward,
    /// `complex64` to `complex64`, with `exp(2 pi i jk / n)`.
    Inverse,
    /// `n` values of `float32` to the first `n / 2 + 1` of their forward transform.
    RealForward,
    /// `n / 2 + 1` values of `complex64` to this many, `n`, of `float32`. Imaginary parts that a
    /// real signal cannot have are ignored.
    RealInverse(usize),
}

/// A factorisation or solve over the last two axes `[m, n]`, with `k = min(m, n)`, of `float32`,
/// `float64` or `complex64` matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LinalgOp {
    /// Partial pivoting. Gives L (below its unit diagonal) and U in one `[m, n]` matrix; the row
    /// swapped with each of the first `k`, in order; and `rows`, `[m]`, with `A[rows] = L U`.
    /// Both lists are `uint32`. A singular matrix is no error: U has a zero on its diagonal.
    Lu,
    /// Gives Q `[m, k]` and R `[k, n]`.
    Qr,
    /// Reads the lower triangle and gives L with `A = L L^H`. A matrix that is not positive
    /// semi-definite, beyond rounding, is a `Numerical` error.
    Cholesky,
    /// Gives the real, decreasing singular values `[k]`.
    Svd {
        /// Whether U `[m, m]` and V^H `[n, n]` follow them.
        vectors: bool,
    },
    /// Reads the lower triangle of a Hermitian matrix and gives its real, increasing eigenvalues.
    Eigh {
        /// Whether the eigenvectors follow them, as columns.
        vectors: bool,
    },
    /// Gives the eigenvalues of a square matrix as `complex64`.
    Eig {
        /// Whether `complex64` eigenvectors of length 1 follow them, as columns.
        vectors: bool,
    },
    /// Solves `A X = B` for A `[n, n]` and B `[n, r]` with equal batch axes, reading one triangle
    /// of A. A zero on the diagonal is a `Numerical` error.
    SolveTriangular {
        /// Whether that is the upper triangle.
        upper: bool,
        /// Whether to take the diagonal as ones.
        unit_diagonal: bool,
    },
}

/// One spatial axis of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvAxis {
    /// The distance between window positions.
    pub stride: usize,
    /// Zeros before and after the dilated input. A negative amount crops it.
    pub padding: (isize, isize),
    /// The distance between the kernel's taps.
    pub kernel_dilation: usize,
    /// The distance between input elements; the gaps hold zeros.
    pub input_dilation: usize,
}

/// Cross-correlates an input `[N, spatial.., C]` with a weight `[O, taps.., C / groups]`, giving
/// `[N, positions.., O]`. On each axis, tap `t` of position `p` reads the input at
/// `(p * stride + t * kernel_dilation - padding.0) / input_dilation` where that is whole and inside.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    /// One to three spatial axes.
    pub axes: Vec<ConvAxis>,
    /// How many independent blocks the channels form.
    pub groups: usize,
}

/// An operation with a kernel in each backend. Floats accumulate in `float32` or better.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kernel {
    /// `0, 1, .. len - 1` in an integer dtype. It has no inputs.
    Iota {
        /// The number of elements.
        len: usize,
        /// `int32` or `int64`.
        dtype: Dtype,
    },
    /// Combines the elements along some axes, which stay with size 1.
    Reduce {
        /// The combination. An empty `Sum`, `Prod` or `bool` reduction gives its identity.
        op: ReduceOp,
        /// Increasing axes, at least one.
        axes: Axes,
        /// The result's dtype, to which elements are cast first: the input's; `float32`, `bool`,
        /// `int32` or `uint32`. `Sum` and `Prod` never give `bool`.
        dtype: Dtype,
    },
    /// The `uint32` position of the first extreme element, or of the first NaN, along an axis,
    /// which stays with size 1.
    ArgReduce {
        /// Whether to find the largest rather than the smallest.
        max: bool,
        /// A non-empty axis.
        axis: usize,
    },
    /// A running combination along an axis, in the input's dtype. Only `Max` and `Min` take `bool`.
    Scan {
        /// The combination.
        op: ScanOp,
        /// The axis.
        axis: usize,
        /// Whether to run from the last element to the first.
        reverse: bool,
        /// Whether each result includes the element at its own position.
        inclusive: bool,
    },
    /// A stable, increasing sort along an axis, with NaN last and -0 equal to 0.
    Sort {
        /// The axis.
        axis: usize,
        /// Whether to give `uint32` positions instead of values.
        indices: bool,
        /// If set, a backend may do less: only this position needs its sorted element, with none
        /// larger before it and none smaller after.
        kth: Option<usize>,
    },
    /// Looks elements up. The inputs are a source of shape `B ++ K ++ R`, then one integer index
    /// array for each axis of `K`, all of one dtype. The output has shape `B ++ I ++ R`, with
    /// `out[b, i, r] = source[b, index_0[b, i], index_1[b, i], .., r]`.
    ///
    /// Index arrays have the rank of `B ++ I` and broadcast to it; a backend receives them broadcast.
    /// A negative index counts from the end, and one out of range is an `Index` error.
    Gather {
        /// The number of axes in `B`.
        axis: usize,
    },
    /// Writes where [`Kernel::Gather`] reads. The inputs are the target, updates that broadcast to
    /// `B ++ I ++ R`, and the index arrays. A backend receives the updates and indices broadcast,
    /// and the target as the very same tensor as the output, to update in place.
    Scatter {
        /// How updates combine with the target.
        op: ScatterOp,
        /// The number of axes in `B`.
        axis: usize,
    },
    /// `[.., M, K]` times `[.., K, N]`, in one inexact dtype. Batch axes broadcast, and a backend
    /// receives them broadcast.
    Matmul,
    /// A convolution in one real floating dtype.
    Conv(Conv),
    /// A Fourier transform along one non-empty axis.
    Fft {
        /// The direction and types.
        kind: FftKind,
        /// The axis.
        axis: usize,
    },
    /// A factorisation or solve.
    Linalg(LinalgOp),
    /// This many `uint32` words, `n`, for each `uint32` key of `[.., 2]`, giving `[.., n]`.
    /// With `h = ceil(n / 2)`, words `i` and `h + i` are Threefry-2x32 (20 rounds) of the counter
    /// `(i, h + i)`, or of `(i, 0)` where `h + i = n`.
    RandomBits(usize),
    /// A fused operation, built only where the backend [`supports`](crate::Backend::supports) it.
    Fast(FastOp),
}

impl Kernel {
    /// The name used in errors, plans and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Iota { .. } => "arange",
            Self::Reduce { op: ReduceOp::Sum, .. } => "sum",
            Self::Reduce { op: ReduceOp::Prod, .. } => "prod",
            Self::Reduce { op: ReduceOp::Max, .. } => "max",
            Self::Reduce { op: ReduceOp::Min, .. } => "min",
            Self::ArgReduce { max: true, .. } => "argmax",
            Self::ArgReduce { max: false, .. } => "argmin",
            Self::Scan { .. } => "scan",
            Self::Sort { .. } => "sort",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Matmul => "matmul",
            Self::Conv(_) => "conv",
            Self::Fft { .. } => "fft",
            Self::Linalg(LinalgOp::Lu) => "lu",
            Self::Linalg(LinalgOp::Qr) => "qr",
            Self::Linalg(LinalgOp::Cholesky) => "cholesky",
            Self::Linalg(LinalgOp::Svd { .. }) => "svd",
            Self::Linalg(LinalgOp::Eigh { .. }) => "eigh",
            Self::Linalg(LinalgOp::Eig { .. }) => "eig",
            Self::Linalg(LinalgOp::SolveTriangular { .. }) => "solve_triangular",
            Self::RandomBits(_) => "random_bits",
            Self::Fast(op) => op.name(),
        }
    }

    pub(super) fn infer(&self, call: Signature) -> Result<Specs> {
        let spec = match self {
            Self::Iota { len, dtype } => {
                call.count(0)?;
                let fits = *dtype == Dtype::I64 || (*dtype == Dtype::I32 && *len <= 1 << 31);
                ensure!(fits, call.op, "cannot count to {len} in {dtype}");
                Spec::new(&[*len], *dtype)
            }
            Self::Reduce { op, axes, dtype } => reduce(*op, axes, *dtype, call)?,
            Self::ArgReduce { axis, .. } => {
                let [x] = call.exactly()?;
                ensure!(indexable(*axis, x, call)? > 0, call.op, "axis {axis} is empty");
                let mut spec = Spec::new(x.shape(), Dtype::U32);
                spec.shape[*axis] = 1;
                spec
            }
            Self::Scan { op, axis, .. } => {
                let [x] = call.exactly()?;
                call.axis(*axis, x)?;
                call.dtype(x, |dtype| match op {
                    ScanOp::Sum | ScanOp::Prod => dtype != Dtype::Bool,
                    ScanOp::Max | ScanOp::Min => true,
                    ScanOp::LogAddExp => dtype.is_inexact(),
                })?;
                x.spec().clone()
            }
            Self::Sort { axis, indices, kth } => {
                let [x] = call.exactly()?;
                let len = indexable(*axis, x, call)?;
                if let Some(kth) = kth {
                    ensure!(*kth < len, call.op, "position {kth} is outside an axis of size {len}");
                }
                Spec::new(x.shape(), if *indices { Dtype::U32 } else { x.dtype() })
            }
            Self::Gather { axis } => {
                let ([source], indices) = call.at_least()?;
                gathered(source, indices, *axis, call)?
            }
            Self::Scatter { axis, .. } => scatter(*axis, call)?,
            Self::Matmul => matmul(call)?,
            Self::Conv(conv) => conv.infer(call)?,
            Self::Fft { kind, axis } => fft(*kind, *axis, call)?,
            Self::Linalg(op) => return linalg(*op, call),
            Self::RandomBits(count) => {
                let [keys] = call.exactly()?;
                let (batch, _) = call.tail::<1>(keys)?;
                call.expect("the key", keys, &[batch, &[2]].concat(), Dtype::U32)?;
                ensure!(
                    *count <= u32::MAX as usize,
                    call.op,
                    "one key gives under 2^32 words, not {count}"
                );
                Spec::new(&[batch, &[*count]].concat(), Dtype::U32)
            }
            Self::Fast(op) => return op.infer(call),
        };
        Ok(smallvec![spec])
    }
}

/// The size of an axis whose positions must fit `uint32`.
fn indexable(axis: usize, x: &Array, call: Signature) -> Result<usize> {
    let len = call.axis(axis, x)?;
    ensure!(len <= u32::MAX as usize, call.op, "an axis of size {len} has positions beyond uint32");
    Ok(len)
}

fn reduce(op: ReduceOp, axes: &[usize], dtype: Dtype, call: Signature) -> Result<Spec> {
    let [x] = call.exactly()?;
    call.sorted_axes(axes, x.ndim())?;
    ensure!(!axes.is_empty(), call.op, "needs an axis");
    let arithmetic = matches!(op, ReduceOp::Sum | ReduceOp::Prod);
    let allowed = match dtype {
        Dtype::Bool => !arithmetic,
        Dtype::F32 | Dtype::I32 | Dtype::U32 => true,
        _ => dtype == x.dtype(),
    };
    ensure!(allowed, call.op, "cannot reduce {} into {dtype}", x.dtype());
    let mut spec = Spec::new(x.shape(), dtype);
    for &axis in axes {
        let defined = arithmetic || dtype == Dtype::Bool || x.shape()[axis] > 0;
        ensure!(defined, call.op, "axis {axis} of shape {:?} is empty", x.shape());
        spec.shape[axis] = 1;
    }
    Ok(spec)
}

/// What gathering from `source` at `indices` gives.
fn gathered(source: &Array, indices: &[Array], axis: usize, call: Signature) -> Result<Spec> {
    let (op, shape) = (call.op, source.shape());
    let fits = !indices.is_empty() && axis.saturating_add(indices.len()) <= shape.len();
    ensure!(fits, op, "{} indices from axis {axis} do not fit shape {shape:?}", indices.len());
    call.same_dtype(indices)?;
    ensure!(
        indices[0].dtype().is_integer(),
        op,
        "indices must be integers, got {}",
        indices[0].dtype()
    );
    let mut out = common_shape(op, indices)?;
    ensure!(
        indices.iter().all(|index| index.ndim() == out.len())
            && out.len() >= axis
            && broadcasts_to(&out[..axis], &shape[..axis]),
        op,
        "indices of shape {out:?} do not match the first {axis} axes of shape {shape:?}"
    );
    out[..axis].copy_from_slice(&shape[..axis]);
    out.extend_from_slice(&shape[axis + indices.len()..]);
    let spec = Spec { shape: out, dtype: source.dtype() };
    spec.validate(op)?;
    if spec.size() > 0 && source.size() == 0 {
        crate::bail!(Index, op, "every index is out of range for the empty shape {shape:?}");
    }
    Ok(spec)
}

fn scatter(axis: usize, call: Signature) -> Result<Spec> {
    let ([target, updates], indices) = call.at_least()?;
    call.same_dtype(&call.inputs[..2])?;
    let places = gathered(target, indices, axis, call)?.shape;
    ensure!(
        broadcasts_to(updates.shape(), &places),
        call.op,
        "updates of shape {:?} cannot be broadcast to the indexed shape {places:?}",
        updates.shape()
    );
    Ok(target.spec().clone())
}

fn matmul(call: Signature) -> Result<Spec> {
    let [a, b] = call.exactly()?;
    call.same_dtype(call.inputs)?;
    let dtype = call.dtype(a, Dtype::is_inexact)?;
    let ((a_batch, [m, k]), (b_batch, [rows, n])) = (call.tail(a)?, call.tail(b)?);
    ensure!(
        k == rows,
        call.op,
        "the last axis of shape {:?} must match the second to last of shape {:?}",
        a.shape(),
        b.shape()
    );
    let mut shape = shape::broadcast(call.op, a_batch, b_batch)?;
    shape.extend([m, n]);
    Ok(Spec { shape, dtype })
}

impl ConvAxis {
    /// The largest stride, dilation or padding.
    const LIMIT: usize = i32::MAX as usize;

    /// How many window positions a kernel of `taps` has on an input of `size`.
    pub fn positions(&self, size: usize, taps: usize) -> usize {
        let dilated =
            |len: usize, by: usize| if len == 0 { 0 } else { (len as i128 - 1) * by as i128 + 1 };
        let padded =
            dilated(size, self.input_dilation) + self.padding.0 as i128 + self.padding.1 as i128;
        let spare = padded - dilated(taps, self.kernel_dilation);
        if spare < 0 {
            0
        } else {
            usize::try_from(spare / self.stride as i128 + 1).unwrap_or(usize::MAX)
        }
    }
}

impl Conv {
    fn infer(&self, call: Signature) -> Result<Spec> {
        let [input, weight] = call.exactly()?;
        call.same_dtype(call.inputs)?;
        let dtype = call.dtype(input, Dtype::is_float)?;
        let (op, x, w, rank) = (call.op, input.shape(), weight.shape(), self.axes.len());
        ensure!((1..=3).contains(&rank), op, "takes 1 to 3 spatial axes, got {rank}");
        ensure!(
            x.len() == rank + 2 && w.len() == rank + 2,
            op,
            "input {x:?} and weight {w:?} must both have {} axes",
            rank + 2
        );
        let groups = self.groups;
        ensure!(
            groups > 0
                && w[0].is_multiple_of(groups)
                && w[rank + 1].checked_mul(groups) == Some(x[rank + 1]),
            op,
            "the channels of input {x:?} and weight {w:?} do not form {groups} groups"
        );
        let mut shape: Shape = smallvec![x[0]];
        for (i, axis) in self.axes.iter().enumerate() {
            let steps = [axis.stride, axis.kernel_dilation, axis.input_dilation];
            let padding = axis.padding.0.unsigned_abs().max(axis.padding.1.unsigned_abs());
            ensure!(
                steps.iter().all(|step| (1..=ConvAxis::LIMIT).contains(step))
                    && padding <= ConvAxis::LIMIT,
                op,
                "stride and dilations must be positive, and they and the padding under 2^31; got {axis:?}"
            );
            ensure!(w[i + 1] > 0, op, "weight {w:?} has no taps");
            shape.push(axis.positions(x[i + 1], w[i + 1]));
        }
        shape.push(w[0]);
        Ok(Spec { shape, dtype })
    }
}

fn fft(kind: FftKind, axis: usize, call: Signature) -> Result<Spec> {
    let [x] = call.exactly()?;
    let len = call.axis(axis, x)?;
    ensure!(len > 0, call.op, "axis {axis} is empty");
    let (from, to, new_len) = match kind {
        FftKind::Forward | FftKind::Inverse => (Dtype::C64, Dtype::C64, len),
        FftKind::RealForward => (Dtype::F32, Dtype::C64, len / 2 + 1),
        FftKind::RealInverse(n) => {
            ensure!(
                n > 0 && len == n / 2 + 1,
                call.op,
                "{len} frequencies cannot give {n} samples"
            );
            (Dtype::C64, Dtype::F32, n)
        }
    };
    call.dtype(x, |dtype| dtype == from)?;
    let mut spec = Spec::new(x.shape(), to);
    spec.shape[axis] = new_len;
    Ok(spec)
}

fn linalg(op: LinalgOp, call: Signature) -> Result<Specs> {
    call.count(if matches!(op, LinalgOp::SolveTriangular { .. }) { 2 } else { 1 })?;
    let a = &call.inputs[0];
    let dtype = call.dtype(a, |dtype| matches!(dtype, Dtype::F32 | Dtype::F64 | Dtype::C64))?;
    let (batch, [m, n]) = call.tail(a)?;
    let rectangular = matches!(op, LinalgOp::Lu | LinalgOp::Qr | LinalgOp::Svd { .. });
    ensure!(rectangular || m == n, call.op, "needs square matrices, got shape {:?}", a.shape());
    let (k, real) = (m.min(n), dtype.to_real());
    let spec = |tail: &[usize], dtype| Spec::new(&[batch, tail].concat(), dtype);
    let mut specs: Specs = match op {
        LinalgOp::Lu => {
            smallvec![spec(&[m, n], dtype), spec(&[k], Dtype::U32), spec(&[m], Dtype::U32)]
        }
        LinalgOp::Qr => smallvec![spec(&[m, k], dtype), spec(&[k, n], dtype)],
        LinalgOp::Cholesky => smallvec![spec(&[n, n], dtype)],
        LinalgOp::Svd { .. } => {
            smallvec![spec(&[k], real), spec(&[m, m], dtype), spec(&[n, n], dtype)]
        }
        LinalgOp::Eigh { .. } => smallvec![spec(&[n], real), spec(&[n, n], dtype)],
        LinalgOp::Eig { .. } => smallvec![spec(&[n], Dtype::C64), spec(&[n, n], Dtype::C64)],
        LinalgOp::SolveTriangular { .. } => {
            let b = &call.inputs[1];
            let solution = spec(&[n, call.tail::<1>(b)?.1[0]], dtype);
            call.expect("the right-hand side", b, &solution.shape, dtype)?;
            smallvec![solution]
        }
    };
    if let LinalgOp::Svd { vectors: false }
    | LinalgOp::Eigh { vectors: false }
    | LinalgOp::Eig { vectors: false } = op
    {
        specs.truncate(1);
    }
    Ok(specs)
}
