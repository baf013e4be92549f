//! Computing an array and reading it as Python's own values.

use mlx_spark_array::{Array, Dtype, Scalar};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyComplex, PyFloat, PyInt, PyList, PyMemoryView};

use super::PyArray;
use crate::call::ToPython;
use crate::error::{Result, raise};
use crate::eval::detached;
use crate::memory::check_host_room;

/// About what one Python number in a list takes.
const BYTES_PER_OBJECT: usize = 32;

/// Computes an array of one element and returns that element as a Python number.
pub fn item(py: Python<'_>, a: &Array) -> Result<Scalar> {
    detached(py, || a.to_scalar())
}

/// Computes the array and returns it as nested lists, or as a number if it has no axes.
pub fn tolist<'py>(py: Python<'py>, a: &Array) -> Result<Bound<'py, PyAny>> {
    fn nest<'py>(
        py: Python<'py>,
        bytes: &[u8],
        shape: &[usize],
        dtype: Dtype,
    ) -> Result<Bound<'py, PyAny>> {
        let Some((&len, inner)) = shape.split_first() else {
            return Scalar::from_bytes(bytes, dtype).to_python(py);
        };
        let words = || bytes.as_chunks::<4>().0.iter().copied();
        match (inner, dtype) {
            ([], Dtype::F32) => {
                return PyList::new(py, words().map(f32::from_le_bytes)).to_python(py);
            }
            ([], Dtype::I32) => {
                return PyList::new(py, words().map(i32::from_le_bytes)).to_python(py);
            }
            ([], Dtype::U32) => {
                return PyList::new(py, words().map(u32::from_le_bytes)).to_python(py);
            }
            _ => {}
        }
        let step = bytes.len() / len.max(1);
        let items = (0..len).map(|i| nest(py, &bytes[i * step..][..step], inner, dtype));
        Ok(PyList::new(py, items.collect::<Result<Vec<_>>>()?)?.into_any())
    }
    let filled = a.shape().split(|&size| size == 0).next().unwrap_or_default();
    check_host_room("tolist", filled, BYTES_PER_OBJECT)?;
    nest(py, &detached(py, || a.to_bytes())?, a.shape(), a.dtype())
}

/// The elements in row-major order.
pub fn bytes<'py>(py: Python<'py>, a: &Array) -> Result<Bound<'py, PyBytes>> {
    check_host_room("bytes", &[a.nbytes()], 1)?;
    Ok(PyBytes::new_with(py, a.nbytes(), |bytes| Ok(detached(py, || a.read_into(bytes))?))?)
}

/// Whether the one element is not zero.
pub fn truth(py: Python<'_>, a: &Array) -> Result<bool> {
    Ok(item(py, a)?.to_bits(Dtype::Bool) != 0)
}

/// The one element as an `int`.
pub fn int<'py>(py: Python<'py>, a: &Array) -> Result<Bound<'py, PyAny>> {
    Ok(py.get_type::<PyInt>().call1((item(py, a).to_python(py)?,))?)
}

/// The one element as a `float`.
pub fn float<'py>(py: Python<'py>, a: &Array) -> Result<Bound<'py, PyAny>> {
    Ok(py.get_type::<PyFloat>().call1((item(py, a).to_python(py)?,))?)
}

/// The one element as a `complex`.
pub fn complex<'py>(py: Python<'py>, a: &Array) -> Result<Bound<'py, PyAny>> {
    Ok(py.get_type::<PyComplex>().call1((item(py, a).to_python(py)?,))?)
}

/// An integer array of no axes as an index.
pub fn index(py: Python<'_>, a: &Array) -> Result<Scalar> {
    if a.ndim() > 0 || !a.dtype().is_integer() {
        raise!(PyTypeError, "only an integer array of no axes is an index, not {a:?}");
    }
    item(py, a)
}

/// Computes the array and prints it.
pub fn repr(py: Python<'_>, a: &Array) -> Result<String> {
    let decimals = crate::printing::decimals();
    detached(py, || a.to_text(decimals))
}

/// Formats an array of no axes as its number. Other arrays take no format.
pub fn format<'py>(py: Python<'py>, a: &Array, format_spec: &str) -> Result<Bound<'py, PyAny>> {
    if format_spec.is_empty() {
        return repr(py, a).to_python(py);
    }
    if a.ndim() > 0 {
        raise!(PyTypeError, "the format {format_spec:?} needs an array of no axes, not {a:?}");
    }
    Ok(item(py, a).to_python(py)?.call_method1(intern!(py, "__format__"), (format_spec,))?)
}

/// Computes the array and gives it to NumPy.
///
/// NumPy ignores a failure of the buffer protocol and then calls this, which reports it.
pub fn numpy<'py>(
    a: &Bound<'py, PyArray>,
    dtype: &Bound<'py, PyAny>,
    copy: &Bound<'py, PyAny>,
) -> Result<Bound<'py, PyAny>> {
    let (py, view) = (a.py(), PyMemoryView::from(a)?);
    let options = [("dtype", dtype), ("copy", copy)].into_py_dict(py)?;
    Ok(py.import("numpy")?.call_method("array", (view,), Some(&options))?)
}

/// The bytes, shape and dtype, for `pickle`.
pub fn state<'py>(py: Python<'py>, a: &Array) -> Result<(Bound<'py, PyBytes>, Vec<usize>, Dtype)> {
    Ok((bytes(py, a)?, a.shape().to_vec(), a.dtype()))
}

/// Restores what `__getstate__` returned.
pub fn set_state(a: &Bound<'_, PyArray>, state: &Bound<'_, PyAny>) -> Result<()> {
    let (bytes, shape, dtype): (Bound<'_, PyBytes>, Vec<usize>, Bound<'_, PyAny>) =
        state.extract()?;
    let dtype = crate::call::FromPython::from_python(&dtype)?;
    a.get().assign(Array::from_bytes(bytes.as_bytes(), &shape, dtype)?);
    Ok(())
}

/// Tells `pickle` to make a placeholder and give it the state.
pub fn reduce<'py>(a: &Bound<'py, PyArray>) -> Result<Bound<'py, PyAny>> {
    let py = a.py();
    (py.get_type::<PyArray>(), (0,).into_pyobject(py)?, state(py, &a.get().array())).to_python(py)
}
