//! The methods and operators of `array` that are not simply a function of the Rust API.

use mlx_spark_array::{Array, ArrayLike};
use mlx_spark_ops as ops;
use pyo3::prelude::*;

use super::PyArray;
use crate::call::{FromPython, Rest, ToPython};
use crate::error::{Result, raise};

macro_rules! in_place {
    ($($(#[$doc:meta])* $name:ident = $op:path,)+) => {$(
        $(#[$doc])*
        pub fn $name<'py>(a: Bound<'py, PyArray>, other: ArrayLike) -> Result<Bound<'py, PyArray>> {
            a.get().assign($op(a.get().array(), other)?);
            Ok(a)
        }
    )+};
}

in_place! {
    /// Assigns the sum to this object.
    add = ops::add,
    /// Assigns the difference to this object.
    subtract = ops::subtract,
    /// Assigns the product to this object.
    multiply = ops::multiply,
    /// Assigns the quotient to this object, whose dtype must be able to hold it.
    divide = divide_inexact,
    /// Assigns the floored quotient to this object.
    floor_divide = ops::floor_divide,
    /// Assigns the remainder to this object.
    remainder = ops::remainder,
    /// Assigns the power to this object.
    power = ops::power,
    /// Assigns the matrix product to this object.
    matmul = multiply_matrices,
    /// Assigns the bitwise and to this object.
    and = ops::bitwise_and,
    /// Assigns the bitwise or to this object.
    or = ops::bitwise_or,
    /// Assigns the bitwise exclusive or to this object.
    xor = ops::bitwise_xor,
    /// Shifts this object's bits to the left.
    left_shift = ops::left_shift,
    /// Shifts this object's bits to the right.
    right_shift = ops::right_shift,
}

fn divide_inexact(a: Array, b: ArrayLike) -> Result<Array> {
    if !a.dtype().is_inexact() {
        raise!(PyValueError, "[divide] `/=` cannot store a quotient in an array of {}", a.dtype());
    }
    Ok(ops::divide(a, b)?)
}

fn multiply_matrices(a: Array, b: ArrayLike) -> Result<Array> {
    Ok(ops::matmul(&a, &b.into_array()?)?)
}

/// Compares element by element with a number or an array. Any other object is simply unequal.
pub fn equal<'py>(a: &Array, other: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    compare(other, |other| ops::equal(a, other))
}

/// The opposite of `==`.
pub fn not_equal<'py>(a: &Array, other: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    compare(other, |other| ops::not_equal(a, other))
}

fn compare<'py>(
    other: &Bound<'py, PyAny>,
    op: impl FnOnce(ArrayLike) -> mlx_spark_array::Result<Array>,
) -> Result<Bound<'py, PyAny>> {
    let py = other.py();
    match ArrayLike::from_python(other) {
        Ok(other) => op(other).to_python(py),
        Err(error) if error.0.is_instance_of::<pyo3::exceptions::PyTypeError>(py) => {
            py.NotImplemented().to_python(py)
        }
        Err(error) => Err(error),
    }
}

/// The same elements under another shape, given as one sequence or as separate sizes.
pub fn reshape(a: &Array, shape: Rest<'_>) -> Result<Array> {
    Ok(ops::reshape(a, &spread(&shape)?)?)
}

/// Reorders the axes, given as one sequence or one by one. Without any, it reverses them.
pub fn transpose(a: &Array, axes: Rest<'_>) -> Result<Array> {
    let order = (!axes.is_empty()).then(|| spread(&axes)).transpose()?;
    Ok(ops::transpose(a, order.as_deref())?)
}

fn spread(arguments: &Rest<'_>) -> Result<Vec<isize>> {
    match arguments.len() {
        1 => Vec::from_python(&arguments.get_item(0)?),
        _ => Vec::from_python(arguments.as_any()),
    }
}

/// The size of the first axis.
pub fn len(a: &Array) -> Result<usize> {
    match a.shape().first() {
        Some(&size) => Ok(size),
        None => raise!(PyTypeError, "an array of no axes has no length and no items"),
    }
}

/// Another object with the same value. Assigning to either leaves the other as it is.
pub fn copy(a: &Array) -> Array {
    a.clone()
}

/// The same as a shallow copy, since values never change.
pub fn deep_copy(a: &Array, _memo: &Bound<'_, PyAny>) -> Array {
    a.clone()
}

/// The module that holds the array API's functions.
pub fn namespace<'py>(
    a: &Bound<'py, PyArray>,
    api_version: Option<&str>,
) -> Result<Bound<'py, PyModule>> {
    if let Some(version) = api_version.filter(|&version| version != crate::ARRAY_API_VERSION) {
        raise!(
            PyValueError,
            "the array API version is {}, not {version:?}",
            crate::ARRAY_API_VERSION
        );
    }
    Ok(a.py().import(crate::CORE)?)
}

/// Describes the devices, dtypes and capabilities, as the array API standard asks.
pub fn namespace_info(py: Python<'_>) -> Result<Bound<'_, PyAny>> {
    Ok(py.import("mlx_spark._array_api")?.call_method0("ArrayNamespaceInfo")?)
}

macro_rules! scans {
    ($($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(a: &Array, axis: Option<isize>, reverse: bool, inclusive: bool) -> Result<Array> {
            Ok(ops::$name(a, axis, reverse, inclusive, None)?)
        }
    )+};
}

scans! {
    /// Running sums along `axis`, or over the flattened array.
    cumsum,
    /// Running products along `axis`, or over the flattened array.
    cumprod,
}
