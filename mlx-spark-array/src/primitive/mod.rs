//! The closed set of operations that a graph is made of, and the shapes that they produce.

mod custom;
mod fast;
mod kernel;
mod scalar_op;
mod signature;
mod view;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

pub use custom::{CustomOp, Shared};
pub use fast::{Attention, FastOp, QuantFormat, QuantMode, Rope};
pub use kernel::{Conv, ConvAxis, FftKind, Kernel, LinalgOp, ReduceOp, ScanOp, ScatterOp};
pub use scalar_op::{BinaryOp, ScalarOp, UnaryOp};
pub use view::{AxisRange, View, Window};

use crate::shape::{self, broadcasts_to};
use crate::{Array, Program, Result, Source, Spec, ensure};
use signature::Signature;

/// The shapes and dtypes of a primitive's outputs.
pub type Specs = SmallVec<[Spec; 1]>;

/// One operation in a graph. Primitives promote nothing: `mlx-spark-ops` casts their inputs first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Primitive {
    /// An array filled with one number, given as [`Scalar::to_bits`](crate::Scalar::to_bits) does.
    Constant(Spec, u64),
    /// A stand-in for an argument while a function is traced. It has no value.
    Placeholder(Spec),
    /// An elementwise operation. Its inputs broadcast against each other.
    Map(ScalarOp),
    /// Another arrangement of the first input's elements, copied only if strides cannot express it.
    View(View),
    /// The first input, with the second broadcast into the window.
    SliceUpdate(Window),
    /// The inputs joined along an axis.
    Concatenate(usize),
    /// Work that a backend has a kernel for.
    Kernel(Kernel),
    /// An array whose row-major bytes are read when it is evaluated.
    #[serde(skip)]
    Load(Spec, Shared<dyn Source>),
    /// Several elementwise operations that `compile` joined; every output has the given shape.
    #[serde(skip)]
    Fused(crate::Shape, Arc<Program>),
    /// An operation defined outside this crate.
    #[serde(skip)]
    Custom(Shared<dyn CustomOp>),
}

impl Primitive {
    /// The name used in errors, plans and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(..) => "full",
            Self::Placeholder(_) => "placeholder",
            Self::Map(op) => op.name(),
            Self::View(view) => view.name(),
            Self::SliceUpdate(_) => "slice_update",
            Self::Concatenate(_) => "concatenate",
            Self::Kernel(kernel) => kernel.name(),
            Self::Load(..) => "load",
            Self::Fused(..) => "fused",
            Self::Custom(op) => op.name(),
        }
    }

    /// Checks `inputs` against everything that the evaluator and the backends rely on, and gives
    /// the outputs' shapes and dtypes. Primitives can come from files, so no field is trusted.
    pub fn infer(&self, inputs: &[Array]) -> Result<Specs> {
        let call = Signature { op: self.name(), inputs };
        let specs = match self {
            Self::Constant(spec, _) | Self::Placeholder(spec) | Self::Load(spec, _) => {
                let [] = call.exactly()?;
                smallvec![spec.clone()]
            }
            Self::Map(op) => smallvec![op.infer(call)?],
            Self::View(view) => smallvec![view.infer(call)?],
            Self::SliceUpdate(window) => smallvec![infer_slice_update(window, call)?],
            Self::Concatenate(axis) => smallvec![infer_concatenate(*axis, call)?],
            Self::Kernel(kernel) => kernel.infer(call)?,
            Self::Fused(shape, program) => program
                .outputs
                .iter()
                .map(|&output| Spec::new(shape, program.dtype(output)))
                .collect(),
            Self::Custom(op) => op.infer(inputs)?.into(),
        };
        specs.iter().try_for_each(|spec| spec.validate(call.op))?;
        Ok(specs)
    }
}

fn infer_slice_update(window: &Window, call: Signature) -> Result<Spec> {
    let [target, update] = call.exactly()?;
    call.same_dtype(call.inputs)?;
    let shape = window.infer(call.op, target.shape())?;
    ensure!(
        broadcasts_to(update.shape(), &shape),
        call.op,
        "an update of shape {:?} cannot be broadcast to a slice of shape {shape:?}",
        update.shape()
    );
    Ok(target.spec().clone())
}

fn infer_concatenate(axis: usize, call: Signature) -> Result<Spec> {
    let ([first], rest) = call.at_least()?;
    call.same_dtype(call.inputs)?;
    call.axis(axis, first)?;
    let mut spec = first.spec().clone();
    for part in rest {
        let agrees = part.ndim() == first.ndim()
            && (0..first.ndim()).all(|i| i == axis || part.shape()[i] == first.shape()[i]);
        ensure!(
            agrees,
            call.op,
            "shapes {:?} and {:?} must be equal except on axis {axis}",
            first.shape(),
            part.shape()
        );
        spec.shape[axis] = spec.shape[axis].saturating_add(part.shape()[axis]);
    }
    Ok(spec)
}

/// The shape that one or more `arrays` broadcast to.
#[inline]
fn common_shape(op: &'static str, arrays: &[Array]) -> Result<crate::Shape> {
    let mut common = shape::copied(arrays[0].shape());
    for array in &arrays[1..] {
        if array.ndim() > 0 && !shape::same(&common, array.shape()) {
            common = shape::broadcast(op, &common, array.shape())?;
        }
    }
    Ok(common)
}

impl From<ScalarOp> for Primitive {
    fn from(op: ScalarOp) -> Self {
        Self::Map(op)
    }
}

impl From<View> for Primitive {
    fn from(view: View) -> Self {
        Self::View(view)
    }
}

impl From<Kernel> for Primitive {
    fn from(kernel: Kernel) -> Self {
        Self::Kernel(kernel)
    }
}

impl From<FastOp> for Primitive {
    fn from(op: FastOp) -> Self {
        Self::Kernel(Kernel::Fast(op))
    }
}
