//! Rewriting a model's folder, a block of rows at a time.
//!
//! It knows no model: the caller's rule names each tensor and says how to store it.

mod folder;
mod job;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use mlx_spark_array::{Array, Dtype, QuantFormat, Result, ensure};
use mlx_spark_io::safetensors::{Checkpoint, TensorInfo};
use mlx_spark_io::{StagedDir, io_error, read_json, require_space, sha256_file, write_atomic};
use serde::Serialize;
use serde_json::{Value, json};

use folder::Folder;
use job::Job;

const OP: &str = "convert";
const CONFIG_FILE: &str = "config.json";
const RECORD_FILE: &str = "conversion.json";
const RECORD_VERSION: u32 = 1;
/// Room for the headers, the indexes and the record.
const SPARE_BYTES: u64 = 16 << 20;

/// A lazy change to a tensor. The tensor is then read whole, so it should not be a huge one.
pub type Transform = Box<dyn FnOnce(Array) -> Result<Array>>;

/// What becomes of one tensor: it is transformed, then cast, then quantized.
#[derive(Default)]
pub struct Target {
    /// Its new name. A quantized `x.weight` is stored with `x.scales` and, if affine, `x.biases`.
    pub name: String,
    /// The subfolder that holds it, with shards and an index of its own; empty for the top.
    pub folder: String,
    /// A change to its values or layout.
    pub transform: Option<Transform>,
    /// The dtype to cast it to, if it is floating-point.
    pub dtype: Option<Dtype>,
    /// The format to pack it in. A tensor that the group size does not divide is left alone.
    pub quantization: Option<QuantFormat>,
}

impl Target {
    /// The tensor as it is, under `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// How far a conversion has come, in bytes converted or hashed.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The work done.
    pub done: u64,
    /// All of the work.
    pub total: u64,
}

/// What a conversion did. It is also written into the new folder, as `conversion.json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The bytes of tensors written.
    pub bytes: u64,
    /// The number of weights that they hold.
    pub weights: u64,
    /// The bits stored for each weight, counting scales, biases and what was not quantized.
    pub bits_per_weight: f64,
    /// How many tensors were quantized.
    pub quantized: usize,
    /// The new names of the tensors that were not.
    pub left_alone: Vec<String>,
    /// The old names of the tensors that the rule left out.
    pub dropped: Vec<String>,
    /// The SHA-256 of each source shard.
    pub source_sha256: BTreeMap<String, String>,
    /// The SHA-256 of each shard written.
    pub output_sha256: BTreeMap<String, String>,
}

/// A conversion of `source`, which is only read, into a new folder.
pub struct Conversion<'a> {
    source: &'a Checkpoint,
    destination: PathBuf,
    /// The `config.json` of each subfolder. The top's, under `""`, defaults to the source's. Each
    /// gains the `quantization` section that describes its tensors.
    pub configs: BTreeMap<String, Value>,
    /// The most tensor bytes in a shard, unless one tensor is larger; 5 GiB at first.
    pub shard_bytes: u64,
    /// About how many bytes of a tensor are read at a time; 32 MiB at first.
    pub block_bytes: usize,
}

impl<'a> Conversion<'a> {
    /// A conversion into `destination`, which must be absent or empty.
    pub fn new(source: &'a Checkpoint, destination: impl Into<PathBuf>) -> Self {
        let (destination, configs) = (destination.into(), BTreeMap::new());
        Self { source, destination, configs, shard_bytes: 5 << 30, block_bytes: 32 << 20 }
    }

    /// Asks `rule` about every tensor, checks the disk, and writes the folder, with copies of the
    /// source's tokenizer and other small files. A tensor with no target is left out.
    ///
    /// The folder appears only when it is complete. An error from `progress` stops the work.
    pub fn run(
        mut self,
        rule: &mut dyn FnMut(&TensorInfo) -> Result<Option<Target>>,
        progress: &mut dyn FnMut(Progress) -> Result<()>,
    ) -> Result<Report> {
        let staged = StagedDir::new(&self.destination)?;
        let (folders, mut report) = self.plan(rule)?;
        let companions = companions(self.source.path())?;
        let copied: u64 = companions.iter().map(|(_, bytes)| bytes).sum();
        require_space(staged.path(), report.bytes.saturating_add(copied + SPARE_BYTES))?;

        // Every byte written is also hashed, and so is every byte of the source.
        let source_bytes: u64 = self.source.tensors().map(TensorInfo::nbytes).sum();
        let mut meter = Progress { done: 0, total: source_bytes + 2 * report.bytes };
        let mut advance = |bytes: u64| {
            meter.done += bytes;
            progress(meter)
        };
        let mut configs = Vec::new();
        for (name, folder) in folders {
            let path = staged.path().join(&name);
            let config = self.configs.remove(&name).map(|config| folder.describe_in(config));
            configs.extend(config.transpose()?.map(|config| (path.join(CONFIG_FILE), config)));
            for (shard, hash) in folder.write(&self, &path, &mut advance)? {
                report
                    .output_sha256
                    .insert(Path::new(&name).join(shard).display().to_string(), hash);
            }
        }
        for (path, file) in self.source.files() {
            let name = path.file_name().unwrap_or_default().display().to_string();
            report.source_sha256.insert(name, sha256_file(path)?);
            advance(file.tensors().map(TensorInfo::nbytes).sum())?;
        }
        for (path, _) in &companions {
            let contents = fs::read(path).map_err(io_error(OP, path.display()))?;
            write_atomic(staged.path().join(path.file_name().unwrap_or_default()), &contents)?;
        }
        let mut record = json!(report);
        record["version"] = RECORD_VERSION.into();
        write_json(&staged.path().join(RECORD_FILE), &record)?;
        // Last, so that even the hidden folder of a killed conversion is not a model.
        configs.iter().rev().try_for_each(|(path, config)| write_json(path, config))?;
        staged.commit().map(|()| report)
    }

    /// Settles what will be written, without reading a tensor.
    fn plan(
        &mut self,
        rule: &mut dyn FnMut(&TensorInfo) -> Result<Option<Target>>,
    ) -> Result<(BTreeMap<String, Folder>, Report)> {
        let source_config = self.source.path().join(CONFIG_FILE);
        if !self.configs.contains_key("") && source_config.exists() {
            self.configs.insert(String::new(), read_json(source_config)?);
        }
        let mut folders = BTreeMap::<String, Folder>::new();
        let mut report = Report::default();
        for info in self.source.tensors() {
            let Some(target) = rule(info)? else {
                report.dropped.push(info.name.clone());
                continue;
            };
            let folder = target.folder.clone();
            let inside = Path::new(&folder).components().all(|c| matches!(c, Component::Normal(_)));
            ensure!(inside, OP, "the subfolder {folder:?} is not inside the destination");
            let job = Job::new(self.source, info, target).map_err(|e| e.context(&info.name))?;
            report.bytes += job.bytes();
            report.weights += job.weights;
            match job.format {
                Some(_) => report.quantized += 1,
                None => report.left_alone.push(job.outputs[0].name.clone()),
            }
            folders.entry(folder).or_default().add(job)?;
        }
        ensure!(!folders.is_empty(), OP, "{} has no tensor to keep", self.source.path().display());
        report.bits_per_weight = 8.0 * report.bytes as f64 / report.weights.max(1) as f64;
        Ok((folders, report))
    }
}

/// The files, with their sizes, that a model needs besides its weights and `config.json`: its
/// tokenizer, template, generation settings and licence. Code is not among them.
fn companions(source: &Path) -> Result<Vec<(PathBuf, u64)>> {
    const ENDINGS: [&str; 6] = [".json", ".jinja", ".txt", ".model", ".tiktoken", "LICENSE"];
    let mut files = Vec::new();
    if !source.is_dir() {
        return Ok(files);
    }
    for entry in fs::read_dir(source).map_err(io_error(OP, source.display()))? {
        let path = entry.map_err(io_error(OP, source.display()))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let rewritten =
            name.ends_with(".index.json") || [CONFIG_FILE, RECORD_FILE].contains(&&*name);
        if !rewritten && ENDINGS.iter().any(|ending| name.ends_with(ending)) && path.is_file() {
            let bytes = fs::metadata(&path).map_err(io_error(OP, path.display()))?.len();
            files.push((path, bytes));
        }
    }
    Ok(files)
}

fn write_json(path: &Path, value: &Value) -> Result<()> {
    write_atomic(path, format!("{value:#}\n").as_bytes())
}
