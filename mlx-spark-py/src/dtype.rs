//! Dtypes, their categories and their limits.

use mlx_spark_array::{Dtype, bf16, f16};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::array::PyArray;
use crate::call::{FromPython, Rest, ToPython, mismatch, sequence};
use crate::error::{Result, raise};

/// The type of an array's elements.
#[pyclass(name = "Dtype", module = "mlx_spark.core", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct PyDtype(pub Dtype);

static DTYPES: PyOnceLock<Vec<Py<PyDtype>>> = PyOnceLock::new();

#[pymethods]
impl PyDtype {
    /// Bytes in one element.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    // Programs written for MLX parse this text.
    fn __repr__(&self) -> String {
        format!("mlx.core.{}", self.0)
    }

    /// A dtype is pickled and copied by its name in the module.
    fn __reduce__(&self) -> &'static str {
        if self.0 == Dtype::Bool { "bool_" } else { self.0.name() }
    }
}

impl<'py> FromPython<'py> for Dtype {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        Ok(object.cast::<PyDtype>().map_err(|_| mismatch("a dtype", object))?.get().0)
    }
}

impl<'py> ToPython<'py> for Dtype {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let create = || Self::ALL.iter().map(|&dtype| Py::new(py, PyDtype(dtype))).collect();
        Ok(DTYPES.get_or_try_init(py, create)?[self as usize].bind(py).clone().into_any())
    }
}

/// A family of dtypes, for `issubdtype`.
#[pyclass(module = "mlx_spark.core", frozen, eq, hash, rename_all = "lowercase")]
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum DtypeCategory {
    ComplexFloating,
    Floating,
    Inexact,
    SignedInteger,
    UnsignedInteger,
    Integer,
    Number,
    Generic,
}

#[pymethods]
impl DtypeCategory {
    /// The name in the module.
    #[getter]
    fn name(&self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn __reduce__(&self) -> String {
        format!("DtypeCategory.{}", self.name())
    }
}

impl DtypeCategory {
    fn contains(self, dtype: Dtype) -> bool {
        match self {
            Self::ComplexFloating => dtype.is_complex(),
            Self::Floating => dtype.is_float(),
            Self::Inexact => dtype.is_inexact(),
            Self::SignedInteger => dtype.is_signed(),
            Self::UnsignedInteger => dtype.is_unsigned(),
            Self::Integer => dtype.is_integer(),
            Self::Number => dtype != Dtype::Bool,
            Self::Generic => true,
        }
    }
}

/// The dtypes that a dtype or a category stands for.
fn members(object: &Bound<'_, PyAny>) -> Result<Vec<Dtype>> {
    Ok(match object.cast::<DtypeCategory>() {
        Ok(category) => Dtype::ALL.into_iter().filter(|&d| category.get().contains(d)).collect(),
        Err(_) => vec![Dtype::from_python(object)?],
    })
}

/// A dtype, or the dtype of an array.
fn dtype_of(object: &Bound<'_, PyAny>) -> Result<Dtype> {
    match object.cast::<PyArray>() {
        Ok(array) => Ok(array.get().array().dtype()),
        Err(_) => Dtype::from_python(object),
    }
}

/// Whether the dtype or category `arg1` is `arg2` or lies within it.
pub fn issubdtype(arg1: &Bound<'_, PyAny>, arg2: &Bound<'_, PyAny>) -> Result<bool> {
    if arg1.is_instance_of::<DtypeCategory>() && arg2.is_instance_of::<PyDtype>() {
        return Ok(false);
    }
    let outer = members(arg2)?;
    Ok(members(arg1)?.iter().all(|dtype| outer.contains(dtype)))
}

/// The dtype that results from combining the given arrays and dtypes.
pub fn result_type(arrays_and_dtypes: Rest<'_>) -> Result<Dtype> {
    if arrays_and_dtypes.is_empty() {
        raise!(PyValueError, "[result_type] needs at least one array or dtype");
    }
    arrays_and_dtypes.iter().try_fold(Dtype::Bool, |all, next| Ok(all.promote(dtype_of(&next)?)))
}

/// Whether promotion would turn `from_` into `to`.
pub fn can_cast(from_: &Bound<'_, PyAny>, to: Dtype) -> Result<bool> {
    Ok(dtype_of(from_)?.promote(to) == to)
}

/// Whether `dtype` is of a kind that the array API standard names, or of one in a tuple of kinds.
pub fn isdtype(dtype: Dtype, kind: &Bound<'_, PyAny>) -> Result<bool> {
    let is_of = |kind: &Bound<'_, PyAny>| {
        let Ok(name) = kind.cast::<PyString>() else {
            return Ok(Dtype::from_python(kind)? == dtype);
        };
        Ok(match name.to_str()? {
            "bool" => dtype == Dtype::Bool,
            "signed integer" => dtype.is_signed(),
            "unsigned integer" => dtype.is_unsigned(),
            "integral" => dtype.is_integer(),
            "real floating" => dtype.is_float(),
            "complex floating" => dtype.is_complex(),
            "numeric" => dtype != Dtype::Bool,
            other => raise!(PyValueError, "[isdtype] {other:?} is not a kind of dtype"),
        })
    };
    let kinds = sequence(kind).unwrap_or_else(|| vec![kind.clone()]);
    Ok(kinds.iter().map(is_of).collect::<Result<Vec<_>>>()?.contains(&true))
}

/// The limits of a floating-point dtype, or of the parts of a complex one.
#[pyclass(name = "finfo", module = "mlx_spark.core", frozen, get_all)]
struct FloatInfo {
    bits: usize,
    min: f64,
    max: f64,
    eps: f64,
    smallest_normal: f64,
    dtype: Py<PyAny>,
}

#[pymethods]
impl FloatInfo {
    #[new]
    #[pyo3(signature = (arg, /))]
    fn new(arg: &Bound<'_, PyAny>) -> Result<Self> {
        let dtype = dtype_of(arg)?.to_real();
        let [max, eps, smallest_normal] = match dtype {
            Dtype::F16 => [f16::MAX, f16::EPSILON, f16::MIN_POSITIVE].map(f64::from),
            Dtype::BF16 => [bf16::MAX, bf16::EPSILON, bf16::MIN_POSITIVE].map(f64::from),
            Dtype::F32 => [f32::MAX, f32::EPSILON, f32::MIN_POSITIVE].map(f64::from),
            Dtype::F64 => [f64::MAX, f64::EPSILON, f64::MIN_POSITIVE],
            _ => raise!(PyValueError, "[finfo] {dtype} is not a floating-point dtype"),
        };
        let (bits, dtype) = (8 * dtype.size(), dtype.to_python(arg.py())?.unbind());
        Ok(Self { bits, min: -max, max, eps, smallest_normal, dtype })
    }

    fn __repr__(&self, py: Python<'_>) -> Result<String> {
        let dtype = Dtype::from_python(self.dtype.bind(py))?;
        let max = self.max.to_python(py)?.call_method1("__format__", ("g",))?;
        Ok(format!("finfo(min=-{max}, max={max}, dtype={dtype})"))
    }
}

/// The limits of an integer dtype.
#[pyclass(name = "iinfo", module = "mlx_spark.core", frozen, get_all)]
struct IntegerInfo {
    bits: usize,
    min: i128,
    max: i128,
    dtype: Py<PyAny>,
}

#[pymethods]
impl IntegerInfo {
    #[new]
    #[pyo3(signature = (arg, /))]
    fn new(arg: &Bound<'_, PyAny>) -> Result<Self> {
        let dtype = dtype_of(arg)?;
        let Some((min, max)) = dtype.integer_range() else {
            raise!(PyValueError, "[iinfo] {dtype} is not an integer dtype");
        };
        Ok(Self { bits: 8 * dtype.size(), min, max, dtype: dtype.to_python(arg.py())?.unbind() })
    }

    fn __repr__(&self, py: Python<'_>) -> Result<String> {
        let dtype = Dtype::from_python(self.dtype.bind(py))?;
        Ok(format!("iinfo(min={}, max={}, dtype={dtype})", self.min, self.max))
    }
}

/// Adds the classes, the dtypes and the categories to `core`.
pub fn install(core: &Bound<'_, PyModule>) -> Result<()> {
    use DtypeCategory::*;
    core.add_class::<PyDtype>()?;
    core.add_class::<DtypeCategory>()?;
    core.add_class::<FloatInfo>()?;
    core.add_class::<IntegerInfo>()?;
    for dtype in Dtype::ALL {
        core.add(PyDtype(dtype).__reduce__(), dtype.to_python(core.py())?)?;
    }
    for category in [
        ComplexFloating,
        Floating,
        Inexact,
        SignedInteger,
        UnsignedInteger,
        Integer,
        Number,
        Generic,
    ] {
        core.add(category.name(), core.getattr("DtypeCategory")?.getattr(category.name())?)?;
    }
    Ok(())
}
