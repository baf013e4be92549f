//! Installing the backends and choosing the default device.

use std::sync::OnceLock;

use crate::{Device, Result};

const DEVICE_VARIABLE: &str = "MLX_SPARK_DEVICE";

/// Installs the backends. Later calls change nothing.
///
/// The default device is the one that the variable `MLX_SPARK_DEVICE` names, `cpu` or `gpu`; without
/// it, the GPU if the machine has one. A GPU that cannot be used is still chosen, and its first use
/// says what is missing: work never moves to the CPU unasked.
pub fn init() -> Result<()> {
    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    let choose = || match std::env::var_os(DEVICE_VARIABLE).filter(|name| !name.is_empty()) {
        Some(name) => init_on(
            name.to_string_lossy()
                .parse()
                .map_err(|error: crate::Error| error.context(DEVICE_VARIABLE))?,
        ),
        None => init_on(if has_gpu() { Device::Gpu } else { Device::Cpu }),
    };
    OUTCOME.get_or_init(choose).clone()
}

/// Installs the backends and makes `device` the default, whatever the environment says.
pub fn init_on(device: Device) -> Result<()> {
    mlx_spark_cpu::install();
    #[cfg(feature = "cuda")]
    if device == Device::Gpu || mlx_spark_cuda::has_driver() {
        mlx_spark_cuda::install();
    }
    device.set_default()
}

#[cfg(feature = "cuda")]
use mlx_spark_cuda::has_gpu;

#[cfg(not(feature = "cuda"))]
fn has_gpu() -> bool {
    false
}
