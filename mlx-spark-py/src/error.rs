//! Errors in both directions: the core's become exceptions, and a callback's exception passes
//! through the core unchanged.

use std::error::Error as _;
use std::panic::{AssertUnwindSafe, catch_unwind};

use mlx_spark_array::{Error, ErrorKind};
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyType};

/// A result that may hold an error of the core or of Python, so that `?` takes both.
pub type Result<T, E = Exception> = std::result::Result<T, E>;

/// A Python exception. The orphan rule forbids converting the core's errors to [`PyErr`] itself,
/// and the box keeps results small enough to return in registers.
#[derive(Debug)]
pub struct Exception(pub Box<PyErr>);

impl From<Error> for Exception {
    #[cold]
    fn from(error: Error) -> Self {
        if let Some(original) = error.source().and_then(|cause| cause.downcast_ref::<PyErr>()) {
            return Self::from(Python::attach(|py| original.clone_ref(py)));
        }
        let message = error.to_string();
        let class = match error.kind() {
            ErrorKind::Value => return Self::from(PyValueError::new_err(message)),
            ErrorKind::Interrupted => return Self::from(PyKeyboardInterrupt::new_err(message)),
            ErrorKind::Numerical | ErrorKind::Callback => {
                return Self::from(PyRuntimeError::new_err(message));
            }
            ErrorKind::Type => Class::Argument,
            ErrorKind::Index => Class::Range,
            ErrorKind::OutOfMemory => Class::OutOfMemory,
            ErrorKind::Io => Class::File,
            ErrorKind::Format => Class::Format,
            ErrorKind::Unsupported => Class::Unsupported,
            ErrorKind::Device => Class::Device,
        };
        Python::attach(|py| class.error(py, message))
    }
}

/// Our exception classes. Each derives from the built-in that Python programmers expect and from
/// the one that MLX raises in the same place, so that a handler written for either works.
#[derive(Clone, Copy)]
pub enum Class {
    Argument,
    Range,
    OutOfMemory,
    File,
    Format,
    Unsupported,
    Device,
}

const CLASSES: [(&str, [&str; 2]); 7] = [
    ("ArgumentError", ["TypeError", "ValueError"]),
    ("RangeError", ["IndexError", "ValueError"]),
    ("OutOfMemoryError", ["MemoryError", "RuntimeError"]),
    ("FileError", ["OSError", "RuntimeError"]),
    ("FormatError", ["ValueError", "RuntimeError"]),
    ("UnsupportedError", ["NotImplementedError", "ValueError"]),
    ("DeviceError", ["RuntimeError", "ValueError"]),
];

static CREATED: PyOnceLock<Vec<Py<PyType>>> = PyOnceLock::new();

impl Class {
    #[cold]
    pub fn error(self, py: Python<'_>, message: String) -> Exception {
        let class = &CREATED.get(py).expect("the module is initialised")[self as usize];
        Exception::from(PyErr::from_type(class.bind(py).clone(), message))
    }
}

/// Creates the exception classes in `core`.
pub fn install(core: &Bound<'_, PyModule>) -> PyResult<()> {
    let (py, builtins) = (core.py(), core.py().import("builtins")?);
    let create = |(name, [first, second]): &(&str, [&str; 2])| {
        let bases = (builtins.getattr(first)?, builtins.getattr(second)?);
        let members = [("__module__", core.name()?)].into_py_dict(py)?;
        let class = py.get_type::<PyType>().call1((name, bases, members))?;
        core.setattr(name, &class)?;
        Ok(class.cast_into::<PyType>()?.unbind())
    };
    CREATED.get_or_try_init(py, || CLASSES.iter().map(create).collect()).map(drop)
}

impl From<Exception> for Error {
    #[cold]
    fn from(Exception(error): Exception) -> Self {
        Self::new(ErrorKind::Callback, "python", error.to_string()).caused_by(*error)
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(Box::new(error))
    }
}

impl From<pyo3::CastError<'_, '_>> for Exception {
    fn from(error: pyo3::CastError<'_, '_>) -> Self {
        PyErr::from(error).into()
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        *exception.0
    }
}

/// Returns a Python exception: `raise!(PyValueError, "[op] got {value}")`.
macro_rules! raise {
    ($class:ident, $($message:tt)+) => {
        return Err(pyo3::exceptions::$class::new_err(format!($($message)+)).into())
    };
}
pub(crate) use raise;

/// Runs `body`, and reports a panic as a `RuntimeError`, which `except Exception` can catch.
#[inline]
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(internal_error(&*payload)))
}

#[cold]
fn internal_error(payload: &(dyn std::any::Any + Send)) -> Exception {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Exception::from(PyRuntimeError::new_err(format!("internal error in MLX-Spark: {text}")))
}

/// The name of an object's type, for messages.
pub fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}
