//! Development tasks for the workspace, run as `cargo xtask TASK`.

mod codegen;
mod develop;
mod lint;
mod parity;
mod shell;
mod sim;
mod test;
mod tools;

use std::process::ExitCode;

/// The outcome of a task. Its error is printed as it is.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask TASK

  test                run every test, on the CPU and on the simulated GPU
  test --aarch64      run the CPU tests for aarch64 under qemu; more arguments go to cargo test
  lint                check formatting, lints, crate boundaries and dependencies
  codegen [--check]   write the Python wrappers and stubs from mlx-spark-py/api
  develop [ARGS...]   run codegen, and build the Python extension into mlx-spark-py/python
  parity PYTHON       write the tables in planning/; PYTHON is an interpreter that has MLX
  sim -- COMMAND...   run a command against the simulated GPU";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args.as_slice() {
        ["test"] => test::everything(),
        ["test", "--aarch64", args @ ..] => test::aarch64(args),
        ["lint"] => lint::run(),
        ["codegen"] => codegen::run(false),
        ["codegen", "--check"] => codegen::run(true),
        ["develop", args @ ..] => codegen::run(false).and_then(|()| develop::build(args)).map(drop),
        ["parity", reference] => parity::write_tables(reference),
        ["sim", "--", program, args @ ..] | ["sim", program, args @ ..] => sim::exec(program, args),
        _ => Err(USAGE.into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
