//! Conversions from Python objects to the parameter types of the Rust API.

use std::path::PathBuf;

use mlx_spark_array::{Array, ArrayLike, Scalar};
use mlx_spark_ops::Axes;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyList, PyString, PyTuple};
use pyo3::{PyTypeCheck, intern};

use crate::array::{PyArray, construct};
use crate::error::{Class, Exception, Result, raise, type_name};

/// The longest sequence that an argument may be, unless it already is a list or tuple.
const MAX_LAZY_SEQUENCE: usize = 1 << 20;

/// A type that a generated wrapper can take as an argument.
pub trait FromPython<'py>: Sized {
    /// Whether one value may stand where a sequence of them is expected, as in `zeros(3)`.
    const STANDS_FOR_SEQUENCE: bool = false;

    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self>;
}

/// The error for an argument of the wrong type.
#[cold]
pub fn mismatch(expected: &str, object: &Bound<'_, PyAny>) -> Exception {
    Class::Argument
        .error(object.py(), format!("expected {expected}, but got {}", type_name(object)))
}

/// The items of a list or tuple; `None` for any other object.
pub fn sequence<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    match object.cast::<PyTuple>() {
        Ok(tuple) => Some(tuple.iter().collect()),
        Err(_) => Some(object.cast::<PyList>().ok()?.iter().collect()),
    }
}

impl<'py> FromPython<'py> for ArrayLike {
    #[inline]
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(array) = object.cast_exact::<PyArray>() {
            return Ok(array.get().array().into());
        }
        if let Some(number) = construct::number(object)? {
            return Ok(number.into());
        }
        let array = construct::array_like(object, None)?;
        Ok(array.ok_or_else(|| mismatch("an array or a number", object))?.into())
    }
}

impl<'py> FromPython<'py> for Array {
    #[inline]
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(array) = object.cast_exact::<PyArray>() {
            return Ok(array.get().array());
        }
        construct::flat(object, None)?.ok_or_else(|| mismatch("an array", object))
    }
}

impl<'py> FromPython<'py> for Scalar {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        match object.cast::<PyArray>() {
            Ok(array) => crate::array::read::item(object.py(), &array.get().array()),
            Err(_) => construct::number(object)?.ok_or_else(|| mismatch("a number", object)),
        }
    }
}

fn integer<T: TryFrom<i128>>(object: &Bound<'_, PyAny>) -> Result<T> {
    let is_integer =
        object.is_instance_of::<PyInt>() || object.hasattr(intern!(object.py(), "__index__"))?;
    if !is_integer {
        return Err(mismatch("an integer", object));
    }
    let value = construct::integer(object)?;
    match T::try_from(value) {
        Ok(value) => Ok(value),
        Err(_) if value < 0 && T::try_from(-1).is_err() => {
            raise!(PyValueError, "{value} is negative")
        }
        Err(_) => raise!(PyOverflowError, "{value} is outside the supported range"),
    }
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl<'py> FromPython<'py> for $integer {
            const STANDS_FOR_SEQUENCE: bool = true;

            fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
                integer(object)
            }
        }
    )+};
}
integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<'py> FromPython<'py> for f64 {
    const STANDS_FOR_SEQUENCE: bool = true;

    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.extract()?)
    }
}

impl<'py> FromPython<'py> for f32 {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.extract()?)
    }
}

impl<'py> FromPython<'py> for bool {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(flag) = object.cast_exact::<PyBool>() {
            return Ok(flag.is_true());
        }
        match construct::number(object)? {
            Some(Scalar::Bool(_) | Scalar::Int(0 | 1)) => Ok(object.is_truthy()?),
            _ => Err(mismatch("True or False", object)),
        }
    }
}

impl<'py> FromPython<'py> for String {
    const STANDS_FOR_SEQUENCE: bool = true;

    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.cast::<PyString>().map_err(|_| mismatch("a string", object))?.to_str()?.into())
    }
}

impl<'py> FromPython<'py> for PathBuf {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.extract()?)
    }
}

impl<'py, T: PyTypeCheck> FromPython<'py> for Bound<'py, T> {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.cast::<T>()?.clone())
    }
}

impl<'py, T: FromPython<'py>> FromPython<'py> for Option<T> {
    #[inline]
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if object.is_none() { Ok(None) } else { T::from_python(object).map(Some) }
    }
}

impl<'py, T: FromPython<'py>> FromPython<'py> for Vec<T> {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(tuple) = object.cast::<PyTuple>() {
            return tuple.iter_borrowed().map(|item| T::from_python(&item)).collect();
        }
        match items(object)? {
            Some(items) => items.iter().map(T::from_python).collect(),
            None if T::STANDS_FOR_SEQUENCE => Ok(vec![T::from_python(object)?]),
            None => Err(mismatch("a sequence", object)),
        }
    }
}

/// The items of anything with a length, such as a range or an array, except a string.
fn items<'py>(object: &Bound<'py, PyAny>) -> Result<Option<Vec<Bound<'py, PyAny>>>> {
    if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyString>() {
        return Ok(None);
    }
    if let Some(items) = sequence(object) {
        return Ok(Some(items));
    }
    match object.len() {
        Ok(len @ ..=MAX_LAZY_SEQUENCE) => {
            Ok(Some(object.try_iter()?.take(len).collect::<PyResult<_>>()?))
        }
        Ok(len) => raise!(PyValueError, "a sequence may have {MAX_LAZY_SEQUENCE} items, not {len}"),
        Err(_) => Ok(None),
    }
}

/// One value stands for all `N`.
impl<'py, T: FromPython<'py> + Clone, const N: usize> FromPython<'py> for [T; N] {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        match &Vec::<T>::from_python(object)?[..] {
            [one] => Ok(std::array::from_fn(|_| one.clone())),
            all if all.len() == N => Ok(std::array::from_fn(|i| all[i].clone())),
            all => raise!(PyValueError, "expected 1 or {N} values, but got {}", all.len()),
        }
    }
}

impl<'py, A: FromPython<'py>, B: FromPython<'py>> FromPython<'py> for (A, B) {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        match items(object)?.as_deref() {
            Some([a, b]) => Ok((A::from_python(a)?, B::from_python(b)?)),
            _ => Err(mismatch("a pair", object)),
        }
    }
}

/// `None` stands for every axis.
impl<'py> FromPython<'py> for Axes {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if object.is_instance_of::<PyInt>() {
            return Ok(isize::from_python(object)?.into());
        }
        Ok(Option::<Vec<isize>>::from_python(object)?.as_deref().into())
    }
}
