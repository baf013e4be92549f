//! One vectorisation rule for each primitive. The batch is always the first axis.

use mlx_spark_array::{
    Array, Axes, Conv, FastOp, Kernel, Node, Primitive, Result, View, Window, bail,
};
use mlx_spark_ops::fast::{definition, dispatch};

use super::build::{move_axis, with_batch_axis};
use crate::vmap::vmap_leading;

/// A node that was built for one example, and its inputs for the whole batch.
pub(crate) struct Batch<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Array>,
    /// Which inputs have the batch axis. At least one does.
    pub batched: Vec<bool>,
    /// An array that has the batch axis. Its size is read only where a rule needs it, so that the
    /// other rules stay valid under shapeless compilation.
    pub sized: &'a Array,
}

impl Batch<'_> {
    /// The node's outputs for the whole batch.
    pub fn apply(&self) -> Result<Vec<Array>> {
        let rank = self.node.specs()[0].shape.len();
        let (primitive, inputs): (Primitive, _) = match self.node.primitive() {
            Primitive::Map(op) => ((*op).into(), self.each(|i| self.aligned(i, rank))?),
            Primitive::View(view @ View::Broadcast(_)) => {
                (self.view(view).into(), vec![self.aligned(0, rank)?])
            }
            Primitive::View(view) => {
                (self.view(view).into(), [&[self.full(0)?], &self.inputs[1..]].concat())
            }
            Primitive::SliceUpdate(window) => (
                Primitive::SliceUpdate(self.window(window)),
                vec![self.full(0)?, self.aligned(1, rank)?],
            ),
            Primitive::Concatenate(axis) => {
                (Primitive::Concatenate(axis + 1), self.each(|i| self.full(i))?)
            }
            Primitive::Kernel(kernel) => return self.kernel(kernel, rank),
            Primitive::Custom(op) => return op.vmap(&self.inputs, &self.batched),
            leaf @ (Primitive::Constant(..)
            | Primitive::Placeholder(_)
            | Primitive::Load(..)
            | Primitive::Fused(..)) => {
                bail!(Unsupported, leaf.name(), "has no inputs to vectorise over")
            }
        };
        Array::apply_many(primitive, &inputs)
    }

    fn kernel(&self, kernel: &Kernel, rank: usize) -> Result<Vec<Array>> {
        let mut kernel = kernel.clone();
        let inputs = match &mut kernel {
            Kernel::Reduce { axes, .. } => {
                *axes = shifted(axes);
                self.inputs.clone()
            }
            Kernel::ArgReduce { axis, .. }
            | Kernel::Scan { axis, .. }
            | Kernel::Sort { axis, .. }
            | Kernel::Fft { axis, .. } => {
                *axis += 1;
                self.inputs.clone()
            }
            // A shared table needs no batch axis: the indices bring it.
            Kernel::Gather { axis: 0 } if !self.batched[0] => {
                self.each(|i| if i == 0 { Ok(self.inputs[0].clone()) } else { self.full(i) })?
            }
            Kernel::Gather { axis } => {
                *axis += 1;
                self.each(|i| self.full(i))?
            }
            Kernel::Scatter { axis, .. } => {
                let indices = &self.node.inputs()[2..];
                let places = indices[0].ndim() + rank - *axis - indices.len();
                *axis += 1;
                self.each(|i| if i == 1 { self.aligned(1, places) } else { self.full(i) })?
            }
            Kernel::Matmul => self.each(|i| self.aligned(i, rank))?,
            Kernel::Linalg(_) | Kernel::RandomBits(_) | Kernel::Iota { .. } => {
                self.each(|i| self.full(i))?
            }
            Kernel::Conv(conv) => return Ok(vec![self.conv(conv)?]),
            Kernel::Fast(op) => return self.fast(op),
        };
        Array::apply_many(kernel, &inputs)
    }

    fn conv(&self, conv: &Conv) -> Result<Array> {
        let example = &self.node.specs()[0].shape;
        let last = example.len() - 1;
        let convolve = |groups, x: &Array, w: &Array| {
            Array::apply(Kernel::Conv(Conv { groups, ..conv.clone() }), [x, w])
        };
        if !self.batched[1] {
            let output = convolve(conv.groups, &merged(&self.inputs[0], 0)?, &self.inputs[1])?;
            return output.reshape(&[&[self.size()], &example[..]].concat());
        }
        if self.size() == 0 {
            return Array::constant(0, &[&[0], &example[..]].concat(), self.inputs[0].dtype());
        }
        // Each example's weight becomes further groups of channels.
        let input = merged(&move_axis(&self.full(0)?, 0, last)?, last)?;
        let output = convolve(conv.groups * self.size(), &input, &merged(&self.inputs[1], 0)?)?;
        move_axis(
            &output.reshape(&[&example[..last], &[self.size(), example[last]]].concat())?,
            last,
            0,
        )
    }

    fn fast(&self, op: &FastOp) -> Result<Vec<Array>> {
        let only_first = !self.batched[1..].contains(&true);
        match op {
            FastOp::RmsNorm { .. } | FastOp::LayerNorm { .. } | FastOp::QuantizedMatmul { .. }
                if only_first =>
            {
                dispatch(op.clone(), &self.inputs)
            }
            FastOp::Softmax
            | FastOp::LogSumExp
            | FastOp::CrossEntropy
            | FastOp::Quantize(_)
            | FastOp::Dequantize(..) => dispatch(op.clone(), &self.each(|i| self.full(i))?),
            _ => vmap_leading(|inputs| definition(op, inputs), &self.inputs, &self.batched),
        }
    }

    fn view(&self, view: &View) -> View {
        let stacked = |shape: &[usize]| [&[self.size()], shape].concat().into();
        match view {
            View::Identity | View::StopGradient | View::Contiguous | View::Bitcast(_) => {
                view.clone()
            }
            View::Reshape { axis, count, sizes } => {
                View::Reshape { axis: axis + 1, count: *count, sizes: sizes.clone() }
            }
            View::Squeeze(axes) => View::Squeeze(shifted(axes)),
            View::ExpandDims(axes) => View::ExpandDims(shifted(axes)),
            View::Transpose(order) => {
                View::Transpose([0].into_iter().chain(shifted(order)).collect())
            }
            View::Broadcast(shape) => View::Broadcast(stacked(shape)),
            View::Slice(window) => View::Slice(self.window(window)),
            View::AsStrided { shape, strides, offset } => {
                let example = self.node.inputs()[0].size() as isize;
                View::AsStrided {
                    shape: stacked(shape),
                    strides: [&[example], &strides[..]].concat().into(),
                    offset: *offset,
                }
            }
        }
    }

    fn window(&self, window: &Window) -> Window {
        Window([(0..self.size()).into()].into_iter().chain(window.0.iter().copied()).collect())
    }

    fn size(&self) -> usize {
        self.sized.shape()[0]
    }

    fn each(&self, input: impl Fn(usize) -> Result<Array>) -> Result<Vec<Array>> {
        (0..self.inputs.len()).map(input).collect()
    }

    /// Input `i` with the batch axis.
    fn full(&self, i: usize) -> Result<Array> {
        with_batch_axis(&self.inputs[i], self.batched[i], self.sized)
    }

    /// Input `i`, ready to broadcast against a batch of examples that have `rank` axes.
    fn aligned(&self, i: usize, rank: usize) -> Result<Array> {
        let input = &self.inputs[i];
        if self.batched[i] {
            input.expand_dims(&(1..=rank + 1 - input.ndim()).collect::<Axes>())
        } else {
            Ok(input.clone())
        }
    }
}

fn shifted(axes: &[usize]) -> Axes {
    axes.iter().map(|axis| axis + 1).collect()
}

/// `x` with `axis` and the next as one.
fn merged(x: &Array, axis: usize) -> Result<Array> {
    let shape = x.shape();
    x.reshape(&[&shape[..axis], &[shape[axis] * shape[axis + 1]], &shape[axis + 2..]].concat())
}
