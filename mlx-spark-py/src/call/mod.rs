//! The machinery behind the generated wrappers.
//!
//! A wrapper is a static description and a one-line closure. One dispatcher matches arguments to
//! parameters for all of them, so hundreds compile quickly and a call allocates nothing.

mod arguments;
mod function;
mod results;

use std::str::FromStr;

use mlx_spark_array::Error;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

pub use self::arguments::{FromPython, mismatch, sequence};
pub use self::function::{Function, Kind, Literal, Namespace};
pub use self::results::ToPython;
pub(crate) use self::results::returned_by_pyo3;
use crate::error::{Exception, Result};

/// The `*args` of a function.
pub type Rest<'py> = Bound<'py, PyTuple>;
/// The `**kwargs` of a function.
pub type Keywords<'py> = Bound<'py, PyDict>;

/// What generated code names.
#[allow(unused_imports, reason = "which of them are used depends on the tables")]
pub mod prelude {
    pub use std::path::PathBuf;

    pub use mlx_spark_array::{Array, ArrayLike, Dtype, Scalar};
    pub use mlx_spark_ops::Axes;
    pub use pyo3::{Bound, PyAny};

    pub use super::Kind::*;
    pub use super::Literal::{Bool, Float, Int, Ints, Name, Null, Required, Text};
    pub(crate) use super::function::function;
    pub use super::{Keywords, Namespace, Rest};
    pub use crate::array::PyArray;
    pub use crate::array::index::ArrayAt;
}

/// The arguments of one call, in the order of the function's parameters, with defaults filled in.
pub struct Call<'a, 'py> {
    py: Python<'py>,
    function: &'a Function,
    arguments: &'a [Option<Borrowed<'a, 'py, PyAny>>],
}

impl<'py> Call<'_, 'py> {
    pub fn py(&self) -> Python<'py> {
        self.py
    }

    /// Converts argument `i`.
    #[inline]
    pub fn get<T: FromPython<'py>>(&self, i: usize) -> Result<T> {
        let argument = self.arguments[i].expect("the dispatcher fills every parameter");
        T::from_python(&argument).map_err(|error| self.blame(i, error))
    }

    /// Parses argument `i`, a string that names one of several choices.
    pub fn choice<T: FromStr<Err = Error>>(&self, i: usize) -> Result<T> {
        Ok(self.get::<String>(i)?.parse()?)
    }

    /// Converts a function's result.
    #[inline]
    pub fn give(&self, result: impl ToPython<'py>) -> Result<Bound<'py, PyAny>> {
        result.to_python(self.py)
    }

    /// Converts a result that is a list in Rust and a tuple in Python.
    pub fn give_tuple(&self, result: impl ToPython<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(self.py.get_type::<PyTuple>().call1((self.give(result)?,))?)
    }

    /// Adds the names of the function and the parameter to a failed conversion.
    #[cold]
    fn blame(&self, i: usize, Exception(error): Exception) -> Exception {
        let py = self.py;
        let is_plain =
            error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyOverflowError>(py);
        if !is_plain && !error.get_type(py).is(py.get_type::<PyValueError>()) {
            return Exception(error);
        }
        let (function, parameter) = (self.function.name(), self.function.parameters[i].0);
        let message = format!("[{function}] argument '{parameter}': {}", error.value(py));
        PyErr::from_type(error.get_type(py), message).into()
    }
}
