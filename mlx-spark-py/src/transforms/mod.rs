//! Function transforms over trees. Each flattens its trees and calls the core's transform.

pub mod compile;
pub mod custom;
pub mod differentiate;
pub mod export;
mod state;
pub mod vmap;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use self::differentiate::{Derivative, Selection};
use crate::call::{FromPython, mismatch};
use crate::error::{Result, guard, raise};
use crate::tree::Structure;

type Object<'py> = Bound<'py, PyAny>;

/// An argument that must be callable.
pub struct Callable<'py>(Object<'py>);

impl<'py> FromPython<'py> for Callable<'py> {
    fn from_python(object: &Object<'py>) -> Result<Self> {
        if object.is_callable() {
            Ok(Self(object.clone()))
        } else {
            Err(mismatch("a function", object))
        }
    }
}

/// The arguments of a call to a transformed function.
struct Arguments<'py> {
    positional: Bound<'py, PyTuple>,
    keywords: Bound<'py, PyDict>,
}

impl<'py> Arguments<'py> {
    fn new(positional: Bound<'py, PyTuple>, keywords: Option<Bound<'py, PyDict>>) -> Self {
        let keywords = keywords.unwrap_or_else(|| PyDict::new(positional.py()));
        Self { positional, keywords }
    }

    fn py(&self) -> Python<'py> {
        self.positional.py()
    }

    /// Both parts as one tree.
    fn tree(&self) -> Result<Object<'py>> {
        Ok((&self.positional, &self.keywords).into_pyobject(self.py())?.into_any())
    }

    /// The inverse of [`Arguments::tree`].
    fn from_tree(tree: &Object<'py>) -> Result<Self> {
        let (positional, keywords) = tree.extract()?;
        Ok(Self { positional, keywords })
    }

    fn pass_to(&self, function: &Object<'py>) -> Result<Object<'py>> {
        Ok(function.call(&self.positional, Some(&self.keywords))?)
    }
}

enum Transform {
    Derivative(Derivative, Selection),
    Vmap { in_axes: Py<PyAny>, out_axes: Py<PyAny> },
    Checkpoint,
    Compile(compile::Compiler),
}

/// A function that a transform returned.
#[pyclass(name = "TransformedFunction", module = "mlx_spark.core", frozen, dict, weakref)]
pub struct Transformed {
    function: Py<PyAny>,
    transform: Transform,
}

impl Transformed {
    fn wrap<'py>(Callable(function): Callable<'py>, transform: Transform) -> Result<Object<'py>> {
        let wrapper =
            Bound::new(function.py(), Self { function: function.clone().unbind(), transform })?;
        adopt_identity(wrapper.into_any(), &function)
    }

    fn compiler(&self) -> Result<&compile::Compiler> {
        match &self.transform {
            Transform::Compile(compiler) => Ok(compiler),
            _ => raise!(PyTypeError, "only a function that `compile` returned has plans"),
        }
    }
}

/// Gives `wrapper` the name, docstring and signature of `function`.
fn adopt_identity<'py>(wrapper: Object<'py>, function: &Object<'py>) -> Result<Object<'py>> {
    let py = wrapper.py();
    // A module's attributes must not be copied into the wrapper.
    let options = [(intern!(py, "updated"), PyTuple::empty(py))].into_py_dict(py)?;
    let functools = py.import(intern!(py, "functools"))?;
    Ok(functools.call_method(intern!(py, "update_wrapper"), (wrapper, function), Some(&options))?)
}

#[pymethods]
impl Transformed {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: Bound<'py, PyTuple>,
        kwargs: Option<Bound<'py, PyDict>>,
    ) -> Result<Object<'py>> {
        let (py, arguments) = (args.py(), Arguments::new(args, kwargs));
        let function = self.function.bind(py);
        guard(|| match &self.transform {
            Transform::Derivative(derivative, selection) => {
                derivative.call(function, selection, &arguments)
            }
            Transform::Vmap { in_axes, out_axes } => {
                vmap::call(function, in_axes.bind(py), out_axes.bind(py), &arguments)
            }
            Transform::Checkpoint => call_checkpointed(function, &arguments),
            Transform::Compile(compiler) => compiler.call(function, &arguments),
        })
    }

    /// For a compiled function, the steps that a call with these arguments would run, as text.
    #[pyo3(signature = (*args, **kwargs))]
    fn plan<'py>(
        &self,
        args: Bound<'py, PyTuple>,
        kwargs: Option<Bound<'py, PyDict>>,
    ) -> Result<String> {
        let (py, arguments) = (args.py(), Arguments::new(args, kwargs));
        guard(|| self.compiler()?.plan(self.function.bind(py), &arguments))
    }

    /// For a compiled function, its cache's `hits`, `traces`, `evictions` and `entries`.
    fn statistics<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        Ok(self.compiler()?.statistics().into_py_dict(py)?)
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
        match &self.transform {
            Transform::Vmap { in_axes, out_axes } => {
                [in_axes, out_axes].into_iter().try_for_each(|axes| visit.call(axes))
            }
            Transform::Compile(compiler) => {
                compiler.captured().try_for_each(|part| visit.call(part))
            }
            Transform::Derivative(..) | Transform::Checkpoint => Ok(()),
        }
    }
}

/// Wraps `fun` so that a gradient through it computes its intermediate arrays again instead of
/// keeping them, which trades time for memory.
pub fn checkpoint(fun: Callable<'_>) -> Result<Bound<'_, PyAny>> {
    Transformed::wrap(fun, Transform::Checkpoint)
}

fn call_checkpointed<'py>(
    function: &Object<'py>,
    arguments: &Arguments<'py>,
) -> Result<Object<'py>> {
    let mut result = Structure::Array;
    let outputs =
        mlx_spark_transforms::checkpoint(|| Ok(result.capture(&arguments.pass_to(function)?)?))?;
    result.fill(function.py(), &mut outputs.into_iter())
}

/// Adds the classes to `core`.
pub fn install(core: &Bound<'_, PyModule>) -> PyResult<()> {
    core.add_class::<Transformed>()?;
    core.add_class::<custom::CustomFunction>()?;
    core.add_class::<export::FunctionExporter>()
}
