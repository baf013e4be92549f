//! The `mlx-spark` command, as a function, so that `python -m mlx_spark` is the same program.

mod bench;
mod chat;
mod convert;
mod demo;
mod doctor;
#[cfg(feature = "hub")]
mod download;
mod generate;
mod inspect;
mod media;
mod options;
mod output;
mod perplexity;

use std::ffi::OsString;
use std::fmt::Display;

use clap::{Parser, Subcommand};
use mlx_spark_array::{Device, Error};

/// Arrays, autodiff and language models for the NVIDIA DGX Spark
#[derive(Parser)]
#[command(name = "mlx-spark", bin_name = "mlx-spark", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where to compute [default: the GPU if there is one]
    #[arg(long, global = true, value_name = "cpu|gpu")]
    device: Option<Device>,
}

#[derive(Subcommand)]
enum Command {
    /// Train, quantize and run a tiny model; needs no download
    Demo(demo::Args),
    /// Check this machine's devices and libraries
    Doctor(doctor::Args),
    /// Fetch a model from the Hugging Face Hub
    #[cfg(feature = "hub")]
    Download(download::Args),
    /// List a checkpoint's tensors and account for them
    Inspect(inspect::Args),
    /// Reply to one prompt
    Generate(generate::Args),
    /// Hold a conversation
    Chat(chat::Args),
    /// Write a model in MLX's layout, quantized or not
    Convert(convert::Args),
    /// Measure how well a model predicts a text, alone or against a baseline
    Perplexity(perplexity::Args),
    /// Time loading, prefill and decoding
    Bench(bench::Args),
}

/// Runs the command line `args`, whose first item is the program's name, and returns the exit
/// status: 0 on success, 1 on failure and 2 for wrong usage.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    match dispatch(cli) {
        Ok(()) | Err(Failure::ReaderGone) => 0,
        Err(Failure::Message(message)) => {
            output::note!("error: {message}");
            1
        }
    }
}

fn dispatch(Cli { command, device }: Cli) -> Outcome {
    device.map_or_else(crate::init, crate::init_on)?;
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Doctor(args) => doctor::run(args),
        #[cfg(feature = "hub")]
        Command::Download(args) => download::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Generate(args) => generate::run(args),
        Command::Chat(args) => chat::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Perplexity(args) => perplexity::run(args),
        Command::Bench(args) => bench::run(args),
    }
}

/// Why a command stopped early.
enum Failure {
    Message(String),
    /// Whatever read stdout has all that it wants, as `head` does.
    ReaderGone,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The names of operations mean nothing to the command's user.
        Self::Message(error.message().to_owned())
    }
}

fn fail<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Failure::Message(message.into()))
}

trait Context<T> {
    /// Puts `subject` before the error's own words.
    fn context(self, subject: impl Display) -> Outcome<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, subject: impl Display) -> Outcome<T> {
        self.or_else(|error| fail(format!("{subject}: {error}")))
    }
}
