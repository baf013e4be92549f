//! `custom_function`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mlx_spark_array::Array;
use mlx_spark_ops as ops;
use mlx_spark_transforms::{CustomRules, JvpRule, VjpRule, VmapRule};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::{Arguments, Callable, Object, adopt_identity, vmap};
use crate::call::{FromPython, sequence};
use crate::error::{Result, guard, raise};
use crate::tree::{self, Node, Structure};

/// A function whose derivatives and vectorisation can be replaced, through the decorators `vjp`,
/// `jvp` and `vmap`. A transform without a rule looks into the function as usual.
///
/// A rule gets the positional arguments as one tree: a tuple, unless there is only one. Keyword
/// arguments are passed on to it. They, and arrays that the function closes over, are constants.
#[pyclass(name = "custom_function", module = "mlx_spark.core", frozen, dict, weakref)]
pub struct CustomFunction {
    function: Py<PyAny>,
    /// In the order vjp, jvp, vmap.
    rules: Mutex<[Option<Py<PyAny>>; 3]>,
}

impl CustomFunction {
    fn rules(&self) -> MutexGuard<'_, [Option<Py<PyAny>>; 3]> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_rule<'py>(&self, index: usize, rule: Object<'py>) -> Result<Object<'py>> {
        let Callable(rule) = Callable::from_python(&rule)?;
        let _previous = self.rules()[index].replace(rule.clone().unbind());
        Ok(rule)
    }

    fn call<'py>(&self, arguments: &Arguments<'py>) -> Result<Object<'py>> {
        let (py, positional) = (arguments.py(), &arguments.positional);
        let tree = if positional.len() == 1 {
            positional.get_item(0)?
        } else {
            positional.clone().into_any()
        };
        let (primals, mut inputs) = Structure::split(&tree)?;
        // Keyword arrays are inputs too, so that a rule that runs after a trace gets their real values.
        let (keywords, constants) = Structure::split(&arguments.keywords)?;
        for constant in constants {
            inputs.push(constant.stop_gradient()?);
        }
        let returned = arguments.pass_to(self.function.bind(py))?;
        if !inputs.iter().any(Array::is_traced) {
            return Ok(returned);
        }
        let (result, outputs) = Structure::split(&returned)?;
        let call = Arc::new(Call { primals, result, keywords });
        let [vjp, jvp, vmap] =
            self.rules().each_ref().map(|rule| Some((call.clone(), rule.as_ref()?.clone_ref(py))));
        let rules = CustomRules {
            vjp: vjp.map(|(call, rule)| -> VjpRule {
                Arc::new(move |a, b, c| Ok(Python::attach(|py| call.vjp(rule.bind(py), a, b, c))?))
            }),
            jvp: jvp.map(|(call, rule)| -> JvpRule {
                Arc::new(move |a, b| Ok(Python::attach(|py| call.jvp(rule.bind(py), a, b))?))
            }),
            vmap: vmap.map(|(call, rule)| -> VmapRule {
                Arc::new(move |a, b| Ok(Python::attach(|py| call.vmap(rule.bind(py), a, b))?))
            }),
        };
        call.result.fill(py, &mut rules.attach(&inputs, outputs)?.into_iter())
    }
}

#[pymethods]
impl CustomFunction {
    #[new]
    fn new(f: Object<'_>) -> Result<Self> {
        Ok(Self { function: Callable::from_python(&f)?.0.unbind(), rules: Mutex::default() })
    }

    fn __init__<'py>(this: Bound<'py, Self>, f: Object<'py>) -> Result<()> {
        adopt_identity(this.into_any(), &f).map(drop)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: Bound<'py, PyTuple>,
        kwargs: Option<Bound<'py, PyDict>>,
    ) -> Result<Object<'py>> {
        guard(|| self.call(&Arguments::new(args, kwargs)))
    }

    /// Sets the rule `f(primals, cotangents, outputs)`, which returns a gradient for each primal.
    /// `None` stands for zero.
    fn vjp<'py>(&self, f: Object<'py>) -> Result<Object<'py>> {
        self.set_rule(0, f)
    }

    /// Sets the rule `f(primals, tangents)`, which returns a tangent for each output.
    fn jvp<'py>(&self, f: Object<'py>) -> Result<Object<'py>> {
        self.set_rule(1, f)
    }

    /// Sets the rule `f(inputs, axes)`, which returns the outputs and the axis of the batch in each.
    fn vmap<'py>(&self, f: Object<'py>) -> Result<Object<'py>> {
        self.set_rule(2, f)
    }

    /// Like any function, it is pickled by its name and is its own copy.
    fn __reduce__<'py>(this: Bound<'py, Self>) -> PyResult<Object<'py>> {
        this.getattr("__qualname__")
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: Object<'py>) -> Bound<'py, Self> {
        this
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function)?;
        self.rules().iter().try_for_each(|rule| visit.call(rule))
    }

    fn __clear__(&self) {
        let _rules = std::mem::take(&mut *self.rules());
    }
}

/// One call of a custom function, for its rules to rebuild the trees of.
struct Call {
    primals: Structure,
    result: Structure,
    keywords: Structure,
}

impl Call {
    /// The keyword arguments, whose arrays follow the primals in `inputs`.
    fn keywords<'py>(&self, py: Python<'py>, inputs: &[Array]) -> Result<Bound<'py, PyDict>> {
        let arrays = &mut inputs[self.primals.count()..].iter().cloned();
        Ok(self.keywords.fill(py, arrays)?.cast::<PyDict>()?.clone())
    }

    fn apply<'py>(
        &self,
        rule: &Object<'py>,
        inputs: &[Array],
        trees: &[(&Structure, &[Array])],
    ) -> Result<Object<'py>> {
        let py = rule.py();
        let trees =
            trees.iter().map(|(structure, arrays)| structure.fill(py, &mut arrays.iter().cloned()));
        let trees = PyTuple::new(py, trees.collect::<Result<Vec<_>>>()?)?;
        Ok(rule.call(trees, Some(&self.keywords(py, inputs)?))?)
    }

    fn vjp(
        &self,
        rule: &Object<'_>,
        inputs: &[Array],
        cotangents: &[Array],
        outputs: &[Array],
    ) -> Result<Vec<Array>> {
        let returned = self.apply(
            rule,
            inputs,
            &[(&self.primals, inputs), (&self.result, cotangents), (&self.result, outputs)],
        )?;
        let (primals, constants) = inputs.split_at(self.primals.count());
        let mut gradients = self.gradients(&returned, primals)?;
        for constant in constants {
            gradients.push(ops::zeros_like(constant, None)?);
        }
        Ok(gradients)
    }

    /// One gradient for each of the primals, from what a vjp rule returned.
    fn gradients(&self, returned: &Object<'_>, inputs: &[Array]) -> Result<Vec<Array>> {
        let gradients = tree::arrays(returned)?;
        if gradients.len() == inputs.len() {
            return Ok(gradients);
        }
        // Otherwise the rule answers for every leaf, with None where there is no gradient.
        let (given, primals) = (
            leaves(returned)?,
            leaves(&self.primals.fill(returned.py(), &mut inputs.iter().cloned())?)?,
        );
        if given.len() != primals.len() {
            raise!(
                PyValueError,
                "[custom_function] the vjp rule returned {} gradients for {} arrays",
                gradients.len(),
                inputs.len()
            );
        }
        let or_zeros = |(gradient, primal): (Option<Array>, Option<Array>)| {
            primal.map(|primal| {
                gradient.map_or_else(|| Array::constant(0, primal.shape(), primal.dtype()), Ok)
            })
        };
        Ok(given.into_iter().zip(primals).filter_map(or_zeros).collect::<Result<_, _>>()?)
    }

    fn jvp(&self, rule: &Object<'_>, inputs: &[Array], tangents: &[Array]) -> Result<Vec<Array>> {
        tree::arrays(&self.apply(
            rule,
            inputs,
            &[(&self.primals, inputs), (&self.primals, tangents)],
        )?)
    }

    fn vmap(&self, rule: &Object<'_>, inputs: &[Array], batched: &[bool]) -> Result<Vec<Array>> {
        let py = rule.py();
        if batched[self.primals.count()..].contains(&true) {
            raise!(
                PyValueError,
                "[custom_function] a vmap rule gets no axis for a keyword argument; pass it by position"
            );
        }
        let axes =
            self.primals.fill(py, &mut batched.iter().map(|&batched| batched.then_some(0)))?;
        let primals = self.primals.fill(py, &mut inputs.iter().cloned())?;
        let returned = sequence(&rule.call((primals, axes), Some(&self.keywords(py, inputs)?))?);
        let Some([outputs, axes]) = returned.as_deref() else {
            raise!(
                PyValueError,
                "[custom_function] the vmap rule must return a pair of outputs and axes"
            );
        };
        let size = inputs
            .iter()
            .zip(batched)
            .find(|pair| *pair.1)
            .map_or(0, |(input, _)| input.shape()[0]);
        let to_front = |(output, axis): (Array, Option<isize>)| match axis {
            Some(axis) => ops::moveaxis(&output, axis, 0),
            None => output.broadcast_to(&[&[size], output.shape()].concat()),
        };
        let outputs = tree::arrays(outputs)?.into_iter().zip(vmap::axes_of(outputs, axes)?);
        let outputs = outputs.map(to_front).collect::<Result<Vec<_>, _>>()?;
        if outputs.len() != self.result.count() {
            raise!(
                PyValueError,
                "[custom_function] the vmap rule returned {} arrays for {} outputs",
                outputs.len(),
                self.result.count()
            );
        }
        Ok(outputs)
    }
}

/// Every leaf of a tree, as `None` if it is not an array.
fn leaves(tree: &Object<'_>) -> Result<Vec<Option<Array>>> {
    let mut leaves = Vec::new();
    tree::visit(tree, &mut |node| {
        match node {
            Node::Array(array) => leaves.push(Some(array.get().array())),
            Node::Other(_) => leaves.push(None),
            _ => {}
        }
        Ok(())
    })?;
    Ok(leaves)
}
