//! Writing safetensors files. The widest elements go first, which keeps every tensor aligned.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use mlx_spark_array::{Array, Dtype, Result, ensure, error};

use super::{Metadata, TensorInfo, header};
use crate::output::{write_array, write_bytes};
use crate::{SAVE, io_error, write_atomic_with};

/// Saves `arrays` at `path`, atomically. They are computed and written one at a time.
pub fn save<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
    metadata: &Metadata,
) -> Result<()> {
    let owned: Vec<_> = arrays.into_iter().collect();
    let arrays: Vec<_> = owned.iter().map(|(name, array)| (name.as_ref(), *array)).collect();
    write_atomic_with(path.as_ref(), &mut |writer| write(writer, &arrays, metadata))
}

/// Writes `arrays` to a stream.
pub fn write(writer: &mut dyn Write, arrays: &[(&str, &Array)], metadata: &Metadata) -> Result<()> {
    let mut arrays = arrays.to_vec();
    arrays.sort_by_key(|&(name, array)| (Reverse(array.dtype().size()), name));
    let infos = Vec::from_iter(arrays.iter().map(|(name, a)| TensorInfo::new(*name, a.spec())));
    write_bytes(writer, &header::encode(&infos, metadata)?)?;
    arrays.iter().try_for_each(|(_, array)| write_array(writer, array))
}

/// A new file whose tensors are declared first and then filled a block at a time, in any order, so
/// that none need ever be whole in memory.
///
/// It is not atomic: write it inside a [`StagedDir`](crate::StagedDir).
pub struct Writer {
    file: fs::File,
    path: PathBuf,
    /// The part of each tensor that is still to be written.
    unwritten: HashMap<String, (Dtype, Range<u64>)>,
}

impl Writer {
    /// Creates the file, which must not exist, and writes its header.
    pub fn create(path: &Path, mut tensors: Vec<TensorInfo>, metadata: &Metadata) -> Result<Self> {
        tensors.sort_by_key(|info| Reverse(info.dtype.array_dtype().size()));
        let header = header::encode(&tensors, metadata)?;
        let mut file = fs::File::create_new(path).map_err(io_error(SAVE, path.display()))?;
        file.write_all(&header).map_err(io_error(SAVE, path.display()))?;
        let mut end = header.len() as u64;
        let place = |info: TensorInfo| {
            let start = end;
            end += info.nbytes();
            (info.name, (info.dtype.array_dtype(), start..end))
        };
        Ok(Self { file, path: path.into(), unwritten: tensors.into_iter().map(place).collect() })
    }

    /// Computes `block` and writes it as the next elements of the tensor `name`.
    pub fn append(&mut self, name: &str, block: &Array) -> Result<()> {
        let (dtype, room) = self
            .unwritten
            .get_mut(name)
            .ok_or_else(|| error!(Value, SAVE, "no tensor {name} was declared"))?;
        let (bytes, left) = (block.nbytes() as u64, room.end - room.start);
        ensure!(
            block.dtype() == *dtype && bytes <= left,
            SAVE,
            "{block:?} does not fit {name}, which has {left} bytes of {dtype} left"
        );
        self.file.seek(SeekFrom::Start(room.start)).map_err(io_error(SAVE, self.path.display()))?;
        write_array(&mut self.file, block).map_err(|error| error.context(name))?;
        room.start += bytes;
        Ok(())
    }

    /// Checks that every tensor is complete.
    pub fn finish(self) -> Result<()> {
        for (name, (_, room)) in self.unwritten {
            ensure!(room.is_empty(), SAVE, "{name} lacks {} bytes", room.end - room.start);
        }
        Ok(())
    }
}
