//! The safetensors format: single files, and checkpoints that an index spreads over shards.

mod checkpoint;
mod header;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use mlx_spark_array::{Array, Result, Spec, ensure};

use crate::{Arrays, Input, LOAD};
pub use checkpoint::{Checkpoint, INDEX_FILE};
pub use header::{StoredDtype, TensorInfo};
pub use write::{Writer, save, write};

/// The free-form text in a file's header.
pub type Metadata = BTreeMap<String, String>;

/// An open file whose header has been checked. No tensor has been read.
pub struct File {
    input: Input,
    /// Each tensor with the position of its first byte in the file.
    tensors: BTreeMap<String, (TensorInfo, u64)>,
    metadata: Metadata,
}

impl File {
    /// Opens the file at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(Input::open(path)?)
    }

    /// Reads and checks the header of `input`.
    pub fn read(input: Input) -> Result<Self> {
        let (tensors, metadata) = header::read(&input)?;
        let tensors = tensors.into_iter().map(|entry| (entry.0.name.clone(), entry)).collect();
        Ok(Self { input, tensors, metadata })
    }

    /// Every tensor, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = &TensorInfo> {
        self.tensors.values().map(|(info, _)| info)
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&TensorInfo> {
        self.tensors.get(name).map(|(info, _)| info)
    }

    /// The header's text.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The tensor called `name`, to be read when it is evaluated.
    pub fn load(&self, name: &str) -> Result<Array> {
        let (info, offset) = self.locate(name)?;
        self.input.array(*offset, &info.spec())
    }

    /// Part of a tensor's first axis. Evaluating it reads only those rows.
    pub fn load_rows(&self, name: &str, rows: Range<usize>) -> Result<Array> {
        let (info, offset) = self.locate(name)?;
        let shape = &info.shape;
        let fits = shape.first().is_some_and(|&all| rows.start <= rows.end && rows.end <= all);
        ensure!(fits, LOAD, "{name} has shape {shape:?}, and so no rows {rows:?}");
        let row = Spec::new(&shape[1..], info.dtype.array_dtype());
        let block = Spec::new(&[&[rows.len()], &shape[1..]].concat(), row.dtype);
        self.input.array(offset + (rows.start * row.nbytes()) as u64, &block)
    }

    /// Every tensor, each to be read when it is evaluated.
    pub fn load_all(&self) -> Result<Arrays> {
        self.tensors.keys().map(|name| Ok((name.clone(), self.load(name)?))).collect()
    }

    fn locate(&self, name: &str) -> Result<&(TensorInfo, u64)> {
        self.tensors.get(name).ok_or_else(|| self.input.fault(format_args!("has no tensor {name}")))
    }
}
