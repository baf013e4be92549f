//! Saving traced functions to files, and calling them from there.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use mlx_spark_array::{Array, Primitive, ScalarOp, Spec, UnaryOp, error};
use mlx_spark_compile::{Exported, ExportedTrace, Imported};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::{Callable, Object};
use crate::array::PyArray;
use crate::call::{FromPython, Keywords, Rest, ToPython, returned_by_pyo3, sequence};
use crate::error::{Result, guard, raise, type_name};
use crate::eval::detached;

/// The arrays of a call, of which the last have names, in the order of those.
struct Inputs {
    arrays: Vec<Array>,
    names: Vec<String>,
}

impl Inputs {
    /// Takes arrays by position and keyword, or else one sequence and one dict that hold them.
    fn new<'py>(args: &Rest<'py>, kwargs: Option<&Keywords<'py>>) -> Result<Self> {
        let mut positional: Vec<_> = args.iter().collect();
        let mut named: Vec<_> = kwargs.into_iter().flatten().collect();
        if let Some(dict) =
            positional.pop_if(|last| named.is_empty() && last.is_instance_of::<PyDict>())
        {
            named = dict.cast::<PyDict>()?.iter().collect();
        }
        if let [only] = &positional[..] {
            positional = sequence(only).unwrap_or(positional);
        }
        let named = named.into_iter().map(|(name, value)| Ok((String::from_python(&name)?, value)));
        let mut named = named.collect::<Result<Vec<_>>>()?;
        named.sort_by(|a, b| a.0.cmp(&b.0));
        let (names, values): (Vec<_>, Vec<_>) = named.into_iter().unzip();
        Ok(Self { arrays: flat_arrays(positional.iter().chain(&values), "argument")?, names })
    }

    fn trace<'a>(
        &self,
        function: &Object<'_>,
        exported: &'a mut Exported,
        shapeless: bool,
    ) -> Result<&'a ExportedTrace> {
        let py = function.py();
        let call = |arrays: &[Array]| -> Result<_> {
            let mut arrays = arrays.iter().cloned().map(PyArray::from);
            let count = arrays.len() - self.names.len();
            let positional = PyTuple::new(py, arrays.by_ref().take(count))?;
            let result = function
                .call(positional, Some(&self.names.iter().zip(arrays).into_py_dict(py)?))?;
            flat_arrays(&sequence(&result).unwrap_or_else(|| vec![result]), "result")
        };
        Ok(exported.add(|arrays| Ok(call(arrays)?), &self.arrays, &self.names, shapeless)?)
    }
}

fn flat_arrays<'a, 'py: 'a>(
    objects: impl IntoIterator<Item = &'a Object<'py>>,
    role: &str,
) -> Result<Vec<Array>> {
    let array = |object: &Object<'_>| match object.cast::<PyArray>() {
        Ok(array) => Ok(array.get().array()),
        Err(_) => raise!(
            PyValueError,
            "[export] each {role} must be an array, but one is a {}",
            type_name(object)
        ),
    };
    objects.into_iter().map(array).collect()
}

fn write(py: Python<'_>, exported: &Exported, path: &Path) -> Result<()> {
    detached(py, || mlx_spark_io::write_atomic_with(path, &mut |writer| exported.write(writer)))
}

/// Traces `fun` on arrays like the given ones, and saves it with the arrays that it closes over.
///
/// Given a function instead of a path, it calls that with one dict for each part of the graph. The
/// dict's `type` is `inputs`, `keyword_inputs`, `outputs`, `constants` or `primitive`.
pub fn export_function<'py>(
    file_or_callback: &Bound<'py, PyAny>,
    fun: Callable<'py>,
    args: Rest<'py>,
    shapeless: bool,
    metadata: Option<String>,
    kwargs: Keywords<'py>,
) -> Result<()> {
    let (inputs, mut exported) = (Inputs::new(&args, Some(&kwargs))?, Exported::default());
    if file_or_callback.is_callable() {
        if metadata.is_some() {
            raise!(PyValueError, "[export_function] metadata needs a file, not a callback");
        }
        return describe(inputs.trace(&fun.0, &mut exported, shapeless)?, file_or_callback);
    }
    let path = PathBuf::from_python(file_or_callback)?;
    exported.metadata = metadata.unwrap_or_default();
    inputs.trace(&fun.0, &mut exported, shapeless)?;
    write(args.py(), &exported, &path)
}

fn describe(trace: &ExportedTrace, callback: &Object<'_>) -> Result<()> {
    let (py, graph) = (callback.py(), &trace.graph);
    let computed = graph.steps.iter().flat_map(|step| &step.outputs);
    let specs: Vec<&Spec> = graph
        .arguments
        .iter()
        .chain(graph.captured.iter().map(Array::spec))
        .chain(computed)
        .collect();
    let name = |slot: usize| format!("v{slot}");
    let values = |slots: &mut dyn Iterator<Item = usize>| {
        slots
            .map(|slot| (name(slot), specs[slot].shape.clone(), specs[slot].dtype))
            .collect::<Vec<_>>()
            .to_python(py)
    };
    let send = |kind: &str, fields: &[(&str, Object<'_>)]| -> Result<()> {
        let message = [("type", kind)].into_py_dict(py)?;
        fields.iter().try_for_each(|(key, value)| message.set_item(key, value))?;
        Ok(callback.call1((message,)).map(drop)?)
    };
    let count = graph.arguments.len();
    let keywords = trace.keywords.iter().cloned().zip((count - trace.keywords.len()..).map(name));
    let constants = (count..).map(name).zip(graph.captured.iter().cloned());
    send("inputs", &[("inputs", values(&mut (0..count))?)])?;
    send("keyword_inputs", &[("keywords", keywords.collect::<Vec<_>>().to_python(py)?)])?;
    send("outputs", &[("outputs", values(&mut graph.outputs.iter().copied())?)])?;
    send("constants", &[("constants", constants.collect::<Vec<_>>().to_python(py)?)])?;
    let mut next = count + graph.captured.len();
    for step in &graph.steps {
        let (name, arguments) = describe_primitive(py, &step.primitive)?;
        let inputs = values(&mut step.inputs.iter().copied())?;
        let outputs = values(&mut (next..next + step.outputs.len()))?;
        send(
            "primitive",
            &[
                ("name", name.to_python(py)?),
                ("arguments", arguments),
                ("inputs", inputs),
                ("outputs", outputs),
            ],
        )?;
        next += step.outputs.len();
    }
    Ok(())
}

/// A primitive's name and arguments. Elementwise ones are described as MLX describes them; the rest
/// are our own, and their one argument is their attributes as text.
fn describe_primitive<'py>(
    py: Python<'py>,
    primitive: &Primitive,
) -> Result<(String, Object<'py>)> {
    let logarithms =
        [UnaryOp::Log2, UnaryOp::Log10, UnaryOp::Log].map(|op| Primitive::Map(ScalarOp::Unary(op)));
    if let Some(base) = logarithms.iter().position(|logarithm| logarithm == primitive) {
        return Ok(("Log".into(), vec![base].to_python(py)?));
    }
    let name = crate::graph::title(primitive.name());
    Ok(match primitive {
        Primitive::Map(ScalarOp::Cast(dtype)) => ("AsType".into(), vec![*dtype].to_python(py)?),
        Primitive::Map(_) => (name, Vec::<()>::new().to_python(py)?),
        _ => (name, vec![format!("{primitive:?}")].to_python(py)?),
    })
}

/// Adds a trace of its function to its file on each call. `exporter` makes one.
#[pyclass(module = "mlx_spark.core")]
pub struct FunctionExporter {
    /// `None` once closed.
    function: Option<Py<PyAny>>,
    path: PathBuf,
    shapeless: bool,
    exported: Exported,
    /// Within a `with` block the file is written once, at its end.
    deferred: bool,
}
returned_by_pyo3!(FunctionExporter, ImportedFunction);

#[pymethods]
impl FunctionExporter {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(&mut self, args: Rest<'py>, kwargs: Option<Keywords<'py>>) -> Result<()> {
        let Some(function) = &self.function else {
            raise!(PyRuntimeError, "[exporter] the exporter is closed");
        };
        let (py, inputs) = (args.py(), Inputs::new(&args, kwargs.as_ref())?);
        guard(|| inputs.trace(function.bind(py), &mut self.exported, self.shapeless).map(drop))?;
        if self.deferred { Ok(()) } else { write(py, &self.exported, &self.path) }
    }

    /// Finishes the file. Later calls raise.
    fn close(&mut self, py: Python<'_>) -> Result<()> {
        let (is_open, exported) =
            (self.function.take().is_some(), std::mem::take(&mut self.exported));
        if is_open && self.deferred { write(py, &exported, &self.path) } else { Ok(()) }
    }

    fn __enter__(mut this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        this.deferred = true;
        this
    }

    #[pyo3(signature = (exc_type=None, exc_value=None, traceback=None))]
    #[allow(unused_variables, reason = "the names are Python's keywords")]
    fn __exit__(
        &mut self,
        py: Python<'_>,
        exc_type: Option<Object<'_>>,
        exc_value: Option<Object<'_>>,
        traceback: Option<Object<'_>>,
    ) -> Result<()> {
        // A block that failed leaves any earlier file as it was.
        self.deferred = exc_type.is_none();
        self.close(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function)
    }
}

/// An object that adds a trace of `fun` to `file` each time that it is called. The traces share the
/// arrays that they close over.
pub fn exporter(
    file: PathBuf,
    fun: Callable<'_>,
    shapeless: bool,
    metadata: Option<String>,
) -> FunctionExporter {
    let mut exported = Exported::default();
    exported.metadata = metadata.unwrap_or_default();
    FunctionExporter {
        function: Some(fun.0.unbind()),
        path: file,
        shapeless,
        exported,
        deferred: false,
    }
}

/// A function that `import_function` read. It returns a tuple of arrays.
#[pyclass(module = "mlx_spark.core", frozen)]
pub struct ImportedFunction(Imported);

#[pymethods]
impl ImportedFunction {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: Rest<'py>,
        kwargs: Option<Keywords<'py>>,
    ) -> Result<Bound<'py, PyTuple>> {
        let Inputs { arrays, names } = Inputs::new(&args, kwargs.as_ref())?;
        let outputs = guard(|| Ok(self.0.call(&arrays, &names)?))?;
        Ok(PyTuple::new(args.py(), outputs.into_iter().map(PyArray::from))?)
    }
}

/// Reads a function that `export_function` or `exporter` saved and, if asked, its metadata.
pub fn import_function(
    py: Python<'_>,
    file: PathBuf,
    return_metadata: bool,
) -> Result<Bound<'_, PyAny>> {
    let mut exported = detached(py, || {
        let opened = File::open(&file).map_err(|cause| error!(Io, "import_function", "{cause}"));
        let exported = opened.and_then(|opened| Exported::read(BufReader::new(opened)));
        exported.map_err(|error| error.context(file.display()))
    })?;
    let metadata = std::mem::take(&mut exported.metadata);
    let function = ImportedFunction(exported.into_function());
    if return_metadata { (function, metadata).to_python(py) } else { function.to_python(py) }
}
