//! The workspace's folders, and running commands in it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use crate::Result;

/// The root of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo's target folder, which also holds every tool that a task installs.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A command that will run in the root of the workspace.
pub fn command(program: impl AsRef<OsStr>, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).current_dir(root());
    // `cargo run` describes xtask itself in these. Build scripts that watch them would rerun
    // whenever a build alternates between xtask and plain cargo.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result {
    let status =
        command.status().map_err(|e| format!("cannot run `{}`: {e}", describe(command)))?;
    check(command, status)
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|e| format!("cannot run `{}`: {e}", describe(command)))?;
    check(command, output.status)?;
    Ok(String::from_utf8(output.stdout)?)
}

fn check(command: &Command, status: ExitStatus) -> Result {
    if status.success() {
        Ok(())
    } else {
        Err(format!("`{}` failed ({status})", describe(command)).into())
    }
}

/// Steps that all run even if some fail, so that one run shows every problem.
#[derive(Default)]
pub struct Steps {
    failures: Vec<String>,
}

impl Steps {
    /// Runs a step, and reports how long it took.
    pub fn run(&mut self, name: &str, step: impl FnOnce() -> Result) {
        eprintln!("== {name}");
        let (started, outcome) = (Instant::now(), step());
        let verdict = if outcome.is_ok() { "passed" } else { "FAILED" };
        eprintln!("== {name}: {verdict} in {:.1?}", started.elapsed());
        self.failures.extend(outcome.err().map(|error| format!("{name}: {error}")));
    }

    /// Fails with the error of every step that did.
    pub fn finish(self) -> Result {
        if self.failures.is_empty() { Ok(()) } else { Err(self.failures.join("\n").into()) }
    }
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
