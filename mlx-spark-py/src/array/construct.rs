//! Making arrays from Python's numbers, lists and foreign arrays.

use mlx_spark_array::shape::MAX_RANK;
use mlx_spark_array::{Array, Complex32, Dtype, Scalar};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyTuple};

use super::{PyArray, buffer, dlpack};
use crate::call::{mismatch, sequence};
use crate::error::{Result, raise};

/// Wraps an object that makes an array through its `__mlx_array__` method.
#[pyclass(name = "ArrayLike", module = "mlx_spark.core", frozen)]
pub struct PyArrayLike(Py<PyAny>);

#[pymethods]
impl PyArrayLike {
    #[new]
    #[pyo3(signature = (arg, /))]
    fn new(arg: Bound<'_, PyAny>) -> Result<Self> {
        if !arg.hasattr("__mlx_array__")? {
            return Err(mismatch("an object with an __mlx_array__ method", &arg));
        }
        Ok(Self(arg.unbind()))
    }

    fn __mlx_array__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.0.call_method0(py, "__mlx_array__")
    }
}

/// Makes an array from `a`, which may be anything that `array` takes.
///
/// Memory is never shared with another library, so `copy=False` is an error; `from_dlpack` can
/// share it.
pub fn asarray(a: &Bound<'_, PyAny>, dtype: Option<Dtype>, copy: Option<bool>) -> Result<Array> {
    if copy == Some(false) {
        raise!(
            PyValueError,
            "[asarray] cannot promise to avoid a copy; use from_dlpack(x, copy=False)"
        );
    }
    array(a, dtype)
}

/// The array that `array(value, dtype)` makes.
pub fn array(value: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Array> {
    if is_nested(value) {
        return nested(value, dtype);
    }
    flat(value, dtype)?.ok_or_else(|| mismatch("a number, a list or an array", value))
}

/// An array from a number or from another array; `None` for any other object.
pub fn flat(value: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Option<Array>> {
    let Some(number) = builtin_number(value)? else { return array_like(value, dtype) };
    let dtype = dtype.unwrap_or(number.default_dtype());
    Ok(Some(Array::from_bytes(&number.to_bits(dtype).to_le_bytes()[..dtype.size()], &[], dtype)?))
}

/// An array from one of ours or of another library; `None` for any other object.
pub fn array_like(value: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Option<Array>> {
    let py = value.py();
    let ours = if let Ok(array) = value.cast::<PyArray>() {
        array.get().array()
    } else if buffer::is_exporter(value) {
        return buffer::import(value, dtype).map(Some);
    } else if let Some(convert) = value.getattr_opt(intern!(py, "__mlx_array__"))? {
        convert.call0()?.cast::<PyArray>()?.get().array()
    } else if value.hasattr(intern!(py, "__dlpack__"))? {
        return dlpack::import(value, dtype).map(Some);
    } else {
        return Ok(None);
    };
    Ok(Some(ours.astype(dtype.unwrap_or(ours.dtype()))?))
}

/// A Python or NumPy number; `None` for any other object.
#[inline]
pub fn number(value: &Bound<'_, PyAny>) -> Result<Option<Scalar>> {
    match builtin_number(value)? {
        None if is_numpy_scalar(value)? => {
            builtin_number(&value.call_method0(intern!(value.py(), "item"))?)
        }
        number => Ok(number),
    }
}

/// Unlike a NumPy array of no axes, a NumPy scalar has no `__len__`.
fn is_numpy_scalar(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = value.py();
    Ok(buffer::is_exporter(value)
        && !value.hasattr(intern!(py, "__len__"))?
        && value.hasattr(intern!(py, "item"))?)
}

#[inline(always)]
fn builtin_number(value: &Bound<'_, PyAny>) -> Result<Option<Scalar>> {
    Ok(if let Ok(flag) = value.cast_exact::<PyBool>() {
        Some(Scalar::Bool(flag.is_true()))
    } else if value.is_exact_instance_of::<PyFloat>() {
        Some(Scalar::Float(value.extract()?))
    } else if value.is_instance_of::<PyInt>() {
        Some(Scalar::Int(integer(value)?))
    } else if let Ok(real) = value.cast::<PyFloat>() {
        Some(Scalar::Float(real.value()))
    } else if let Ok(z) = value.cast::<PyComplex>() {
        Some(Scalar::Complex(Complex32::new(z.real() as f32, z.imag() as f32)))
    } else {
        None
    })
}

/// An integer that some dtype can hold.
#[inline]
pub fn integer(value: &Bound<'_, PyAny>) -> Result<i128> {
    match value.extract::<i64>() {
        Ok(value) => Ok(value.into()),
        Err(error) if !value.is_instance_of::<PyInt>() => Err(error.into()),
        Err(_) => match value.extract::<u64>() {
            Ok(value) => Ok(value.into()),
            Err(_) => raise!(PyOverflowError, "the integer does not fit in 64 bits"),
        },
    }
}

fn is_nested(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

/// An array from nested lists and tuples.
fn nested(value: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Array> {
    let shape = leading_shape(value)?;
    // Lists that repeat one inner list can describe far more numbers than memory holds.
    crate::memory::check_host_room("array", &shape, size_of::<Scalar>())?;
    let mut numbers = Vec::with_capacity(shape.iter().product());
    if !gather_numbers(value, &shape, &mut numbers)? {
        return stacked(value, dtype, 0);
    }
    let dtype = dtype.unwrap_or_else(|| common_dtype(&numbers));
    // Each number is written as a whole word, whose spare bytes the next one overwrites.
    let mut bytes = vec![0; numbers.len() * dtype.size() + 8];
    for (i, &number) in numbers.iter().enumerate() {
        let bits = match (number, dtype) {
            (Scalar::Float(real), Dtype::F32) => (real as f32).to_bits().into(),
            (Scalar::Int(integer), _) if dtype.is_integer() => integer as u64,
            _ => number.to_bits(dtype),
        };
        bytes[i * dtype.size()..][..8].copy_from_slice(&bits.to_le_bytes());
    }
    Ok(Array::from_bytes(&bytes[..bytes.len() - 8], &shape, dtype)?)
}

/// The narrowest of the default dtypes that holds all of `numbers`.
fn common_dtype(numbers: &[Scalar]) -> Dtype {
    let (mut inexact, mut range) = (numbers.is_empty().then_some(Dtype::F32), None);
    for number in numbers {
        match *number {
            Scalar::Bool(_) => {}
            Scalar::Int(n) => {
                range = Some(range.map_or((n, n), |(low, high)| (n.min(low), n.max(high))))
            }
            Scalar::Float(_) => inexact = inexact.or(Some(Dtype::F32)),
            Scalar::Complex(_) => return Dtype::C64,
        }
    }
    let Some((low, high)) = range.filter(|_| inexact.is_none()) else {
        return inexact.unwrap_or(Dtype::Bool);
    };
    let holds =
        |dtype: &Dtype| dtype.integer_range().is_some_and(|(min, max)| min <= low && high <= max);
    [Dtype::I32, Dtype::I64, Dtype::U64].into_iter().find(holds).unwrap_or(Dtype::F32)
}

/// The lengths met on the way down through each list's first item.
fn leading_shape(value: &Bound<'_, PyAny>) -> Result<Vec<usize>> {
    let mut shape = Vec::new();
    let mut first = Some(value.clone());
    while let Some(list) = first.filter(is_nested) {
        check_depth(shape.len())?;
        shape.push(list.len()?);
        first = list.get_item(0).ok();
    }
    Ok(shape)
}

/// Appends the numbers in row-major order. False if the lists hold anything else.
fn gather_numbers(
    value: &Bound<'_, PyAny>,
    shape: &[usize],
    numbers: &mut Vec<Scalar>,
) -> Result<bool> {
    if let Ok(list) = value.cast::<PyList>() {
        gather_items(list.iter(), shape, numbers)
    } else if let Ok(tuple) = value.cast::<PyTuple>() {
        gather_items(tuple.iter(), shape, numbers)
    } else {
        Ok(false)
    }
}

fn gather_items<'py>(
    items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    shape: &[usize],
    numbers: &mut Vec<Scalar>,
) -> Result<bool> {
    if items.len() != shape[0] {
        return non_uniform();
    }
    for item in items {
        let is_plain = match &shape[1..] {
            [] => builtin_number(&item)?.map(|number| numbers.push(number)).is_some(),
            inner => gather_numbers(&item, inner, numbers)?,
        };
        if !is_plain {
            return Ok(false);
        }
    }
    Ok(true)
}

/// An array from lists that hold arrays, which stay in the graph.
fn stacked(value: &Bound<'_, PyAny>, dtype: Option<Dtype>, depth: usize) -> Result<Array> {
    let Some(items) = sequence(value).filter(|items| !items.is_empty()) else {
        return array(value, dtype);
    };
    check_depth(depth)?;
    let parts =
        items.iter().map(|item| stacked(item, dtype, depth + 1)).collect::<Result<Vec<_>>>()?;
    if parts.iter().any(|part| part.shape() != parts[0].shape()) {
        return non_uniform();
    }
    Ok(mlx_spark_ops::stack(&parts, 0)?)
}

fn check_depth(depth: usize) -> Result<()> {
    if depth == MAX_RANK {
        raise!(PyValueError, "[array] the lists nest more than {MAX_RANK} deep");
    }
    Ok(())
}

fn non_uniform<T>() -> Result<T> {
    raise!(PyValueError, "Initialization encountered non-uniform length.")
}
