//! Small operations on files, with errors that name the file.

use std::fmt::Display;
use std::io;
use std::path::Path;

use mlx_spark_array::{Error, Result, bail, error};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Input, LOAD, SAVE};

/// The most that a JSON file or header may hold.
pub(crate) const MAX_JSON_BYTES: u64 = 100 << 20;

/// Turns the operating system's error into ours, for `map_err`.
pub fn io_error(op: &'static str, subject: impl Display) -> impl FnOnce(io::Error) -> Error {
    move |cause| error!(Io, op, "{subject}: {cause}").caused_by(cause)
}

/// Parses a JSON file of up to 100 MiB, with or without a byte order mark.
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let input = Input::open(path)?;
    if input.len() > MAX_JSON_BYTES {
        return Err(input.fault("is larger than the 100 MiB limit for JSON"));
    }
    let bytes = input.read_vec(0, input.len() as usize)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map_err(|cause| error!(Format, LOAD, "{input}: {cause}"))
}

/// The SHA-256 of a file's contents, in lower-case hexadecimal.
pub fn sha256_file(path: impl AsRef<Path>) -> Result<String> {
    let input = Input::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..input.len()).step_by(buffer.len()) {
        let count = (input.len() - offset).min(buffer.len() as u64) as usize;
        input.read_at(offset, &mut buffer[..count])?;
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Fails unless the disk that holds `folder` has `needed` bytes free for this user.
pub fn require_space(folder: impl AsRef<Path>, needed: u64) -> Result<()> {
    let folder = folder.as_ref();
    let disk = rustix::fs::statvfs(folder)
        .map_err(|cause| io_error(SAVE, folder.display())(cause.into()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if needed > free {
        bail!(
            Io,
            SAVE,
            "{}: needs {:.2} GB, but the disk has {:.2} GB free; make room or choose another disk",
            folder.display(),
            needed as f64 / 1e9,
            free as f64 / 1e9
        );
    }
    Ok(())
}
