//! NumPy's zip archives of npy files.

use std::io::{BufReader, Read, Write};
use std::path::Path;

use mlx_spark_array::{Array, Result, bail, error};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::input::{read_array, stream_error};
use crate::npy::{self, Header};
use crate::{Arrays, Input, LOAD, SAVE, write_atomic_with};

/// The arrays in the file at `path`; see [`read`].
pub fn load(path: impl AsRef<Path>) -> Result<Arrays> {
    read(&Input::open(path)?)
}

/// The arrays in `input`. They are read now, because only a whole member's checksum can be checked.
pub fn read(input: &Input) -> Result<Arrays> {
    let invalid = |cause| input.fault(format_args!("is not a valid npz file: {cause}"));
    let mut archive = ZipArchive::new(BufReader::new(input.cursor(0))).map_err(invalid)?;
    let mut arrays = Arrays::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(invalid)?;
        if member.is_dir() {
            continue;
        }
        let (file, size) = (member.name().map_err(invalid)?.to_string(), member.size());
        let array = read_member(&mut member, size)
            .map_err(|error| error.context(format_args!("{input}: {file}")))?;
        let name = file.strip_suffix(".npy").unwrap_or(&file);
        if arrays.insert(name.into(), array).is_some() {
            return Err(input.fault(format_args!("{name} appears twice")));
        }
    }
    Ok(arrays)
}

fn read_member(member: &mut dyn Read, size: u64) -> Result<Array> {
    let header = Header::read(member)?;
    let needed = header.len + header.stored.nbytes() as u64;
    if needed != size {
        bail!(Format, LOAD, "has {size} bytes, but its header describes {needed}");
    }
    let array = read_array(member, &header.stored)?;
    // The checksum is compared on the read that finds the end.
    if member.read(&mut [0]).map_err(stream_error)? != 0 {
        bail!(Format, LOAD, "is longer than the archive says");
    }
    header.arrange(array)
}

/// Saves `arrays` at `path`, atomically, deflating them if `compress`.
pub fn save(path: impl AsRef<Path>, arrays: &[(&str, &Array)], compress: bool) -> Result<()> {
    write_atomic_with(path.as_ref(), &mut |writer| write(writer, arrays, compress))
}

/// Writes `arrays` to a stream, deflating them if `compress`.
pub fn write(writer: &mut dyn Write, arrays: &[(&str, &Array)], compress: bool) -> Result<()> {
    let failed = |cause| error!(Io, SAVE, "cannot write: {cause}");
    let method = if compress { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut archive = ZipWriter::new_stream(writer);
    for (name, array) in arrays {
        // Half of the 32-bit limit leaves room for the header and for data that deflating grows.
        let large = array.nbytes() >= 1 << 31;
        let options = SimpleFileOptions::default().compression_method(method).large_file(large);
        archive.start_file(format!("{name}.npy"), options).map_err(failed)?;
        npy::write(&mut archive, array)?;
    }
    archive.finish().map(drop).map_err(failed)
}
