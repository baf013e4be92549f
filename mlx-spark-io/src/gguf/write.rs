//! Writing GGUF files.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use mlx_spark_array::{Array, Result, bail, ensure, error};

use super::{LIST, MAGIC, Metadata, STRING, TENSOR_TYPES, VALUE_TYPES, Value, alignment, code_of};
use crate::output::{write_array, write_bytes};
use crate::{SAVE, write_atomic_with};

const VERSION: u32 = 3;

/// Saves `arrays` at `path`, atomically; see [`write()`].
pub fn save(path: impl AsRef<Path>, arrays: &[(&str, &Array)], metadata: &Metadata) -> Result<()> {
    write_atomic_with(path.as_ref(), &mut |writer| write(writer, arrays, metadata))
}

/// Writes `arrays` to a stream. The format holds real floats and signed integers.
pub fn write(writer: &mut dyn Write, arrays: &[(&str, &Array)], metadata: &Metadata) -> Result<()> {
    let alignment = alignment(metadata).map_err(|problem| error!(Value, SAVE, "{problem}"))?;
    let padded = |bytes: usize| bytes.next_multiple_of(alignment as usize);
    let mut header = Header(MAGIC.to_vec());
    header.u32(VERSION).size(arrays.len()).size(metadata.len());
    for (key, value) in metadata {
        header.string(key).value(value).map_err(|error| error.context(key))?;
    }
    let mut names = HashSet::new();
    let mut offset = 0usize;
    for (name, array) in arrays {
        ensure!(names.insert(name), SAVE, "two tensors are named {name}");
        let Some(code) = code_of(&TENSOR_TYPES, array.dtype()) else {
            bail!(Value, SAVE, "{name} is {}, which GGUF cannot hold", array.dtype());
        };
        header.string(name).u32(array.ndim() as u32);
        for &size in array.shape().iter().rev() {
            header.size(size);
        }
        header.u32(code).size(offset);
        offset = offset.saturating_add(padded(array.nbytes()));
    }
    header.0.resize(padded(header.0.len()), 0);
    write_bytes(writer, &header.0)?;
    arrays.iter().try_for_each(|(_, array)| {
        write_array(writer, array)?;
        write_bytes(writer, &vec![0; padded(array.nbytes()) - array.nbytes()])
    })
}

struct Header(Vec<u8>);

impl Header {
    fn u32(&mut self, value: u32) -> &mut Self {
        self.0.extend(value.to_le_bytes());
        self
    }

    fn size(&mut self, value: usize) -> &mut Self {
        self.0.extend((value as u64).to_le_bytes());
        self
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.size(text.len()).0.extend(text.as_bytes());
        self
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::String(text) => {
                self.u32(STRING).string(text);
            }
            Value::Strings(texts) => {
                self.u32(LIST).u32(STRING).size(texts.len());
                for text in texts {
                    self.string(text);
                }
            }
            Value::Array(array) => {
                match (code_of(&VALUE_TYPES, array.dtype()), array.shape()) {
                    (Some(code), []) => self.u32(code),
                    (Some(code), &[length]) => self.u32(LIST).u32(code).size(length),
                    _ => bail!(
                        Value,
                        SAVE,
                        "metadata holds scalars and vectors of bool, integers, float32 or \
                         float64, not {array:?}"
                    ),
                };
                write_array(&mut self.0, array)?;
            }
        }
        Ok(())
    }
}
