//! Files and folders that appear whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mlx_spark_array::{Result, bail, error};

use crate::output::write_bytes;
use crate::{SAVE, io_error};

/// Replaces the file at `path` with `bytes`; see [`write_atomic_with`].
pub fn write_atomic(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    write_atomic_with(path.as_ref(), &mut |writer| write_bytes(writer, bytes))
}

/// Replaces the file at `path` with what `fill` writes.
///
/// The contents go to a file beside it, which is flushed to the disk and then renamed. After any
/// failure or crash, `path` holds either the old contents or the new. A symbolic link is followed,
/// and an existing file's permissions are kept.
pub fn write_atomic_with(
    path: &Path,
    fill: &mut dyn FnMut(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let failed = || io_error(SAVE, format!("cannot write {}", path.display()));
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let existing = fs::metadata(&target).ok();
    if existing.as_ref().is_some_and(|file| !file.is_file() || file.permissions().readonly()) {
        bail!(Io, SAVE, "cannot write {}: it is read-only or not a regular file", path.display());
    }
    let mut staged = tempfile::Builder::new()
        .suffix(".partial")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(parent(&target))
        .map_err(failed())?;
    if let Some(existing) = existing {
        staged.as_file().set_permissions(existing.permissions()).map_err(failed())?;
    }
    let mut writer = BufWriter::new(staged.as_file_mut());
    fill(&mut writer).map_err(|error| error.context(path.display()))?;
    writer.flush().map_err(failed())?;
    drop(writer);
    staged.as_file().sync_all().map_err(failed())?;
    staged.persist(&target).map_err(|refusal| failed()(refusal.error))?;
    sync(parent(&target)).map_err(failed())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// A new folder that is filled under a hidden name and takes its own on [`StagedDir::commit`].
///
/// Dropping it removes what was written. If the process is killed instead, the next attempt at the
/// same destination removes it.
pub struct StagedDir {
    path: PathBuf,
    destination: PathBuf,
    committed: bool,
    /// Tells a live attempt's folder from a dead one's: the lock ends with its process.
    _lock: File,
}

impl StagedDir {
    /// Starts a folder at `destination`, which must be absent or an empty folder.
    pub fn new(destination: impl AsRef<Path>) -> Result<Self> {
        let given = destination.as_ref();
        let shown = given.display();
        let failed = || io_error(SAVE, format!("cannot create {shown}"));
        let is_empty = fs::read_dir(given).is_ok_and(|mut entries| entries.next().is_none());
        if fs::symlink_metadata(given).is_ok() && !is_empty {
            bail!(Io, SAVE, "{shown} already exists; remove it or choose another path");
        }
        let destination = fs::canonicalize(given).unwrap_or_else(|_| given.into());
        // The folder is replaced by a rename, which would leave the user's shell in a deleted one.
        if std::env::current_dir().is_ok_and(|here| here == destination) {
            bail!(Io, SAVE, "{shown} is the current folder; name a new one inside it");
        }
        let name =
            destination.file_name().ok_or_else(|| error!(Io, SAVE, "{shown} has no name"))?;
        let hidden = OsString::from_iter([".".as_ref(), name, ".partial".as_ref()]);
        let path = parent(&destination).join(hidden);
        fs::create_dir_all(&path).map_err(failed())?;
        if path.is_symlink() {
            bail!(Io, SAVE, "{} is a link; remove it", path.display());
        }
        let lock = File::open(&path).map_err(failed())?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                bail!(Io, SAVE, "another process is writing {shown}")
            }
            outcome => outcome.map_err(|cause| failed()(cause.into()))?,
        }
        empty(&path).map_err(failed())?;
        if let Ok(existing) = fs::metadata(&destination) {
            fs::set_permissions(&path, existing.permissions()).map_err(failed())?;
        }
        Ok(Self { path, destination, committed: false, _lock: lock })
    }

    /// Where to write the folder's contents.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Flushes the contents to the disk and gives the folder its name.
    pub fn commit(mut self) -> Result<()> {
        let failed = || io_error(SAVE, format!("cannot create {}", self.destination.display()));
        sync_tree(&self.path).map_err(failed())?;
        // Renaming onto a folder that has gained contents in the meantime fails.
        fs::rename(&self.path, &self.destination).map_err(failed())?;
        self.committed = true;
        sync(parent(&self.destination)).map_err(failed())
    }
}

impl Drop for StagedDir {
    fn drop(&mut self) {
        if !self.committed {
            // What cannot be removed now is removed by the next attempt.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

fn empty(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
        remove(entry.path())
    })
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    sync(path)
}
