//! Operations that rearrange elements without computing. Backends never see them.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Signature;
use crate::shape::{broadcasts_to, checked_size};
use crate::tensor::reach;
use crate::{Axes, Dtype, Result, Shape, Spec, Strides, ensure};

/// Evenly spaced positions on one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AxisRange {
    /// The first position.
    pub start: usize,
    /// The distance to the next one: any value but zero.
    pub step: isize,
    /// How many positions there are.
    pub len: usize,
}

impl From<std::ops::Range<usize>> for AxisRange {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }
}

/// A strided block of an array: one range for each axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window(pub SmallVec<[AxisRange; 4]>);

impl Window {
    /// All of an array of `shape`.
    pub fn whole(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&size| (0..size).into()).collect())
    }

    /// `range` on `axis`, and all of the other axes of `shape`.
    pub fn along(shape: &[usize], axis: usize, range: impl Into<AxisRange>) -> Self {
        let mut window = Self::whole(shape);
        window.0[axis] = range.into();
        window
    }

    /// The shape of the block.
    pub fn shape(&self) -> Shape {
        self.0.iter().map(|range| range.len).collect()
    }

    pub(super) fn infer(&self, op: &'static str, shape: &[usize]) -> Result<Shape> {
        ensure!(
            self.0.len() == shape.len(),
            op,
            "{} ranges do not fit shape {shape:?}",
            self.0.len()
        );
        for (range, &size) in self.0.iter().zip(shape) {
            let inside = range.start <= size && range.len <= size && {
                let last = range.start as i128 + (range.len as i128 - 1) * range.step as i128;
                range.len == 0 || (range.start < size && (0..size as i128).contains(&last))
            };
            ensure!(inside && range.step != 0, op, "{range:?} does not fit an axis of size {size}");
        }
        Ok(self.shape())
    }
}

/// Another arrangement of one array's elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    /// The same value under a new identity. Further inputs are evaluated first and then ignored.
    Identity,
    /// The same value, which differentiation treats as a constant.
    StopGradient,
    /// The same value, row-major, in a buffer that is not much larger than it.
    Contiguous,
    /// Replaces some neighbouring axes and leaves the others, so that flattening and unflattening
    /// stay valid when a traced function is replayed on other sizes.
    Reshape {
        /// The first axis replaced.
        axis: usize,
        /// How many axes are replaced.
        count: usize,
        /// Their new sizes. One may be -1, which takes what is left.
        sizes: SmallVec<[isize; 4]>,
    },
    /// Removes these axes, which increase and have size 1.
    Squeeze(Axes),
    /// Inserts axes of size 1 at these increasing positions of the result.
    ExpandDims(Axes),
    /// Axis `i` of the result is this list's `i`th axis of the input.
    Transpose(Axes),
    /// Repeats the input to this shape.
    Broadcast(Shape),
    /// A strided block.
    Slice(Window),
    /// Any strided view of the input's elements in row-major order.
    AsStrided {
        /// The result's shape.
        shape: Shape,
        /// Its strides, in elements.
        strides: Strides,
        /// The position of its first element.
        offset: usize,
    },
    /// The same bytes as another dtype. The last axis takes up a change of width.
    Bitcast(Dtype),
}

impl View {
    /// The name of the function that users know it as.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::StopGradient => "stop_gradient",
            Self::Contiguous => "contiguous",
            Self::Reshape { .. } => "reshape",
            Self::Squeeze(_) => "squeeze",
            Self::ExpandDims(_) => "expand_dims",
            Self::Transpose(_) => "transpose",
            Self::Broadcast(_) => "broadcast_to",
            Self::Slice(_) => "slice",
            Self::AsStrided { .. } => "as_strided",
            Self::Bitcast(_) => "view",
        }
    }

    pub(super) fn infer(&self, call: Signature) -> Result<Spec> {
        let [x] = if *self == Self::Identity { call.at_least()?.0 } else { call.exactly()? };
        let (op, old) = (call.op, x.shape());
        let shape = match self {
            Self::Identity | Self::StopGradient | Self::Contiguous => Shape::from_slice(old),
            Self::Reshape { axis, count, sizes } => reshaped(old, *axis, *count, sizes)?,
            Self::Squeeze(axes) => {
                call.sorted_axes(axes, old.len())?;
                let units = axes.iter().all(|&axis| old[axis] == 1);
                ensure!(
                    units,
                    op,
                    "cannot remove axes {axes:?} of shape {old:?}: they must have size 1"
                );
                (0..old.len()).filter(|axis| !axes.contains(axis)).map(|axis| old[axis]).collect()
            }
            Self::ExpandDims(axes) => {
                call.sorted_axes(axes, old.len() + axes.len())?;
                let mut shape = Shape::from_slice(old);
                axes.iter().for_each(|&axis| shape.insert(axis, 1));
                shape
            }
            Self::Transpose(order) => {
                let valid =
                    order.len() == old.len() && (0..old.len()).all(|axis| order.contains(&axis));
                ensure!(valid, op, "{order:?} is not an order of the axes of shape {old:?}");
                order.iter().map(|&axis| old[axis]).collect()
            }
            Self::Broadcast(shape) => {
                ensure!(
                    broadcasts_to(old, shape),
                    op,
                    "shape {old:?} cannot be broadcast to {shape:?}"
                );
                shape.clone()
            }
            Self::Slice(window) => window.infer(op, old)?,
            Self::AsStrided { shape, strides, offset } => {
                check_strided(x.size(), shape, strides, *offset)?;
                shape.clone()
            }
            Self::Bitcast(dtype) => return bitcast(x.spec(), *dtype),
        };
        Ok(Spec { shape, dtype: x.dtype() })
    }
}

fn reshaped(old: &[usize], axis: usize, count: usize, sizes: &[isize]) -> Result<Shape> {
    const OP: &str = "reshape";
    ensure!(axis.saturating_add(count) <= old.len(), OP, "shape {old:?} lacks the axes to replace");
    let replaced = &old[axis..axis + count];
    let free = sizes.iter().filter(|&&size| size < 0).count();
    let valid = free <= 1 && sizes.iter().all(|&size| size >= -1);
    ensure!(valid, OP, "only one size may be negative, and it must be -1; got {sizes:?}");
    let mut new: Shape = sizes.iter().map(|size| size.unsigned_abs()).collect();
    let total: usize = replaced.iter().product();
    if let Some(free) = sizes.iter().position(|&size| size < 0) {
        let known = checked_size(&new).unwrap_or(usize::MAX);
        ensure!(known != 0, OP, "cannot infer the -1 in {sizes:?}, as another size is 0");
        new[free] = total / known;
    }
    ensure!(checked_size(&new) == Some(total), OP, "cannot reshape {replaced:?} into {sizes:?}");
    Ok(old[..axis].iter().chain(&new).chain(&old[axis + count..]).copied().collect())
}

fn check_strided(size: usize, shape: &[usize], strides: &[isize], offset: usize) -> Result<()> {
    const OP: &str = "as_strided";
    ensure!(shape.len() == strides.len(), OP, "{strides:?} are not strides of shape {shape:?}");
    Spec::new(shape, Dtype::U8).validate(OP)?;
    let (low, high) = reach(shape, strides);
    ensure!(
        shape.contains(&0) || (offset as i128 + low >= 0 && offset as i128 + high < size as i128),
        OP,
        "shape {shape:?} with strides {strides:?} and offset {offset} leaves an array of {size} elements"
    );
    Ok(())
}

fn bitcast(from: &Spec, dtype: Dtype) -> Result<Spec> {
    let mut shape = from.shape.clone();
    if dtype.size() != from.dtype.size() {
        let bytes = shape.pop().map(|last| last * from.dtype.size());
        let last = bytes.filter(|bytes| bytes.is_multiple_of(dtype.size()));
        ensure!(
            last.is_some(),
            "view",
            "the last axis of {} shape {:?} does not hold whole {dtype} elements",
            from.dtype,
            from.shape
        );
        shape.extend(last.map(|bytes| bytes / dtype.size()));
    }
    Ok(Spec { shape, dtype })
}
