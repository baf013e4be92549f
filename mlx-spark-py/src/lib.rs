//! The Python extension `mlx_spark.core`.
//!
//! Functions and methods are rows of the tables in `api/`, from which `cargo xtask codegen` writes
//! `generated/`. The rest of the crate is what those rows call.

mod adapters;
mod array;
mod call;
mod command;
mod config;
mod device;
mod dtype;
mod error;
mod eval;
mod generated;
mod graph;
mod memory;
mod printing;
mod random;
mod transforms;
mod tree;

use pyo3::prelude::*;

const CORE: &str = "mlx_spark.core";
const ARRAY_API_VERSION: &str = "2025.12";

/// Arrays, the functions on them, and function transforms.
// Trees are swapped in place during a transform, which relies on the GIL.
#[pymodule(name = "core", gil_used = true)]
fn initialise(core: &Bound<'_, PyModule>) -> PyResult<()> {
    error::install(core)?;
    start_backends(core.py())?;
    mlx_spark_array::set_interrupt_hook(eval::check_signals);
    array::install(core)?;
    device::install(core)?;
    dtype::install(core)?;
    transforms::install(core)?;
    core.add_class::<printing::PrintOptions>()?;
    add_constants(core)?;
    for namespace in generated::TABLES.iter().copied().flatten() {
        namespace.install(&module(core, namespace.module)?)?;
    }
    module(core, "mlx_spark.core.config")?.add_class::<config::ScopedUpdate>()?;
    module(core, "mlx_spark.core.random")?.add("state", random::RandomState)
}

#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
fn start_backends(py: Python<'_>) -> error::Result<()> {
    // NVIDIA's wheels put their libraries here.
    #[cfg(feature = "cuda")]
    for entry in py.import("sys")?.getattr("path")?.try_iter()? {
        let folder =
            entry?.extract::<std::path::PathBuf>().map(|entry| entry.join("nvidia/cu13/lib"));
        folder
            .into_iter()
            .filter(|folder| folder.is_dir())
            .for_each(mlx_spark::cuda::add_library_directory);
    }
    Ok(mlx_spark::init()?)
}

fn add_constants(core: &Bound<'_, PyModule>) -> PyResult<()> {
    core.setattr("__version__", env!("CARGO_PKG_VERSION"))?;
    core.setattr("__array_api_version__", ARRAY_API_VERSION)?;
    core.add("e", std::f64::consts::E)?;
    core.add("euler_gamma", std::f64::consts::EULER_GAMMA)?;
    core.add("pi", std::f64::consts::PI)?;
    core.add("inf", f64::INFINITY)?;
    core.add("nan", f64::NAN)?;
    core.add("newaxis", core.py().None())
}

/// `core` itself, or its submodule of this full name, which is created on first use.
fn module<'py>(core: &Bound<'py, PyModule>, name: &str) -> PyResult<Bound<'py, PyModule>> {
    let Some(child) = name.strip_prefix(CORE).and_then(|rest| rest.strip_prefix('.')) else {
        return Ok(core.clone());
    };
    if let Some(existing) = core.getattr_opt(child)? {
        return Ok(existing.cast_into()?);
    }
    let module = PyModule::new(core.py(), name)?;
    core.add(child, &module)?;
    core.py().import("sys")?.getattr("modules")?.set_item(name, &module)?;
    Ok(module)
}
