//! Results go to stdout and everything else to stderr.

use std::fmt::{self, Display};
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Failure, Outcome};

/// Writes part of the result at once. Unlike `print!`, it does not panic when the reader has gone.
pub fn text(text: impl Display) -> Outcome {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ReaderGone,
        _ => Failure::Message(format!("cannot write the result: {error}")),
    })
}

pub fn line(line: impl Display) -> Outcome {
    text(format_args!("{line}\n"))
}

pub fn json(value: &serde_json::Value) -> Outcome {
    line(format_args!("{value:#}"))
}

/// A size in decimal units, as disks and model cards give it.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&indicatif::DecimalBytes(self.0).to_string())
    }
}

/// A bar on stderr that counts bytes. It shows only on a terminal, and goes when it is dropped.
pub fn byte_progress(label: &'static str, total: u64) -> ProgressBar {
    bar(label, total, "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left")
}

/// The same for things that are counted.
pub fn count_progress(label: &'static str, total: usize) -> ProgressBar {
    bar(label, total as u64, "{msg} {wide_bar} {pos}/{len}, {eta} left")
}

/// The same for work that has no natural unit.
pub fn share_progress(label: &'static str) -> ProgressBar {
    bar(label, 1, "{msg} {wide_bar} {percent}%, {eta} left")
}

fn bar(label: &'static str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    ProgressBar::new(total)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if that cannot be written.
macro_rules! note {
    ($($message:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($message)*);
    }};
}
pub(super) use note;
