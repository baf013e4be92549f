//! An open file that arrays read from when they are evaluated.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use mlx_spark_array::{Array, Device, Error, Executor, Result, Source, Spec, bail, error};

use crate::{LOAD, io_error};

/// A read is shared among threads once each would get this much; less does not repay a spawn.
const BYTES_PER_THREAD: usize = 16 << 20;
/// Enough reads in flight to fill an NVMe queue.
const MAX_THREADS: usize = 8;

/// A file, or bytes that stand for one. Clones share it.
///
/// It holds the file open, so it goes on reading the same contents if the path is replaced or
/// removed. Reads are positional rather than mapped: a file that shrinks gives an error, not a
/// signal, and its pages never count as the process's memory.
#[derive(Clone)]
pub struct Input(Arc<Shared>);

struct Shared {
    name: String,
    len: u64,
    backing: Backing,
}

enum Backing {
    File { file: File, modified: SystemTime },
    Memory(Vec<u8>),
}

impl Input {
    /// Opens a regular file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let failed = || io_error(LOAD, format!("cannot open {name}"));
        // Checked before opening, which would wait for ever on a pipe.
        if !fs::metadata(path).map_err(failed())?.is_file() {
            bail!(Io, LOAD, "{name} is not a regular file");
        }
        let file = File::open(path).map_err(failed())?;
        let metadata = file.metadata().map_err(failed())?;
        let backing = Backing::File { file, modified: metadata.modified().map_err(failed())? };
        Ok(Self(Arc::new(Shared { name, len: metadata.len(), backing })))
    }

    /// Takes the contents of a file. Errors call it `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        let len = bytes.len() as u64;
        Self(Arc::new(Shared { name: name.into(), len, backing: Backing::Memory(bytes) }))
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.len
    }

    /// An error about this file's contents.
    pub(crate) fn fault(&self, problem: impl Display) -> Error {
        error!(Format, LOAD, "{self}: {problem}")
    }

    /// Fails unless the file holds `count` bytes from `offset` on.
    pub(crate) fn check_range(&self, offset: u64, count: u64) -> Result<()> {
        let end = offset.saturating_add(count);
        if end > self.len() {
            let len = self.len();
            return Err(
                self.fault(format_args!("is truncated: it has {len} bytes and needs {end}"))
            );
        }
        Ok(())
    }

    pub(crate) fn read_at(&self, offset: u64, destination: &mut [u8]) -> Result<()> {
        self.check_range(offset, destination.len() as u64)?;
        match &self.0.backing {
            Backing::Memory(bytes) => {
                destination.copy_from_slice(&bytes[offset as usize..][..destination.len()]);
                Ok(())
            }
            Backing::File { file, modified } => {
                let outcome = read_in_parallel(file, offset, destination);
                if file.metadata().and_then(|now| now.modified()).is_ok_and(|now| now != *modified)
                {
                    return Err(self.fault("was changed after it was opened; load it again"));
                }
                outcome.map_err(io_error(LOAD, self))
            }
        }
    }

    pub(crate) fn read_vec(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        self.check_range(offset, count as u64)?;
        let mut bytes = vec![0; count];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The array whose bytes start at `offset`. Nothing is read yet.
    pub(crate) fn array(&self, offset: u64, spec: &Spec) -> Result<Array> {
        Array::from_source(Arc::new(self.cursor(offset)), &spec.shape, spec.dtype)
    }

    pub(crate) fn cursor(&self, position: u64) -> Cursor {
        Cursor { input: self.clone(), position }
    }
}

impl Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}

fn read_in_parallel(file: &File, offset: u64, destination: &mut [u8]) -> io::Result<()> {
    let wanted = (destination.len() / BYTES_PER_THREAD).min(MAX_THREADS);
    if wanted < 2 {
        return file.read_exact_at(destination, offset);
    }
    let share = destination.len().div_ceil(wanted.min(thread::available_parallelism()?.get()));
    thread::scope(|scope| {
        let mut readers = Vec::new();
        for (part, start) in destination.chunks_mut(share).zip((offset..).step_by(share)) {
            let read = move || file.read_exact_at(part, start);
            readers.push(thread::Builder::new().spawn_scoped(scope, read)?);
        }
        readers.into_iter().try_for_each(|reader| reader.join().expect("a read does not panic"))
    })
}

/// A position in an [`Input`].
pub(crate) struct Cursor {
    input: Input,
    position: u64,
}

impl Source for Cursor {
    fn read_at(&self, offset: usize, destination: &mut [u8]) -> Result<()> {
        self.input.read_at(self.position + offset as u64, destination)
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.len().saturating_sub(self.position).min(buffer.len() as u64);
        if count > 0 {
            let part = &mut buffer[..count as usize];
            self.input.read_at(self.position, part).map_err(io::Error::other)?;
            self.position += count;
        }
        Ok(count as usize)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.input.len().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Reads an array from a stream now. The memory comes from the CPU's pool, so a size that the budget
/// cannot hold is refused before anything is read.
pub(crate) fn read_array(reader: &mut dyn Read, spec: &Spec) -> Result<Array> {
    let tensor = Executor::allocate(Device::Cpu.default_stream(), spec)?;
    let mut buffer = vec![0; spec.nbytes().min(1 << 18)];
    let mut done = 0;
    while done < spec.nbytes() {
        let count = buffer.len().min(spec.nbytes() - done);
        reader.read_exact(&mut buffer[..count]).map_err(stream_error)?;
        // SAFETY: the new CPU buffer holds `nbytes`, which `done + count` does not pass, and
        // nothing else refers to it.
        unsafe { tensor.data::<u8>().add(done).copy_from_nonoverlapping(buffer.as_ptr(), count) };
        done += count;
    }
    Ok(Array::from_tensor(tensor))
}

/// The error for a stream that ended early or did not decode. The caller adds the file's name.
pub(crate) fn stream_error(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Format, LOAD, "is truncated"),
        _ => error!(Format, LOAD, "{cause}"),
    }
}
