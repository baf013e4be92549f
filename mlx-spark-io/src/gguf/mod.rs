//! The GGUF format, versions 2 and 3, little-endian.

mod blocks;
mod read;
mod write;

use std::collections::BTreeMap;

use mlx_spark_array::{Array, Dtype};

pub use read::{load, read};
pub use write::{save, write};

/// A value of a file's metadata.
#[derive(Clone, Debug)]
pub enum Value {
    /// A number or truth value, or a list of them: an array of no axis or of one.
    Array(Array),
    /// Text.
    String(String),
    /// A list of texts, such as a vocabulary.
    Strings(Vec<String>),
}

/// The keys and values in a file's header.
pub type Metadata = BTreeMap<String, Value>;

const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

const STRING: u32 = 8;
const LIST: u32 = 9;

/// The format's numbers for the types of metadata values.
const VALUE_TYPES: [(u32, Dtype); 11] = [
    (0, Dtype::U8),
    (1, Dtype::I8),
    (2, Dtype::U16),
    (3, Dtype::I16),
    (4, Dtype::U32),
    (5, Dtype::I32),
    (6, Dtype::F32),
    (7, Dtype::Bool),
    (10, Dtype::U64),
    (11, Dtype::I64),
    (12, Dtype::F64),
];

/// The format's numbers for the types of tensors that are not quantized.
const TENSOR_TYPES: [(u32, Dtype); 8] = [
    (0, Dtype::F32),
    (1, Dtype::F16),
    (24, Dtype::I8),
    (25, Dtype::I16),
    (26, Dtype::I32),
    (27, Dtype::I64),
    (28, Dtype::F64),
    (30, Dtype::BF16),
];

fn dtype_of(table: &[(u32, Dtype)], code: u32) -> Option<Dtype> {
    table.iter().find(|entry| entry.0 == code).map(|entry| entry.1)
}

fn code_of(table: &[(u32, Dtype)], dtype: Dtype) -> Option<u32> {
    table.iter().find(|entry| entry.1 == dtype).map(|entry| entry.0)
}

/// The multiple of bytes at which each tensor starts.
fn alignment(metadata: &Metadata) -> Result<u64, String> {
    let value = match metadata.get(ALIGNMENT_KEY) {
        None => return Ok(DEFAULT_ALIGNMENT),
        Some(Value::Array(value)) if value.dtype().is_integer() => value.item::<u64>().ok(),
        Some(_) => None,
    };
    value
        .filter(|value| value.is_power_of_two() && *value <= 1 << 20)
        .ok_or(format!("{ALIGNMENT_KEY} must be a power of two, up to 2^20"))
}
