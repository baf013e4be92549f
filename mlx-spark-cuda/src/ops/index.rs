//! Gather and scatter.

use std::sync::Arc;

use mlx_spark_array::{Check, Dtype, Result, ScatterOp, Strides, Tensor};

use super::sort::sort;
use crate::check::checking_indices;
use crate::jit::{Launch, c_type};
use crate::job::{Job, VECTOR_BYTES};
use crate::layout::Layout;
use crate::memory::address;
use crate::vendor::driver::Ptr;

/// Index arrays, and the axes of a source or target that they select from.
struct Selection<'a> {
    indices: &'a [Tensor],
    /// The number of batch axes.
    axis: usize,
    shape: &'a [usize],
    strides: &'a [isize],
}

impl Selection<'_> {
    fn place_shape(&self) -> &[usize] {
        self.indices[0].shape()
    }

    /// The first axis that is taken whole.
    fn slice_start(&self) -> usize {
        self.axis + self.indices.len()
    }

    /// Adds the arguments of `find` in `kernels/index.cu`.
    fn arguments(&self, launch: Launch, fault: Ptr) -> Launch {
        let mut batch_strides = Strides::from_slice(&self.strides[..self.axis]);
        batch_strides.resize(self.place_shape().len(), 0);
        let strides: Vec<_> = [&batch_strides[..]]
            .into_iter()
            .chain(self.indices.iter().map(Tensor::strides))
            .collect();
        launch
            .arg("places", &Layout::new(self.place_shape(), &strides))
            .arg("indices", self.indices)
            .arg("sizes", &self.shape[self.axis..self.slice_start()])
            .arg("strides", &self.strides[self.axis..self.slice_start()])
            .arg("fault", fault)
    }
}

pub(super) fn gather(
    job: Job,
    axis: usize,
    inputs: &[Tensor],
    out: &Tensor,
) -> Result<Arc<dyn Check>> {
    let (source, indices) = (&inputs[0], &inputs[1..]);
    // As bytes, with each element an axis of its own, a dense slice merges into wide accesses.
    let element = source.dtype().size();
    let shape = [source.shape(), &[element]].concat();
    let strides: Strides =
        source.strides().iter().map(|stride| stride * element as isize).chain([1]).collect();
    let selection = Selection { indices, axis, shape: &shape, strides: &strides };
    let start = selection.slice_start();
    let slice = Layout::new(&shape[start..], &[&strides[start..]]);

    let outer = shape[..start]
        .iter()
        .zip(&strides)
        .filter(|(size, _)| **size > 1)
        .map(|(_, stride)| stride);
    let offsets =
        outer.fold(address(source).0 | address(out).0, |bits, &stride| bits | stride as u64);
    let fits = |&bytes: &usize| {
        offsets.is_multiple_of(bytes as u64)
            && slice.inner_size().is_multiple_of(bytes)
            && slice.has_vectors(0, bytes)
    };
    let bytes = [VECTOR_BYTES, 8, 4, 2].into_iter().find(fits).unwrap_or(1);

    checking_indices(job, "gather", indices[0].dtype(), |fault| {
        selection
            .arguments(
                job.kernel("index.cu", "gather", format_args!("{bytes}, {}", indices.len())),
                fault,
            )
            .arg("slice", &slice.in_vectors(bytes))
            .arg("source", address(source))
            .arg("out", address(out))
            .cover(out.nbytes() / bytes)
    })
}

pub(super) fn scatter(
    job: Job,
    op: ScatterOp,
    axis: usize,
    inputs: &[Tensor],
    target: &Tensor,
) -> Result<Arc<dyn Check>> {
    let (updates, indices) = (&inputs[1], &inputs[2..]);
    let selection = Selection { indices, axis, shape: target.shape(), strides: target.strides() };
    let (places, start) = (selection.place_shape(), selection.slice_start());
    let (place_strides, slice_strides) = updates.strides().split_at(places.len());
    let [batches, count] =
        [&places[..axis], &places[axis..]].map(|sizes| sizes.iter().product::<usize>());
    let op = match (op, target.dtype()) {
        (ScatterOp::Replace, _) => "Replace",
        (ScatterOp::Max, _) | (ScatterOp::Add, Dtype::Bool) => "Max",
        (ScatterOp::Min, _) | (ScatterOp::Multiply, Dtype::Bool) => "Min",
        (ScatterOp::Add, _) => "Sum",
        (ScatterOp::Multiply, _) => "Prod",
    };
    if u32::try_from(count).is_err() {
        mlx_spark_array::bail!(
            Unsupported,
            "gpu",
            "takes under 2^32 indices at once, not {count}; split them"
        );
    }

    checking_indices(job, "scatter", indices[0].dtype(), |fault| {
        let offsets = job.scratch(&[batches, count], Dtype::I64)?;
        let locate = job.kernel("index.cu", "locate", indices.len());
        selection.arguments(locate, fault).arg("offsets", &offsets).cover(offsets.size())?;
        let mut order = None;
        if count > 1 {
            sort(job, 1, true, &offsets, order.insert(job.scratch(offsets.shape(), Dtype::U32)?))?;
        }
        job.kernel("index.cu", "scatter", format_args!("{op}, {}", c_type(target.dtype())))
            .arg("target", target)
            .arg("updates", updates)
            .arg("offsets", &offsets)
            .optional("order", order.as_ref())
            .arg("count", count)
            .arg("updated", &Layout::new(places, &[place_strides]))
            .arg(
                "slice",
                &Layout::new(
                    &target.shape()[start..],
                    &[&target.strides()[start..], slice_strides],
                ),
            )
            .cover(updates.size())
    })
}
