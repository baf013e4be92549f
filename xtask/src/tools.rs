//! Third-party tools, installed under `target/` on first use.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::shell::{command, run, target};

/// The CUDA release of the DGX Spark.
const CUDA_WHEELS: &[&str] = &["nvidia-cuda-nvrtc==13.0.88"];

/// Installs NVRTC and returns the folder that holds its libraries.
pub fn nvrtc() -> Result<PathBuf> {
    let folder = install_once("cuda-wheels", CUDA_WHEELS, |folder| {
        let mut pip = command("python3", &["-m", "pip", "install", "--quiet", "--no-deps"]);
        run(pip.args(CUDA_WHEELS).arg("--target").arg(folder).stdout(std::io::stderr()))
    })?;
    Ok(folder.join("nvidia/cu13/lib"))
}

/// Fills `target/NAME` with `install`, unless it already holds exactly `packages`.
///
/// The list is written last, so an interrupted installation starts again.
fn install_once(
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Path) -> Result,
) -> Result<PathBuf> {
    let folder = target().join(name);
    let (stamp, wanted) = (folder.join("installed.txt"), packages.join("\n"));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(folder);
    }
    eprintln!("installing {} in {}", packages.join(", "), folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    install(&folder)?;
    fs::write(stamp, wanted)?;
    Ok(folder)
}
