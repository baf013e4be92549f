//! Every check that runs no test.

mod crates;

use crate::shell::{self, Steps, command};
use crate::{Result, codegen, tools};

/// Runs all the checks, the quick ones first.
pub fn run() -> Result {
    let mut steps = Steps::default();
    let cargo = |args: &[&str]| shell::run(&mut command("cargo", args));
    let python = |args: &[&str]| shell::run(command(tools::python()?, &["-m"]).args(args));
    steps.run("crates", crates::check);
    steps.run("rustfmt", || cargo(&["fmt", "--all", "--check"]));
    steps.run("generated files", || codegen::run(true));
    steps.run("ruff", || python(&["ruff", "check"]));
    steps.run("ruff format", || python(&["ruff", "format", "--check"]));
    steps.run("mypy", || python(&["mypy"]));
    // Advisories are left out: they need the network, and would change the verdict on an old commit.
    let deny = [
        "--workspace",
        "--locked",
        "check",
        "--hide-inclusion-graph",
        "bans",
        "licenses",
        "sources",
    ];
    steps.run("cargo-deny", || shell::run(&mut command(tools::cargo_deny()?, &deny)));
    steps.run("clippy", || {
        cargo(&[
            "clippy",
            "--workspace",
            "--locked",
            "--all-features",
            "--all-targets",
            "--",
            "--deny=warnings",
        ])
    });
    steps.finish()
}
