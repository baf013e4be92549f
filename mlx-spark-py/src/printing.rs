//! Options for printing arrays.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::call::{Rest, returned_by_pyo3};

static PRECISION: AtomicI32 = AtomicI32::new(-1);

/// The digits to print after the point, if the user has chosen.
pub fn decimals() -> Option<usize> {
    PRECISION.load(Relaxed).try_into().ok()
}

/// How arrays are printed.
#[pyclass(module = "mlx_spark.core", get_all, set_all)]
pub struct PrintOptions {
    /// The digits after the point, or -1 for six significant ones.
    precision: i32,
}

#[pymethods]
impl PrintOptions {
    #[new]
    #[pyo3(signature = (precision=-1))]
    fn new(precision: i32) -> Self {
        Self { precision }
    }
}

/// The context manager that `printoptions` returns.
#[pyclass(name = "_PrintOptionsContext", module = "mlx_spark.core")]
pub struct Scope {
    inner: i32,
    outer: i32,
}
returned_by_pyo3!(PrintOptions, Scope);

#[pymethods]
impl Scope {
    fn __enter__(mut this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        this.outer = PRECISION.swap(this.inner, Relaxed);
        this
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: Rest<'_>) {
        set_printoptions(self.outer);
    }
}

/// Prints floats with `precision` digits after the point or, if it is -1, with six significant ones.
pub fn set_printoptions(precision: i32) {
    PRECISION.store(precision, Relaxed);
}

/// The current options.
pub fn get_printoptions() -> PrintOptions {
    PrintOptions::new(PRECISION.load(Relaxed))
}

/// As `set_printoptions`, within a `with` block.
pub fn printoptions(precision: i32) -> Scope {
    Scope { inner: precision, outer: PRECISION.load(Relaxed) }
}
