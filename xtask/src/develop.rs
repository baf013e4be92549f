//! The quick build of the Python extension, for working on it.

use std::fs;
use std::path::PathBuf;

use crate::Result;
use crate::shell::{command, root, run, target};

/// Builds the extension in the development profile and puts it into the Python source tree, whose
/// folder it returns for `PYTHONPATH`. `cargo_args` may add `--features=cuda,cli` or `--release`.
pub fn build(cargo_args: &[&str]) -> Result<PathBuf> {
    let mut cargo = command("cargo", &["build", "--package=mlx-spark-py", "--no-default-features"]);
    run(cargo.args(cargo_args))?;
    install(if cargo_args.contains(&"--release") { "release" } else { "debug" })
}

/// Puts the extension that was last built in `profile` into the Python source tree, which it returns.
pub fn install(profile: &str) -> Result<PathBuf> {
    let tree = root().join("mlx-spark-py/python");
    // Renaming leaves the old file intact for any interpreter that has it loaded.
    let staged = tree.join("mlx_spark/staged.so");
    fs::copy(target().join(profile).join("libmlx_spark_py.so"), &staged)?;
    fs::rename(staged, tree.join("mlx_spark/core.abi3.so"))?;
    Ok(tree)
}
