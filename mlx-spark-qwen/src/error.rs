//! Constructors for this crate's errors.

use std::path::Path;

use mlx_spark_array::{Error, ErrorKind};

const OP: &str = "qwen";

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Value, OP, message)
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, OP, message)
}

pub(crate) fn not_found(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Io, OP, message)
}

pub(crate) fn out_of_memory(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::OutOfMemory, OP, message)
}

pub(crate) fn invalid_file(path: &Path, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Format, OP, message).context(path.display())
}
