//! Streaming arrays to a writer.

use std::io::Write;

use mlx_spark_array::{Array, Result};

use crate::{SAVE, io_error};

/// Arrays pass through a buffer of this size, wherever they lie and however large they are.
const CHUNK_BYTES: usize = 4 << 20;

pub(crate) fn write_bytes(writer: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    writer.write_all(bytes).map_err(io_error(SAVE, "cannot write"))
}

/// Computes `array` and writes its row-major bytes.
pub(crate) fn write_array(writer: &mut dyn Write, array: &Array) -> Result<()> {
    let mut tensor = array.tensor()?;
    if !tensor.is_row_major() {
        tensor = array.contiguous()?.tensor()?;
    }
    let backend = tensor.device().backend()?;
    let mut buffer = vec![0; tensor.nbytes().min(CHUNK_BYTES)];
    for start in (0..tensor.nbytes()).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(tensor.nbytes() - start)];
        backend.read(tensor.buffer(), tensor.byte_offset() + start, chunk)?;
        write_bytes(writer, chunk)?;
    }
    Ok(())
}
