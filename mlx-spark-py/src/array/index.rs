//! Subscripts, `at` and iteration.

use mlx_spark_array::{Array, ArrayLike, Dtype};
use mlx_spark_ops::index::{self, Index, Update};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PyList, PySlice, PyTuple};

use super::{PyArray, construct, methods};
use crate::call::{FromPython, mismatch, returned_by_pyo3};
use crate::error::{Result, guard, raise};

/// What stands between the brackets.
#[derive(Clone)]
pub struct Subscript(Vec<Index>);

impl<'py> FromPython<'py> for Subscript {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(Self(match object.cast::<PyTuple>() {
            Ok(items) => {
                items.iter_borrowed().map(|item| one_index(&item)).collect::<Result<_>>()?
            }
            Err(_) => vec![one_index(object)?],
        }))
    }
}

fn one_index(object: &Bound<'_, PyAny>) -> Result<Index> {
    let py = object.py();
    if object.is_instance_of::<PyInt>() && !object.is_exact_instance_of::<PyBool>() {
        return Ok(Index::At(clamped(object)?));
    }
    if object.is_exact_instance_of::<PySlice>() {
        let part = |name| {
            let value = object.getattr(name)?;
            (!value.is_none()).then(|| clamped(&value)).transpose()
        };
        let (start, stop) = (part(intern!(py, "start"))?, part(intern!(py, "stop"))?);
        return Ok(Index::Slice { start, stop, step: part(intern!(py, "step"))?.unwrap_or(1) });
    }
    if object.is_none() {
        return Ok(Index::NewAxis);
    }
    if object.is(PyEllipsis::get(py)) {
        return Ok(Index::Ellipsis);
    }
    if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        let positions = construct::array(object, None)?;
        let dtype = if positions.size() == 0 { Dtype::I32 } else { positions.dtype() };
        return Ok(Index::Array(positions.astype(dtype)?));
    }
    match ArrayLike::from_python(object) {
        Ok(ArrayLike::Scalar(mlx_spark_array::Scalar::Int(_))) => Ok(Index::At(clamped(object)?)),
        Ok(operand) => Ok(Index::Array(operand.into_array()?)),
        Err(_) => clamped(object).map(Index::At),
    }
}

/// An integer of any size. One beyond the range of `isize` is out of range of every axis too.
fn clamped(object: &Bound<'_, PyAny>) -> Result<isize> {
    match object.extract::<isize>() {
        Ok(value) => Ok(value.max(-isize::MAX)),
        Err(_) if object.is_instance_of::<PyInt>() => {
            Ok(if object.lt(0)? { -isize::MAX } else { isize::MAX })
        }
        Err(error) if error.is_instance_of::<pyo3::exceptions::PyTypeError>(object.py()) => {
            Err(mismatch("an integer, a slice, None, ... or an array", object))
        }
        Err(error) => Err(error.into()),
    }
}

/// Selects elements as NumPy does. A boolean mask is computed at once, as it decides the shape.
pub fn get(py: Python<'_>, a: &Array, indices: Subscript) -> Result<Array> {
    let has_mask =
        indices.0.iter().any(|i| matches!(i, Index::Array(mask) if mask.dtype() == Dtype::Bool));
    if has_mask {
        return crate::eval::detached(py, || index::get(a, &indices.0));
    }
    Ok(index::get(a, &indices.0)?)
}

/// Assigns to the selected elements. Other arrays that were computed from this one do not change.
pub fn set(a: &Bound<'_, PyArray>, indices: Subscript, value: &Bound<'_, PyAny>) -> Result<()> {
    a.get().assign(index::set(&a.get().array(), &indices.0, new_value(value)?)?);
    Ok(())
}

fn new_value(value: &Bound<'_, PyAny>) -> Result<ArrayLike> {
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        return Ok(construct::array(value, None)?.into());
    }
    ArrayLike::from_python(value)
}

/// The elements of an array that `a.at[indices]` selects for an update.
#[pyclass(module = "mlx_spark.core", frozen)]
pub struct ArrayAt {
    array: Array,
    indices: Option<Subscript>,
}
returned_by_pyo3!(ArrayAt, ArrayIterator);

impl ArrayAt {
    pub fn new(array: Array) -> Self {
        Self { array, indices: None }
    }

    fn update(&self, value: &Bound<'_, PyAny>, how: Update) -> Result<Array> {
        let Some(indices) = &self.indices else {
            raise!(PyValueError, "[at] needs indices, as in a.at[0].add(1)");
        };
        Ok(index::update(&self.array, &indices.0, new_value(value)?, how)?)
    }
}

/// Selects the elements to update.
pub fn select(at: &Bound<'_, ArrayAt>, indices: Subscript) -> ArrayAt {
    ArrayAt { array: at.get().array.clone(), indices: Some(indices) }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident = $how:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(at: &Bound<'_, ArrayAt>, value: &Bound<'_, PyAny>) -> Result<Array> {
            at.get().update(value, Update::$how)
        }
    )+};
}

updates! {
    /// A new array, with `value` added to the selected elements.
    add = Add,
    /// A new array, with `value` subtracted from the selected elements.
    subtract = Subtract,
    /// A new array, with the selected elements multiplied by `value`.
    multiply = Multiply,
    /// A new array, with the selected elements divided by `value`.
    divide = Divide,
    /// A new array, with the selected elements raised to at least `value`.
    maximum = Maximum,
    /// A new array, with the selected elements lowered to at most `value`.
    minimum = Minimum,
}

/// Gives the items of an array's first axis.
#[pyclass(module = "mlx_spark.core")]
pub struct ArrayIterator {
    array: Array,
    positions: std::ops::Range<isize>,
}

#[pymethods]
impl ArrayIterator {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self) -> Result<Option<PyArray>> {
        let item = |i| guard(|| Ok(index::get(&self.array, &[Index::At(i)])?.into()));
        self.positions.next().map(item).transpose()
    }
}

/// Iterates over the first axis.
pub fn iterate(a: &Array) -> Result<ArrayIterator> {
    Ok(ArrayIterator { array: a.clone(), positions: 0..methods::len(a)? as isize })
}
