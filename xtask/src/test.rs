//! Running the tests.
//!
//! The workspace is built once, and its test programs are then run directly. Asking cargo for one
//! package at a time would resolve other features, and so build the shared crates again.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::shell::{Steps, command, output, run, target};
use crate::{Result, develop, sim, tools};

/// Where a test program runs.
#[derive(Clone, Copy, PartialEq)]
enum Devices {
    Cpu,
    Gpu,
    Both,
}

/// The test programs that use the GPU, each as its package's folder and its target's name. All
/// others run on the CPU alone, with no driver to be found.
const GPU_SUITES: &[(&str, Devices)] = &[
    ("sim/simulator", Devices::Gpu),
    ("mlx-spark-cuda/mlx_spark_cuda", Devices::Gpu),
    ("mlx-spark-cuda/machines", Devices::Gpu),
    ("mlx-spark/conformance", Devices::Both),
    ("mlx-spark/qwen", Devices::Both),
];

/// The selection that every build of the host's tests shares.
const WHOLE: [&str; 2] = ["--workspace", "--all-features"];
const AARCH64: &str = "aarch64-unknown-linux-gnu";

struct Suite {
    name: String,
    program: PathBuf,
    package: PathBuf,
}

impl Suite {
    /// The test program that a message of `cargo build` announces, if it announces one.
    fn from_message(message: &Value) -> Option<Self> {
        message["profile"]["test"].as_bool().filter(|&is_test| is_test)?;
        let package = Path::new(message["manifest_path"].as_str()?).parent()?;
        Some(Self {
            name: format!(
                "{}/{}",
                package.file_name()?.display(),
                message["target"]["name"].as_str()?
            ),
            program: message["executable"].as_str()?.into(),
            package: package.into(),
        })
    }

    fn devices(&self) -> Devices {
        GPU_SUITES.iter().find(|(name, _)| *name == self.name).map_or(Devices::Cpu, |suite| suite.1)
    }

    fn run(&self, steps: &mut Steps, device: &str, libraries: Option<&OsStr>) {
        let mut program = command(&self.program, &["--quiet"]);
        program
            .current_dir(&self.package)
            .env("CARGO_MANIFEST_DIR", &self.package)
            .env("MLX_SPARK_DEVICE", device);
        if let Some(libraries) = libraries {
            // Compiled kernels stay out of the user's own cache.
            program
                .env("LD_LIBRARY_PATH", libraries)
                .env("MLX_SPARK_CACHE", target().join("cache"));
        }
        steps.run(&format!("{} on the {device}", self.name), || run(&mut program));
    }
}

fn build() -> Result<Vec<Suite>> {
    // Not --all-targets, which would also build each library as a benchmark.
    let mut cargo =
        command("cargo", &["build", "--locked", "--lib", "--bins", "--tests", "--examples"]);
    let messages = output(cargo.args(WHOLE).arg("--message-format=json-render-diagnostics"))?;
    let messages: Vec<Value> =
        messages.lines().map(serde_json::from_str).collect::<serde_json::Result<_>>()?;
    let suites: Vec<Suite> = messages.iter().filter_map(Suite::from_message).collect();
    match GPU_SUITES.iter().find(|(name, _)| suites.iter().all(|suite| suite.name != *name)) {
        Some((name, _)) => Err(format!("the GPU suite `{name}` is not a test target").into()),
        None => Ok(suites),
    }
}

/// Runs the Rust and Python tests on the CPU, and then those of the GPU under the simulator.
pub fn everything() -> Result {
    let (suites, libraries, mut steps) = (build()?, sim::library_path()?, Steps::default());
    for suite in suites.iter().filter(|suite| suite.devices() != Devices::Gpu) {
        suite.run(&mut steps, "cpu", None);
    }
    steps.run("examples in the documentation", || {
        run(command("cargo", &["test", "--doc", "--quiet"])
            .args(WHOLE)
            .env("MLX_SPARK_DEVICE", "cpu"))
    });
    steps.run("Python", || {
        let mut pytest = command(tools::python()?, &["-m", "pytest", "--quiet"]);
        run(pytest.env("PYTHONPATH", develop::install("debug")?).env("MLX_SPARK_DEVICE", "cpu"))
    });
    for suite in suites.iter().filter(|suite| suite.devices() != Devices::Cpu) {
        suite.run(&mut steps, "gpu", Some(&libraries));
    }
    steps.finish()
}

/// Runs the tests of the CPU backend and of the facade for aarch64, under qemu.
pub fn aarch64(cargo_args: &[&str]) -> Result {
    for program in ["qemu-aarch64", "aarch64-linux-gnu-gcc"] {
        let remedy = "install Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross";
        output(&mut command(program, &["--version"]))
            .map_err(|error| format!("{error}: {remedy}"))?;
    }
    let library =
        output(&mut command("rustc", &["--print", "target-libdir", "--target", AARCH64]))?;
    let toolchain =
        if Path::new(library.trim()).is_dir() { PathBuf::new() } else { tools::cross_rust()? };
    let mut cargo =
        command(toolchain.join("cargo"), &["test", "--target", AARCH64, "--no-fail-fast"]);
    cargo.args(["--package=mlx-spark-cpu", "--package=mlx-spark", "--no-default-features"]);
    // qemu 7.2 itself aborts when the forked child of a threaded program starts a thread.
    let all = ["--tests", "--", "--skip=a_forked_child"];
    cargo.args(if cargo_args.is_empty() { &all } else { cargo_args });
    // Another compiler's build scripts would evict the host's from a shared folder.
    cargo.env("CARGO_TARGET_DIR", target().join("aarch64")).env("RUSTC", toolchain.join("rustc"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
        "qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu",
    );
    run(cargo.env("MLX_SPARK_DEVICE", "cpu"))
}
