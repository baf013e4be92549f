//! Gradients, Jacobians and their products with vectors.

use mlx_spark_array::Array;
use mlx_spark_transforms as transforms;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Arguments, Callable, Object, Transform, Transformed};
use crate::array::PyArray;
use crate::call::{ToPython, sequence};
use crate::error::{Result, raise, type_name};
use crate::tree::{self, Copies, Structure};

/// What a differentiated function returns.
#[derive(Clone, Copy, PartialEq)]
pub enum Derivative {
    Grad,
    ValueAndGrad,
    Jacfwd,
    Jacrev,
}

/// The arguments to differentiate with respect to.
pub struct Selection {
    positions: Vec<usize>,
    names: Vec<String>,
}

impl Selection {
    fn new(argnums: Option<Vec<usize>>, names: Vec<String>) -> Result<Self> {
        let mut positions =
            argnums.unwrap_or_else(|| if names.is_empty() { vec![0] } else { Vec::new() });
        positions.sort_unstable();
        if positions.is_empty() && names.is_empty() {
            raise!(PyValueError, "[grad] argnums and argnames select no argument");
        }
        if let Some(pair) = positions.windows(2).find(|pair| pair[0] == pair[1]) {
            raise!(PyValueError, "[grad] argument {} appears twice in argnums", pair[0]);
        }
        Ok(Self { positions, names })
    }

    /// The selected arguments, in the shape that their gradients are returned in.
    fn pick<'py>(&self, arguments: &Arguments<'py>) -> Result<Object<'py>> {
        let (py, count) = (arguments.py(), arguments.positional.len());
        if let Some(missing) = self.positions.last().filter(|&&last| last >= count) {
            raise!(
                PyValueError,
                "[grad] argnums names argument {missing}, but {count} were passed by position"
            );
        }
        let mut items = self
            .positions
            .iter()
            .map(|&i| arguments.positional.get_item(i))
            .collect::<PyResult<Vec<_>>>()?;
        let positional = if items.len() > 1 {
            PyTuple::new(py, items)?.into_any()
        } else {
            items.pop().to_python(py)?
        };
        if self.names.is_empty() {
            return Ok(positional);
        }
        let named = PyDict::new(py);
        for name in &self.names {
            let Some(value) = arguments.keywords.get_item(name)? else {
                raise!(
                    PyValueError,
                    "[grad] argnames names {name:?}, which was not passed by keyword"
                );
            };
            named.set_item(name, value)?;
        }
        (positional, named).to_python(py)
    }

    /// Calls `function` with `arrays` in the place of the selected arguments' own.
    fn call_with<'py>(
        &self,
        function: &Object<'py>,
        arguments: &Arguments<'py>,
        arrays: &[Array],
    ) -> Result<Object<'py>> {
        let (mut copies, arrays) = (Copies::default(), &mut arrays.iter().cloned());
        let mut positional: Vec<_> = arguments.positional.iter().collect();
        for &i in &self.positions {
            positional[i] = copies.apply(&positional[i], arrays)?;
        }
        let keywords = arguments.keywords.copy()?;
        for name in &self.names {
            keywords.set_item(name, copies.apply(&keywords.as_any().get_item(name)?, arrays)?)?;
        }
        let result = function.call(PyTuple::new(function.py(), positional)?, Some(&keywords));
        copies.finish()?;
        Ok(result?)
    }
}

impl Derivative {
    pub(super) fn call<'py>(
        self,
        function: &Object<'py>,
        selection: &Selection,
        arguments: &Arguments<'py>,
    ) -> Result<Object<'py>> {
        let (py, selected) = (function.py(), selection.pick(arguments)?);
        let checked =
            if selection.positions.is_empty() { selected.get_item(1)? } else { selected.clone() };
        let primals = tree::only_arrays(&checked, "[grad] a differentiated argument")?;
        let (structure, _) = Structure::split(&selected)?;
        let run = |arrays: &[Array]| selection.call_with(function, arguments, arrays);

        if matches!(self, Self::Jacfwd | Self::Jacrev) {
            let mut result = Structure::Array;
            let flat = |arrays: &[Array]| Ok(result.capture(&run(arrays)?)?);
            let blocks = if self == Self::Jacfwd {
                transforms::jacfwd(flat, &primals)
            } else {
                transforms::jacrev(flat, &primals)
            };
            return result.fill(
                py,
                &mut blocks?.into_iter().map(|row| structure.fill(py, &mut row.into_iter())),
            );
        }
        let mut value = None;
        let loss = |arrays: &[Array]| Ok(self.loss(value.insert(run(arrays)?))?);
        let gradients = structure.fill(py, &mut transforms::grad(loss, &primals)?.into_iter())?;
        if self == Self::Grad { Ok(gradients) } else { (value, gradients).to_python(py) }
    }

    /// The scalar in a function's result: all of it or, for `value_and_grad`, its first item.
    fn loss(self, result: &Object<'_>) -> Result<Array> {
        let items = sequence(result).filter(|_| self == Self::ValueAndGrad).unwrap_or_default();
        match items.first().unwrap_or(result).cast::<PyArray>() {
            Ok(loss) => Ok(loss.get().array()),
            Err(_) => raise!(
                PyValueError,
                "[grad] the function must return a scalar array, or for value_and_grad a tuple that \
                 starts with one, but it returned a {}",
                type_name(result)
            ),
        }
    }

    fn of<'py>(
        self,
        fun: Callable<'py>,
        argnums: Option<Vec<usize>>,
        argnames: Vec<String>,
    ) -> Result<Object<'py>> {
        Transformed::wrap(fun, Transform::Derivative(self, Selection::new(argnums, argnames)?))
    }
}

macro_rules! derivatives {
    ($($(#[$doc:meta])* $name:ident = $derivative:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(fun: Callable<'_>, argnums: Option<Vec<usize>>, argnames: Vec<String>) -> Result<Bound<'_, PyAny>> {
            Derivative::$derivative.of(fun, argnums, argnames)
        }
    )+};
}

derivatives! {
    /// A function that returns the gradient of `fun`, which returns a scalar.
    ///
    /// `argnums` selects positional arguments, by default the first, and `argnames` keyword ones.
    /// Each may be a tree of arrays, and its gradient is a tree like it. Several positional
    /// gradients come as a tuple; with `argnames` the result is a pair of those and a dict.
    grad = Grad,
    /// A function that returns both the result of `fun` and its gradient, as `grad` gives it.
    ///
    /// `fun` may return a tuple, whose first item is the scalar that is differentiated.
    value_and_grad = ValueAndGrad,
    /// A function that returns the Jacobian of `fun` by forward differentiation, which is the
    /// cheaper way for few inputs.
    ///
    /// It gives the result's tree with, in the place of each array, a tree like that of `grad`. A
    /// block's shape is the output's followed by the argument's.
    jacfwd = Jacfwd,
    /// As `jacfwd`, by reverse differentiation, which is the cheaper way for few outputs.
    jacrev = Jacrev,
}

/// A function that returns the second derivatives of `fun`: `jacfwd` of `jacrev`.
pub fn hessian(
    fun: Callable<'_>,
    argnums: Option<Vec<usize>>,
    argnames: Vec<String>,
) -> Result<Bound<'_, PyAny>> {
    jacfwd(Callable(jacrev(fun, argnums.clone(), argnames.clone())?), argnums, argnames)
}

/// Calls `fun(*primals)`, and returns its outputs and their rates of change along `tangents`.
pub fn jvp(
    fun: Callable<'_>,
    primals: &[Array],
    tangents: &[Array],
) -> Result<(Vec<Array>, Vec<Array>)> {
    Ok(transforms::jvp(|arrays| Ok(call_flat(&fun.0, arrays)?), primals, tangents)?)
}

/// Calls `fun(*primals)`, and returns its outputs and the gradient of their sum weighted by
/// `cotangents`.
pub fn vjp(
    fun: Callable<'_>,
    primals: &[Array],
    cotangents: &[Array],
) -> Result<(Vec<Array>, Vec<Array>)> {
    Ok(transforms::vjp(|arrays| Ok(call_flat(&fun.0, arrays)?), primals, cotangents)?)
}

fn call_flat(function: &Object<'_>, arrays: &[Array]) -> Result<Vec<Array>> {
    let arguments = PyTuple::new(function.py(), arrays.iter().cloned().map(PyArray::from))?;
    tree::only_arrays(&function.call1(arguments)?, "the function's result")
}
