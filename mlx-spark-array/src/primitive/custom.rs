//! Primitives defined outside this crate.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::{Array, Executor, Operand, Result, Spec, Stream, Tensor, bail};

/// A user's own primitive. Apply it with [`Array::apply_custom`].
///
/// A transform whose rule is left out raises; it never treats the operation as a constant.
pub trait CustomOp: Any + Send + Sync {
    /// The name used in errors, plans and profiles.
    fn name(&self) -> &'static str;

    /// Checks the inputs and gives the shape and dtype of each output.
    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>>;

    /// Computes outputs that match `outputs`. The inputs are on the stream's device.
    fn eval(
        &self,
        executor: &mut Executor,
        stream: Stream,
        inputs: Vec<Operand>,
        outputs: &[Spec],
    ) -> Result<Vec<Tensor>>;

    /// The cotangent of each input, given one for each output. `None` stands for zero.
    fn vjp(
        &self,
        _inputs: &[Array],
        _outputs: &[Array],
        _cotangents: &[Array],
    ) -> Result<Vec<Option<Array>>> {
        bail!(Unsupported, self.name(), "has no vjp rule")
    }

    /// The tangent of each output, given one for each input.
    fn jvp(
        &self,
        _inputs: &[Array],
        _outputs: &[Array],
        _tangents: &[Array],
    ) -> Result<Vec<Array>> {
        bail!(Unsupported, self.name(), "has no jvp rule")
    }

    /// The operation over a new leading axis, which the inputs marked in `batched` have and every
    /// output must have.
    fn vmap(&self, _inputs: &[Array], _batched: &[bool]) -> Result<Vec<Array>> {
        bail!(Unsupported, self.name(), "has no vmap rule")
    }
}

/// An opaque object inside a primitive, equal only to its own clones.
pub struct Shared<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
