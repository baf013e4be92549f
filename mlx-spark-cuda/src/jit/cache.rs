//! Compiled kernels on disk, so that a kernel is compiled once on a machine.
//!
//! The cache only saves time: when it cannot be read or written, kernels are compiled afresh.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

/// The format of an entry is a checksum of eight bytes, then the cubin.
const FORMAT: &str = "v1";
const LIMIT_BYTES: u64 = 512 << 20;

/// Where compiled kernels are kept: `kernels` under `MLX_SPARK_CACHE`, or else under
/// `$XDG_CACHE_HOME/mlx-spark` or `~/.cache/mlx-spark`.
pub fn kernel_cache_directory() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable("MLX_SPARK_CACHE").or_else(|| {
        let caches =
            variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Some(caches?.join("mlx-spark"))
    });
    Some(root?.join("kernels").join(FORMAT))
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Reads an entry, unless it is missing or damaged.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (checksum, cubin) = entry.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == hash(cubin)).then(|| cubin.to_vec())
}

/// Writes an entry atomically, since other processes share the folder.
pub(super) fn write(path: &Path, cubin: &[u8]) -> io::Result<()> {
    static TRIMMED: Once = Once::new();
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    TRIMMED.call_once(|| drop(trim(directory, LIMIT_BYTES)));
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&hash(cubin).to_le_bytes())?;
    file.write_all(cubin)?;
    file.persist(path)?;
    Ok(())
}

/// Removes the oldest entries beyond `limit` bytes.
fn trim(directory: &Path, limit: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        entries.push((metadata.modified()?, metadata.len(), entry.path()));
    }
    entries.sort();
    let mut kept = 0;
    for (_, bytes, path) in entries.iter().rev() {
        kept += bytes;
        if kept > limit {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_damaged_entry_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("kernel");
        write(&path, b"machine code").unwrap();
        assert_eq!(read(&path).unwrap(), b"machine code");
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(read(&path), None);
        }
    }

    #[test]
    fn trimming_keeps_the_newest_entries() {
        let directory = tempfile::tempdir().unwrap();
        let path = |age: u64| directory.path().join(age.to_string());
        for age in 0..4 {
            let file = fs::File::create(path(age)).unwrap();
            file.set_len(100).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        trim(directory.path(), 250).unwrap();
        assert_eq!([0, 1, 2, 3].map(|age| path(age).exists()), [true, true, false, false]);
    }
}
