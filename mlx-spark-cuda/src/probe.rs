//! What the machine has, found without creating a CUDA context.

use std::path::Path;

use mlx_spark_array::Result;

use crate::vendor::library::{self, Library};
use crate::vendor::{blas, driver, fft, nvrtc, solver};

/// Whether the kernel has an NVIDIA GPU, whatever the state of the libraries.
fn has_device_node() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

/// Whether any part of NVIDIA's driver is installed. It does not start the driver.
pub fn has_driver() -> bool {
    has_device_node() || library::DRIVER.load().is_ok()
}

/// Whether this process has a GPU that work should go to. It starts the driver, if there is one.
///
/// A GPU whose driver or libraries are missing or broken counts: using it then gives an error with
/// the remedy, where running on the CPU would hide the fault.
pub fn has_gpu() -> bool {
    driver::device_count().map_or_else(|_| has_device_node(), |count| count > 0)
}

/// The state of one of NVIDIA's libraries.
#[derive(Clone, Debug)]
pub struct LibraryStatus {
    /// Its name, such as `cuBLASLt`.
    pub name: &'static str,
    /// What it is needed for, such as `large matrix products`.
    pub purpose: &'static str,
    /// Its major and minor version, or what is wrong and how to put it right.
    pub version: Result<(i32, i32)>,
}

/// Loads every library that the backend can use, and reports on each.
pub fn libraries() -> Vec<LibraryStatus> {
    let status = |library: &Library, version| LibraryStatus {
        name: library.name,
        purpose: library.purpose,
        version,
    };
    vec![
        status(&library::DRIVER, driver::version()),
        status(&library::NVRTC, nvrtc::version()),
        status(&library::BLAS, blas::version()),
        status(&library::FFT, fft::version()),
        status(&library::SOLVER, solver::version()),
    ]
}
