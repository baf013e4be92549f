//! Array file formats and atomic writes.
//!
//! Every file is untrusted: its header is checked in full before any array is made. Arrays are read
//! when they are evaluated, straight into their own memory. A save replaces its target only once
//! it is complete, so it is safe to save over a file that unevaluated arrays still read.

mod atomic;
mod files;
pub mod gguf;
mod input;
pub mod npy;
pub mod npz;
mod output;
pub mod safetensors;

pub use atomic::{StagedDir, write_atomic, write_atomic_with};
pub use files::{io_error, read_json, require_space, sha256_file};
pub use input::Input;

/// Arrays by name.
pub type Arrays = std::collections::BTreeMap<String, mlx_spark_array::Array>;

/// The operation named in errors from reading.
const LOAD: &str = "load";
/// The operation named in errors from writing.
const SAVE: &str = "save";
