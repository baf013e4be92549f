//! Finding a model on this machine: a folder, or a name in the Hugging Face cache.
//!
//! Nothing here uses the network.

use std::env;
use std::path::{Path, PathBuf};

use mlx_spark_array::Result;

use crate::error::{invalid, not_found};
use crate::json::read_text;

/// One repository's place in the cache that Hugging Face's own clients use.
#[derive(Clone, Debug)]
pub struct CachedRepo {
    root: PathBuf,
}

impl CachedRepo {
    /// The place of `name`, which is `OWNER/MODEL`. It need not exist yet.
    pub fn new(name: &str) -> Result<Self> {
        if name.split('/').count() != 2 || !is_plain_path(name) {
            return Err(invalid(format!("'{name}' is not a hub name of the form OWNER/MODEL")));
        }
        Ok(Self { root: cache_root().join(format!("models--{}", name.replace('/', "--"))) })
    }

    /// The folder of file contents, each named by its hash.
    pub fn blobs(&self) -> PathBuf {
        self.root.join("blobs")
    }

    /// The folder that shows the repository at `commit`.
    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// The file that records which commit a branch or tag resolved to.
    pub fn reference(&self, revision: &str) -> PathBuf {
        self.root.join("refs").join(revision)
    }

    /// The snapshot of `revision`. With none given: that of `main`, or else the only one.
    fn find(&self, revision: Option<&str>) -> Option<PathBuf> {
        let wanted = revision.unwrap_or("main");
        let commit = read_text(&self.reference(wanted)).unwrap_or_else(|_| wanted.to_owned());
        let snapshot = self.snapshot(commit.trim());
        if is_plain_path(commit.trim()) && snapshot.is_dir() {
            return Some(snapshot);
        }
        let mut all = self.root.join("snapshots").read_dir().ok()?.flatten();
        let only = all.next().filter(|_| revision.is_none() && all.next().is_none())?;
        Some(only.path())
    }
}

/// Whether `path` is made of plain names, and so stays inside any folder that it is joined to.
pub fn is_plain_path(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.chars().all(plain))
}

/// The cache's folder: `HF_HUB_CACHE`, `$HF_HOME/hub`, or `huggingface/hub` in the user's cache.
pub fn cache_root() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("HF_HUB_CACHE").or_else(|| Some(variable("HF_HOME")?.join("hub"))).unwrap_or_else(
        || {
            let home = || env::home_dir().unwrap_or_default().join(".cache");
            variable("XDG_CACHE_HOME").unwrap_or_else(home).join("huggingface/hub")
        },
    )
}

/// The folder of `model`, which is a path, or `OWNER/MODEL[@REVISION]` in the local cache.
pub fn locate(model: impl AsRef<Path>) -> Result<PathBuf> {
    let path = model.as_ref();
    let shown = path.display();
    if path.is_dir() {
        return Ok(path.to_owned());
    }
    if path.exists() {
        return Err(invalid(format!("{shown} is a file; give the folder that holds config.json")));
    }
    let text = path.to_string_lossy();
    let (name, revision) = text.split_once('@').map_or((&*text, None), |(n, r)| (n, Some(r)));
    let repo = CachedRepo::new(name).ok().filter(|_| revision.is_none_or(is_plain_path));
    let repo = repo.ok_or_else(|| not_found(format!("the model folder {shown} does not exist")))?;
    repo.find(revision).ok_or_else(|| {
        let flag = revision.map(|revision| format!(" --revision {revision}")).unwrap_or_default();
        not_found(format!(
            "{shown} is neither a folder nor a model in {}; \
             if it is a hub name, run `mlx-spark download {name}{flag}` first",
            cache_root().display()
        ))
    })
}
