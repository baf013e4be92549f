//! A model's tensors, in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use mlx_spark_array::{Array, Result, bail, error};
use serde::Deserialize;

use super::{File, TensorInfo};
use crate::{Arrays, LOAD, io_error, read_json};

/// The file that says which shard holds each tensor.
pub const INDEX_FILE: &str = "model.safetensors.index.json";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The open files of a model. Every header has been checked, and no tensor has been read.
pub struct Checkpoint {
    path: PathBuf,
    shards: Vec<(PathBuf, File)>,
    /// The position in `shards` of each tensor's file.
    owners: BTreeMap<String, usize>,
}

impl Checkpoint {
    /// Opens one file; or a folder's shards, which must agree with its index; or, in a folder with no
    /// index, the files `model*.safetensors`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let index_path = path.join(INDEX_FILE);
        if !path.is_dir() {
            Self::from_files(path, vec![path.into()])
        } else if index_path.exists() {
            Self::from_index(path, &read_json(&index_path)?)
        } else {
            Self::from_files(path, model_files(path)?)
        }
    }

    fn from_files(path: &Path, files: Vec<PathBuf>) -> Result<Self> {
        let mut shards: Vec<(PathBuf, File)> = Vec::new();
        let mut owners = BTreeMap::new();
        for shard in files {
            let file = File::open(&shard)?;
            for TensorInfo { name, .. } in file.tensors() {
                if let Some(first) = owners.insert(name.clone(), shards.len()) {
                    let (first, second) = (shards[first].0.display(), shard.display());
                    bail!(Format, LOAD, "tensor {name} is in both {first} and {second}");
                }
            }
            shards.push((shard, file));
        }
        Ok(Self { path: path.into(), shards, owners })
    }

    fn from_index(folder: &Path, Index { weight_map }: &Index) -> Result<Self> {
        let index = folder.join(INDEX_FILE);
        let fault = |problem: String| error!(Format, LOAD, "{}: {problem}", index.display());
        let names: BTreeSet<&String> = weight_map.values().collect();
        for name in &names {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(fault(format!("the shard {name:?} is not inside the folder")));
            }
            if !folder.join(name).exists() {
                return Err(fault(format!("the shard {name} is missing; download it again")));
            }
        }
        let checkpoint = Self::from_files(folder, names.iter().map(|n| folder.join(n)).collect())?;
        for (tensor, shard) in weight_map {
            let owner = checkpoint.owners.get(tensor).map(|&owner| &checkpoint.shards[owner].0);
            if owner != Some(&folder.join(shard)) {
                return Err(fault(format!("lists tensor {tensor} in {shard}, which lacks it")));
            }
        }
        match checkpoint.owners.keys().find(|tensor| !weight_map.contains_key(*tensor)) {
            Some(tensor) => Err(fault(format!("does not list tensor {tensor}, which a shard has"))),
            None => Ok(checkpoint),
        }
    }

    /// The folder or file that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each shard, with its path.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &File)> {
        self.shards.iter().map(|(path, file)| (path.as_path(), file))
    }

    /// Every tensor, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = &TensorInfo> {
        self.owners.keys().filter_map(|name| self.get(name))
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&TensorInfo> {
        self.shards[*self.owners.get(name)?].1.get(name)
    }

    /// The tensor called `name`, to be read when it is evaluated.
    pub fn load(&self, name: &str) -> Result<Array> {
        self.owner(name)?.load(name)
    }

    /// Part of a tensor's first axis. Evaluating it reads only those rows.
    pub fn load_rows(&self, name: &str, rows: Range<usize>) -> Result<Array> {
        self.owner(name)?.load_rows(name, rows)
    }

    /// Every tensor, each to be read when it is evaluated.
    pub fn load_all(&self) -> Result<Arrays> {
        self.owners.keys().map(|name| Ok((name.clone(), self.load(name)?))).collect()
    }

    fn owner(&self, name: &str) -> Result<&File> {
        match self.owners.get(name) {
            Some(&owner) => Ok(&self.shards[owner].1),
            None => bail!(Format, LOAD, "{}: has no tensor {name}", self.path.display()),
        }
    }
}

fn model_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(io_error(LOAD, folder.display()))? {
        let entry = entry.map_err(io_error(LOAD, folder.display()))?;
        let name = entry.file_name();
        if name.to_str().is_some_and(|n| n.starts_with("model") && n.ends_with(".safetensors")) {
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        bail!(Io, LOAD, "{} has neither model.safetensors nor {INDEX_FILE}", folder.display());
    }
    files.sort();
    Ok(files)
}
