//! Running a command against the simulated GPU.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use crate::shell::{command, run, target};
use crate::{Result, tools};

/// The libraries that the simulator stands in for, with their major versions. All are links to one file, which the dynamic
/// loader maps once, so the vendor stand-ins see the driver's memory and streams.
const STAND_INS: &[(&str, u32)] = &[("cuda", 1), ("cublasLt", 13), ("cufft", 12), ("cusolver", 12)];

/// An `LD_LIBRARY_PATH` that finds NVRTC and the simulator as it was last built.
pub fn library_path() -> Result<OsString> {
    let nvrtc = tools::nvrtc()?;
    let links = target().join("sim");
    fs::create_dir_all(&links)?;
    let names = STAND_INS
        .iter()
        .flat_map(|(name, version)| [format!("lib{name}.so"), format!("lib{name}.so.{version}")]);
    for link in names.map(|name| links.join(name)).filter(|link| !link.is_symlink()) {
        symlink("../debug/libmlx_spark_sim.so", link)?;
    }
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|folder| !folder.as_os_str().is_empty());
    Ok(env::join_paths([links, nvrtc].into_iter().chain(inherited))?)
}

/// Replaces this process with `program`, which then finds the simulator as its CUDA driver.
pub fn exec(program: &str, args: &[&str]) -> Result {
    run(&mut command("cargo", &["build", "--quiet", "--package", "mlx-spark-sim"]))?;
    let mut command = command(program, args);
    let error =
        command.current_dir(env::current_dir()?).env("LD_LIBRARY_PATH", library_path()?).exec();
    Err(format!("cannot run `{program}`: {error}").into())
}
