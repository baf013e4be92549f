//! The header: a length, then JSON that gives each tensor's dtype, shape and bytes.
//!
//! The `safetensors` crate checks a header only against the whole file in memory and lets a repeated
//! name through, so the header is parsed here.

use std::collections::HashSet;
use std::fmt;

use mlx_spark_array::{Dtype, Result, Spec, ensure};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, json};

use super::Metadata;
use crate::files::MAX_JSON_BYTES;
use crate::{Input, LOAD, SAVE};

const METADATA_KEY: &str = "__metadata__";
const LENGTH_BYTES: u64 = 8;

/// The type of a tensor's elements in a file. Those that are no [`Dtype`] load as `uint8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredDtype {
    /// A type that arrays have.
    Native(Dtype),
    /// An 8-bit float with four exponent bits.
    F8E4M3,
    /// An 8-bit float with five exponent bits.
    F8E5M2,
    /// An 8-bit power of two.
    F8E8M0,
}

impl StoredDtype {
    /// The dtype of the array that such a tensor loads as.
    pub fn array_dtype(self) -> Dtype {
        if let Self::Native(dtype) = self { dtype } else { Dtype::U8 }
    }

    /// The name in headers, such as `BF16`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native(Dtype::Bool) => "BOOL",
            Self::Native(Dtype::U8) => "U8",
            Self::Native(Dtype::U16) => "U16",
            Self::Native(Dtype::U32) => "U32",
            Self::Native(Dtype::U64) => "U64",
            Self::Native(Dtype::I8) => "I8",
            Self::Native(Dtype::I16) => "I16",
            Self::Native(Dtype::I32) => "I32",
            Self::Native(Dtype::I64) => "I64",
            Self::Native(Dtype::F16) => "F16",
            Self::Native(Dtype::BF16) => "BF16",
            Self::Native(Dtype::F32) => "F32",
            Self::Native(Dtype::F64) => "F64",
            Self::Native(Dtype::C64) => "C64",
            Self::F8E4M3 => "F8_E4M3",
            Self::F8E5M2 => "F8_E5M2",
            Self::F8E8M0 => "F8_E8M0",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        let native = Dtype::ALL.into_iter().map(Self::Native);
        native.chain([Self::F8E4M3, Self::F8E5M2, Self::F8E8M0]).find(|dtype| dtype.name() == name)
    }
}

impl From<Dtype> for StoredDtype {
    fn from(dtype: Dtype) -> Self {
        Self::Native(dtype)
    }
}

impl fmt::Display for StoredDtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a header says of one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// The tensor's name.
    pub name: String,
    /// The type of its elements.
    pub dtype: StoredDtype,
    /// The size of each axis.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// The entry for an array of `spec`.
    pub fn new(name: impl Into<String>, spec: &Spec) -> Self {
        Self { name: name.into(), dtype: spec.dtype.into(), shape: spec.shape.to_vec() }
    }

    /// The shape and dtype of the array that it loads as.
    pub fn spec(&self) -> Spec {
        Spec::new(&self.shape, self.dtype.array_dtype())
    }

    /// The bytes that it takes, in the file and in memory.
    pub fn nbytes(&self) -> u64 {
        self.spec().nbytes() as u64
    }
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

/// The JSON object, read entry by entry so that a repeated name is seen.
#[derive(Default)]
struct Header {
    entries: Vec<(String, Entry)>,
    metadata: Metadata,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an entry for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(name) = map.next_key::<String>()? {
            if !seen.insert(name.clone()) {
                return Err(A::Error::custom(format_args!("{name} appears twice")));
            }
            let named = |cause| A::Error::custom(format_args!("{name}: {cause}"));
            if name == METADATA_KEY {
                self.metadata = map.next_value::<Option<_>>().map_err(named)?.unwrap_or_default();
            } else {
                let entry = map.next_value().map_err(named)?;
                self.entries.push((name, entry));
            }
        }
        Ok(self)
    }
}

/// Reads and checks the header. Each tensor comes with the position of its first byte in the file.
pub(super) fn read(input: &Input) -> Result<(Vec<(TensorInfo, u64)>, Metadata)> {
    let mut length = [0; LENGTH_BYTES as usize];
    input.read_at(0, &mut length)?;
    if &length == b"version " {
        return Err(input.fault("is a Git LFS pointer, not the weights; run `git lfs pull`"));
    }
    let length = u64::from_le_bytes(length);
    if length > MAX_JSON_BYTES {
        return Err(input.fault(format_args!(
            "is not a safetensors file: its header claims {length} bytes, and the limit is 100 MiB"
        )));
    }
    let text = input.read_vec(LENGTH_BYTES, length as usize)?;
    let mut parser = serde_json::Deserializer::from_slice(&text);
    let Header { mut entries, metadata } = parser
        .deserialize_map(Header::default())
        .and_then(|header| parser.end().map(|()| header))
        .map_err(|cause| input.fault(format_args!("has an invalid header: {cause}")))?;

    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let data_start = LENGTH_BYTES + length;
    let mut covered = 0;
    let mut tensors = Vec::with_capacity(entries.len());
    for (name, entry) in entries {
        let (start, end) = entry.data_offsets;
        let info = check_entry(&name, entry, covered)
            .map_err(|problem| input.fault(format_args!("tensor {name} {problem}")))?;
        tensors.push((info, data_start.saturating_add(start)));
        covered = end;
    }
    input.check_range(data_start, covered)?;
    match input.len() - data_start - covered {
        0 => Ok((tensors, metadata)),
        extra => Err(input.fault(format_args!("has {extra} bytes after its last tensor"))),
    }
}

/// Checks an entry whose predecessors fill the data up to `covered`.
fn check_entry(name: &str, entry: Entry, covered: u64) -> Result<TensorInfo, String> {
    let Entry { dtype, shape, data_offsets: (start, end) } = entry;
    let dtype = StoredDtype::from_name(&dtype).ok_or(format!("has the unknown dtype {dtype:?}"))?;
    let info = TensorInfo { name: name.into(), dtype, shape };
    info.spec().validate(LOAD).map_err(|error| format!("is too large: {}", error.message()))?;
    let (needed, shape) = (info.nbytes(), &info.shape);
    if end.checked_sub(start) != Some(needed) {
        return Err(format!("is {dtype} {shape:?}, or {needed} bytes, but spans {start} to {end}"));
    }
    if start != covered {
        let fault = if start < covered { "overlaps" } else { "leaves a gap after" };
        return Err(format!("starts at {start}, and so {fault} the data that ends at {covered}"));
    }
    Ok(info)
}

/// The header for `tensors`, stored in this order. The data that follows is aligned to 8 bytes.
pub(super) fn encode(tensors: &[TensorInfo], metadata: &Metadata) -> Result<Vec<u8>> {
    let mut object = Map::new();
    if !metadata.is_empty() {
        object.insert(METADATA_KEY.into(), json!(metadata));
    }
    let mut end = 0u64;
    for info in tensors {
        let TensorInfo { name, dtype, shape } = info;
        ensure!(name != METADATA_KEY, SAVE, "the format reserves the name {METADATA_KEY}");
        info.spec().validate(SAVE)?;
        let span = [end, end.saturating_add(info.nbytes())];
        let entry = json!({ "dtype": dtype.name(), "shape": shape, "data_offsets": span });
        ensure!(object.insert(name.clone(), entry).is_none(), SAVE, "two tensors are named {name}");
        end = span[1];
    }
    let mut text = serde_json::Value::Object(object).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    let length = text.len() as u64;
    ensure!(length <= MAX_JSON_BYTES, SAVE, "the header has {length} bytes; the limit is 100 MiB");
    Ok([&length.to_le_bytes()[..], &text].concat())
}
