//! Conversions from the results of the Rust API to Python objects.

use mlx_spark_array::{Array, Scalar, Shape};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyList, PyTuple};

use crate::array::PyArray;
use crate::error::{Exception, Result};

/// A type that a generated wrapper can return.
pub trait ToPython<'py> {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>>;
}

impl<'py, T: ToPython<'py>, E: Into<Exception>> ToPython<'py> for Result<T, E> {
    #[inline]
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.map_err(Into::into)?.to_python(py)
    }
}

impl<'py> ToPython<'py> for Array {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(Bound::new(py, PyArray::from(self))?.into_any())
    }
}

impl<'py> ToPython<'py> for Scalar {
    #[inline]
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        match self {
            Self::Bool(value) => value.to_python(py),
            Self::Int(value) => {
                i64::try_from(value).map_or_else(|_| value.to_python(py), |v| v.to_python(py))
            }
            Self::Float(value) => value.to_python(py),
            Self::Complex(z) => {
                Ok(PyComplex::from_doubles(py, z.re.into(), z.im.into()).into_any())
            }
        }
    }
}

impl<'py> ToPython<'py> for Shape {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(PyTuple::new(py, self)?.into_any())
    }
}

impl<'py> ToPython<'py> for () {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(py.None().into_bound(py))
    }
}

impl<'py, T> ToPython<'py> for Bound<'py, T> {
    fn to_python(self, _: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(self.into_any())
    }
}

impl<'py, T> ToPython<'py> for Py<T> {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(self.into_any().into_bound(py))
    }
}

impl<'py, T: ToPython<'py>> ToPython<'py> for Option<T> {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.map_or_else(|| ().to_python(py), |value| value.to_python(py))
    }
}

impl<'py, T: ToPython<'py>> ToPython<'py> for Vec<T> {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let items = self.into_iter().map(|item| item.to_python(py)).collect::<Result<Vec<_>>>()?;
        Ok(PyList::new(py, items)?.into_any())
    }
}

macro_rules! tuples {
    ($(($($item:ident $value:ident),+))+) => {$(
        impl<'py, $($item: ToPython<'py>),+> ToPython<'py> for ($($item,)+) {
            fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
                let ($($value,)+) = self;
                Ok(PyTuple::new(py, [$($value.to_python(py)?),+])?.into_any())
            }
        }
    )+};
}
tuples!((A a, B b) (A a, B b, C c) (A a, B b, C c, D d));

/// Lets wrappers return types that PyO3 converts, such as `#[pyclass]` structs.
macro_rules! returned_by_pyo3 {
    ($($type:ty),+) => {$(
        impl<'py> $crate::call::ToPython<'py> for $type {
            #[inline]
            fn to_python(self, py: Python<'py>) -> $crate::error::Result<Bound<'py, PyAny>> {
                Ok(pyo3::IntoPyObjectExt::into_bound_py_any(self, py)?)
            }
        }
    )+};
}
pub(crate) use returned_by_pyo3;

returned_by_pyo3!(bool, i32, i64, i128, isize, u32, u64, usize, f32, f64, String, &str);
