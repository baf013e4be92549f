//! Third-party tools, installed under `target/` on first use.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::shell::{command, run, target};

/// The CUDA release of the DGX Spark.
const CUDA_WHEELS: &[&str] = &["nvidia-cuda-nvrtc==13.0.88"];
/// What the Python tests and linters need.
const PYTHON_PACKAGES: &[&str] =
    &["gguf==0.19.0", "mypy==2.5.0", "numpy==2.4.6", "pytest==9.2.0", "ruff==0.17.8"];
/// conda-forge's newest Rust that has a standard library for aarch64.
const CROSS_PACKAGES: &[&str] = &["rust=1.94.0", "rust-std-aarch64-unknown-linux-gnu=1.94.0"];
const DENY_PACKAGES: &[&str] = &["cargo-deny=0.19"];

/// Installs NVRTC and returns the folder that holds its libraries.
pub fn nvrtc() -> Result<PathBuf> {
    let folder = install_once("cuda-wheels", CUDA_WHEELS, |folder| {
        let mut pip = command("python3", &["-m", "pip", "install", "--quiet", "--no-deps"]);
        run(pip.args(CUDA_WHEELS).arg("--target").arg(folder).stdout(std::io::stderr()))
    })?;
    Ok(folder.join("nvidia/cu13/lib"))
}

/// Installs the Python tools in a virtual environment, and returns its interpreter.
pub fn python() -> Result<PathBuf> {
    let folder = install_once("python", PYTHON_PACKAGES, |folder| {
        run(command("python3", &["-m", "venv"]).arg(folder))?;
        run(command(folder.join("bin/pip"), &["install", "--quiet"]).args(PYTHON_PACKAGES))
    })?;
    Ok(folder.join("bin/python"))
}

/// The `cargo-deny` on the path, or else conda-forge's, which saves minutes of building it.
pub fn cargo_deny() -> Result<PathBuf> {
    if command("cargo-deny", &["--version"]).output().is_ok() {
        return Ok("cargo-deny".into());
    }
    Ok(conda("cargo-deny", DENY_PACKAGES)?.join("cargo-deny"))
}

/// Installs a Rust toolchain that can build for aarch64, and returns the folder of its programs.
pub fn cross_rust() -> Result<PathBuf> {
    conda("cross-rust", CROSS_PACKAGES)
}

fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = install_once(name, packages, |folder| {
        let mut create =
            command("micromamba", &["create", "--quiet", "--yes", "--channel", "conda-forge"]);
        run(create.arg("--prefix").arg(folder).args(packages))
    })?;
    Ok(folder.join("bin"))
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
