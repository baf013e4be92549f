//! One folder of shards, with its index and the description of its quantization.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use mlx_spark_array::{QuantFormat, Result, bail, ensure};
use mlx_spark_io::safetensors::{INDEX_FILE, Writer};
use mlx_spark_io::{io_error, sha256_file};
use serde_json::{Value, json};

use super::{Conversion, Job, OP, write_json};

#[derive(Default)]
pub(super) struct Folder {
    jobs: Vec<Job>,
    names: HashSet<String>,
}

impl Folder {
    pub fn add(&mut self, job: Job) -> Result<()> {
        for output in &job.outputs {
            let name = &output.name;
            ensure!(self.names.insert(name.clone()), OP, "two tensors would be named {name}");
        }
        self.jobs.push(job);
        Ok(())
    }

    /// Adds the section that mlx-lm reads: the format of most layers, and that of each other one.
    pub fn describe_in(&self, mut config: Value) -> Result<Value> {
        let Some(fields) = config.as_object_mut() else {
            bail!(Format, OP, "config.json must hold a JSON object");
        };
        let layers: Vec<_> = self.jobs.iter().filter_map(Job::layer).collect();
        let users = |format: &QuantFormat| layers.iter().filter(|layer| layer.1 == *format).count();
        let Some(usual) = layers.iter().map(|layer| layer.1).max_by_key(users) else {
            return Ok(config);
        };
        let mut section = describe(usual);
        for &(path, format) in layers.iter().filter(|layer| layer.1 != usual) {
            section[path] = describe(format);
        }
        fields.insert("quantization".into(), section.clone());
        fields.insert("quantization_config".into(), section);
        Ok(config)
    }

    /// Writes the shards and the index into `path`, and gives the name and hash of each shard.
    pub fn write(
        self,
        conversion: &Conversion,
        path: &Path,
        advance: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Vec<(String, String)>> {
        fs::create_dir_all(path).map_err(io_error(OP, path.display()))?;
        let totals = json!({
            "total_size": self.jobs.iter().map(Job::bytes).sum::<u64>(),
            "total_parameters": self.jobs.iter().map(|job| job.weights).sum::<u64>(),
        });
        let shards = shards(self.jobs, conversion.shard_bytes);
        let count = shards.len();
        let metadata = [("format".into(), "mlx".into())].into();
        let mut weight_map = BTreeMap::new();
        let mut hashes = Vec::new();
        for (number, (bytes, jobs)) in (1..).zip(shards) {
            let file = match count {
                1 => "model.safetensors".into(),
                _ => format!("model-{number:05}-of-{count:05}.safetensors"),
            };
            let tensors: Vec<_> = jobs.iter().flat_map(|job| job.outputs.clone()).collect();
            weight_map.extend(tensors.iter().map(|tensor| (tensor.name.clone(), file.clone())));
            let mut writer = Writer::create(&path.join(&file), tensors, &metadata)?;
            jobs.into_iter().try_for_each(|job| job.run(conversion, &mut writer, advance))?;
            writer.finish()?;
            let hash = sha256_file(path.join(&file))?;
            hashes.push((file, hash));
            advance(bytes)?;
        }
        write_json(
            &path.join(INDEX_FILE),
            &json!({ "metadata": totals, "weight_map": weight_map }),
        )?;
        Ok(hashes)
    }
}

fn describe(QuantFormat { mode, bits, group_size }: QuantFormat) -> Value {
    json!({ "group_size": group_size, "bits": bits, "mode": format!("{mode:?}").to_lowercase() })
}

/// Runs of jobs that write at most `limit` bytes, each with its size.
fn shards(jobs: Vec<Job>, limit: u64) -> Vec<(u64, Vec<Job>)> {
    let mut shards: Vec<(u64, Vec<Job>)> = Vec::new();
    for job in jobs {
        match shards.last_mut() {
            Some((bytes, shard)) if *bytes + job.bytes() <= limit => {
                *bytes += job.bytes();
                shard.push(job);
            }
            _ => shards.push((job.bytes(), vec![job])),
        }
    }
    shards
}
