//! The `mlx-spark` command.

fn main() -> std::process::ExitCode {
    mlx_spark::cli::run(std::env::args_os()).into()
}
