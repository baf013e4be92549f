//! The `mlx-spark` command, inside the wheel.

use std::path::PathBuf;

use pyo3::Python;

use crate::error::Result;

/// Runs a command line that starts with the program's name, and returns its exit status.
// Arguments are taken as paths, which unlike strings keep bytes that are not UTF-8.
#[cfg(feature = "cli")]
pub fn run(py: Python<'_>, args: Vec<PathBuf>) -> Result<u32> {
    Ok(py.detach(|| mlx_spark::cli::run(args)).into())
}

#[cfg(not(feature = "cli"))]
pub fn run(_: Python<'_>, _: Vec<PathBuf>) -> Result<u32> {
    crate::error::raise!(PyRuntimeError, "this development build lacks the feature `cli`")
}
