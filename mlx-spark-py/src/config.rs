//! `config`: named integer settings, which override environment variables of the same names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;

use crate::call::{Keywords, Rest, returned_by_pyo3};
use crate::error::{Result, raise};

type Settings = BTreeMap<String, i64>;

static PROCESS: Mutex<Settings> = Mutex::new(Settings::new());

thread_local! {
    static SCOPES: RefCell<Vec<Settings>> = const { RefCell::new(Vec::new()) };
}

/// Sets a value for the whole process.
pub fn update(name: String, value: i64) {
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner).insert(name, value);
}

/// Reads a setting: from the innermost `scoped_update` of this thread, from `update`, or from the
/// environment, whichever has it first.
pub fn get(name: &str, default_value: i64) -> Result<i64> {
    let scoped =
        SCOPES.with_borrow(|scopes| scopes.iter().rev().find_map(|s| s.get(name).copied()));
    let set = scoped
        .or_else(|| PROCESS.lock().unwrap_or_else(PoisonError::into_inner).get(name).copied());
    match (set, std::env::var(name)) {
        (Some(value), _) => Ok(value),
        (None, Err(_)) => Ok(default_value),
        (None, Ok(text)) => match text.trim().parse() {
            Ok(value) => Ok(value),
            Err(_) => {
                raise!(PyValueError, "[config.get] {name} is {text:?}, which is not an integer")
            }
        },
    }
}

/// Sets values for this thread, within a `with` block.
pub fn scoped_update(configs: Keywords<'_>) -> Result<ScopedUpdate> {
    Ok(ScopedUpdate(configs.extract()?))
}

/// The context manager that `scoped_update` returns.
#[pyclass(module = "mlx_spark.core.config", frozen)]
pub struct ScopedUpdate(Settings);
returned_by_pyo3!(ScopedUpdate);

#[pymethods]
impl ScopedUpdate {
    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        SCOPES.with_borrow_mut(|scopes| scopes.push(this.get().0.clone()));
        this
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: Rest<'_>) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}
