//! The `array` class. Its methods and operators are rows of `api/array.api`.

mod buffer;
pub mod construct;
pub mod dlpack;
mod foreign;
pub mod index;
pub mod methods;
pub mod read;

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use mlx_spark_array::{Array, Dtype};
use mlx_spark_ops as ops;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use self::index::ArrayAt;
use crate::call::{FromPython, ToPython};
use crate::error::{Result, guard};

/// An n-dimensional array, computed when its value is needed.
///
/// `val` may be a number, nested lists of numbers and arrays, or any object with the buffer or
/// DLPack protocol, which is copied. Without a `dtype`, Python's ints become `int32` and all
/// floats become `float32`.
#[pyclass(name = "array", module = "mlx_spark.core", frozen, subclass, weakref)]
pub struct PyArray(Mutex<Array>);

impl From<Array> for PyArray {
    fn from(array: Array) -> Self {
        Self(Mutex::new(array))
    }
}

impl PyArray {
    /// The current value.
    #[inline]
    pub fn array(&self) -> Array {
        self.lock().clone()
    }

    /// Assigns a new value, which every Python reference to this object then sees.
    pub fn assign(&self, array: Array) {
        // Dropping a graph can run Python code, so the old value outlives the lock.
        let _old = std::mem::replace(&mut *self.lock(), array);
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Array> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn derive(&self, op: fn(&Array) -> mlx_spark_array::Result<Array>) -> Result<Self> {
        guard(|| Ok(op(&self.array())?.into()))
    }
}

#[pymethods]
impl PyArray {
    // `__init__` gives the value, so that a subclass may take other arguments.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(val, dtype=None)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Result<Self> {
        static EMPTY: LazyLock<mlx_spark_array::Result<Array>> =
            LazyLock::new(|| Array::constant(0, &[0], Dtype::F32));
        Ok(EMPTY.clone()?.into())
    }

    #[pyo3(signature = (val, dtype=None))]
    fn __init__(&self, val: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> Result<()> {
        self.assign(guard(|| construct::array(val, dtype.map(Dtype::from_python).transpose()?))?);
        Ok(())
    }

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array().shape())
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.array().dtype().to_python(py)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.lock().ndim()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.lock().size()
    }

    /// The bytes in one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.lock().dtype().size()
    }

    /// The bytes that the elements take when stored densely.
    #[getter]
    fn nbytes(&self) -> usize {
        self.lock().nbytes()
    }

    /// The real part.
    #[getter]
    fn real(&self) -> Result<Self> {
        self.derive(ops::real)
    }

    /// The imaginary part.
    #[getter]
    fn imag(&self) -> Result<Self> {
        self.derive(ops::imag)
    }

    /// The array with its axes reversed.
    #[getter(T)]
    fn reversed_axes(&self) -> Result<Self> {
        self.derive(|a| a.transpose(&(0..a.ndim()).rev().collect::<Vec<_>>()))
    }

    /// The array with its last two axes swapped.
    #[getter(mT)]
    fn transposed_matrices(&self) -> Result<Self> {
        self.derive(ops::matrix_transpose)
    }

    /// Updates that apply once for each occurrence of an index, as in `a.at[i].add(1)`.
    #[getter]
    fn at(&self) -> ArrayAt {
        ArrayAt::new(self.array())
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> Result<()> {
        // SAFETY: CPython passes a view for us to fill.
        guard(|| unsafe { buffer::export(this, view, flags) })
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: CPython releases each view that `__getbuffer__` filled exactly once.
        unsafe { buffer::release(view) }
    }
}

/// Adds the classes to `core`.
pub fn install(core: &Bound<'_, PyModule>) -> PyResult<()> {
    core.add_class::<PyArray>()?;
    core.add_class::<ArrayAt>()?;
    core.add_class::<index::ArrayIterator>()?;
    core.add_class::<construct::PyArrayLike>()
}
