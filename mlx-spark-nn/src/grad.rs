//! Gradients with respect to a module's parameters.

use mlx_spark_array::{Array, Result};

use crate::{Module, ModuleExt, Param, Parameters};

/// The scalar `loss` of `model`, and its gradient for each trainable parameter.
///
/// While `loss` runs, the parameters hold traced values, so no other thread should use the model.
pub fn value_and_grad<M: Module>(
    model: &M,
    loss: impl FnOnce(&M) -> Result<Array>,
) -> Result<(Array, Parameters)> {
    let (mut values, gradients) = value_and_grad_with(model, || Ok(vec![loss(model)?]))?;
    Ok((values.swap_remove(0), gradients))
}

/// As [`value_and_grad`], for a function that returns the loss and then other arrays, such as a
/// count of tokens.
pub fn value_and_grad_with(
    model: &dyn Module,
    outputs: impl FnOnce() -> Result<Vec<Array>>,
) -> Result<(Vec<Array>, Parameters)> {
    let (names, params): (Vec<_>, Vec<_>) =
        model.params().into_iter().filter(|(_, param)| param.is_trainable()).unzip();
    let originals = Originals { values: params.iter().map(|param| param.get()).collect(), params };
    let traced = |values: &[Array]| {
        originals.set(values);
        outputs()
    };
    let (values, gradients) = mlx_spark_transforms::value_and_grad(traced, &originals.values)?;
    Ok((values, names.into_iter().zip(gradients).collect()))
}

/// Puts the parameters' own values back, however the trace ends.
struct Originals<'a> {
    params: Vec<&'a Param>,
    values: Vec<Array>,
}

impl Originals<'_> {
    fn set(&self, values: &[Array]) {
        self.params.iter().zip(values).for_each(|(param, value)| param.set(value.clone()));
    }
}

impl Drop for Originals<'_> {
    fn drop(&mut self) {
        self.set(&self.values);
    }
}
