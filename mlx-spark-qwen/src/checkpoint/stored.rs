//! Supplying a model's parts from files, and noting each tensor that is used.

use std::collections::BTreeMap;
use std::mem;

use mlx_spark_array::{Array, Dtype, Error, QuantFormat, Result};
use mlx_spark_io::safetensors::{self, StoredDtype};
use mlx_spark_nn::{Embedding, Linear, Param, Projection, Table};
use mlx_spark_quant::{QuantizedEmbedding, QuantizedLinear};

use super::{Entry, LoadOptions, Part, layout};
use crate::config::{Config, Family};
use crate::error::invalid_file;
use crate::model::Parts;

enum Matrix {
    Dense(Array),
    Packed { codes: Array, scales: Array, biases: Array, format: QuantFormat },
}

pub(super) struct StoredParts<'a> {
    files: &'a safetensors::Checkpoint,
    config: &'a Config,
    /// By path. Each moves to `used` when the model asks for it.
    unused: BTreeMap<String, Entry>,
    used: BTreeMap<String, Entry>,
    /// Unless given, the first floating tensor settles it; the model asks for its embedding first.
    dtype: Option<Dtype>,
    published: bool,
}

impl<'a> StoredParts<'a> {
    pub fn new(
        files: &'a safetensors::Checkpoint,
        config: &'a Config,
        options: LoadOptions,
    ) -> Result<Self> {
        let mut unused = BTreeMap::new();
        for stored in files.tensors().cloned() {
            let path = layout::path_of(&stored.name, config.family);
            let part = Part::of(&path, config);
            let entry = Entry {
                stored,
                path,
                part,
                loaded: options.includes(part),
                matrix: None,
                format: None,
            };
            if let Some(twin) = unused.insert(entry.path.clone(), entry) {
                return Err(invalid_file(
                    files.path(),
                    format!("tensor {} is stored under two names", twin.path),
                ));
            }
        }
        let published = config.family == Family::Qwen35 && layout::is_published(files);
        Ok(Self { files, config, unused, used: BTreeMap::new(), dtype: options.dtype, published })
    }

    /// All the entries, unless the model left a tensor that has no known reason to be there.
    pub fn finish(mut self) -> Result<Vec<Entry>> {
        let unknown: Vec<_> =
            self.unused.values().filter(|entry| entry.part != Part::Redundant).collect();
        if let Some(first) = unknown.first() {
            let others = if unknown.len() > 1 {
                format!(" and {} more", unknown.len() - 1)
            } else {
                String::new()
            };
            let name = &first.stored.name;
            return Err(self
                .fault(format!("unknown tensor {name}{others}: config.json has no place for it")));
        }
        self.used.append(&mut self.unused);
        Ok(mem::take(&mut self.used).into_values().collect())
    }

    fn fault(&self, problem: String) -> Error {
        invalid_file(self.files.path(), problem)
    }

    /// The tensor at `path`, with MLX's axes, if it has `shape` and a dtype that passes `accepts`.
    fn take(&mut self, path: &str, shape: &[usize], accepts: fn(Dtype) -> bool) -> Result<Array> {
        let Some(entry) = self.unused.remove(path) else {
            let name = if self.published { layout::published_name(path) } else { path.to_owned() };
            return Err(
                self.fault(format!("tensor {name} is missing, though config.json calls for it"))
            );
        };
        let stored = &entry.stored;
        if !matches!(stored.dtype, StoredDtype::Native(dtype) if accepts(dtype)) {
            let (name, dtype) = (&stored.name, stored.dtype);
            return Err(self.fault(format!(
                "tensor {name} is {dtype}, which does not fit its place in the model"
            )));
        }
        let mut array = self.files.load(&stored.name)?;
        if self.published {
            array = layout::with_mlx_axes(path, array)?;
        }
        if array.shape() != shape {
            let (name, found) = (&stored.name, array.shape());
            return Err(self.fault(format!(
                "tensor {name} has shape {found:?}, but config.json implies {shape:?}"
            )));
        }
        self.used.insert(path.to_owned(), entry);
        Ok(array)
    }

    fn float(&mut self, path: &str, shape: &[usize]) -> Result<Array> {
        let array =
            self.take(path, shape, |dtype| matches!(dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32))?;
        if layout::keeps_precision(path) {
            return Ok(array);
        }
        array.astype(*self.dtype.get_or_insert(array.dtype()))
    }

    fn matrix(&mut self, module: &str, [rows, columns]: [usize; 2]) -> Result<Matrix> {
        let at = |name: &str| format!("{module}.{name}");
        let is_packed = self
            .unused
            .get(&at("weight"))
            .is_some_and(|entry| entry.stored.dtype == Dtype::U32.into());
        let format = self
            .config
            .quantization
            .as_ref()
            .filter(|_| is_packed)
            .map(|formats| formats.of(module));
        let matrix = match format {
            None if is_packed => {
                return Err(self.fault(format!(
                    "{module} is quantized, but config.json has no \"quantization\""
                )));
            }
            None => Matrix::Dense(self.float(&at("weight"), &[rows, columns])?),
            Some(QuantFormat { group_size, .. }) if !columns.is_multiple_of(group_size) => {
                return Err(self.fault(format!(
                    "{module} has {columns} columns, which groups of {group_size} cannot fill"
                )));
            }
            Some(format) => Matrix::Packed {
                codes: self.take(&at("weight"), &[rows, columns * format.bits / 32], |_| true)?,
                scales: self.float(&at("scales"), &[rows, columns / format.group_size])?,
                biases: self.float(&at("biases"), &[rows, columns / format.group_size])?,
                format,
            },
        };
        self.used
            .entry(at("weight"))
            .and_modify(|entry| (entry.matrix, entry.format) = (Some([rows, columns]), format));
        Ok(matrix)
    }
}

impl Parts for StoredParts<'_> {
    fn tensor(&mut self, path: &str, shape: &[usize]) -> Result<Param> {
        self.float(path, shape).map(Param::new)
    }

    fn projection(
        &mut self,
        path: &str,
        inputs: usize,
        outputs: usize,
        bias: bool,
    ) -> Result<Projection> {
        let matrix = self.matrix(path, [outputs, inputs])?;
        let bias = bias.then(|| self.float(&format!("{path}.bias"), &[outputs])).transpose()?;
        Ok(match matrix {
            Matrix::Dense(weight) => Projection::new(Linear::from_weights(weight, bias)),
            Matrix::Packed { codes, scales, biases, format } => Projection::new(
                QuantizedLinear::from_weights(codes, scales, Some(biases), bias, format)?,
            ),
        })
    }

    fn table(&mut self, path: &str, rows: usize, width: usize) -> Result<Table> {
        Ok(match self.matrix(path, [rows, width])? {
            Matrix::Dense(weight) => Table::new(Embedding::from_weights(weight)),
            Matrix::Packed { codes, scales, biases, format } => {
                Table::new(QuantizedEmbedding::from_weights(codes, scales, Some(biases), format)?)
            }
        })
    }

    fn has(&self, path: &str) -> bool {
        self.unused.keys().any(|unused| unused.split('.').next() == Some(path))
    }

    fn has_offset_norms(&self) -> bool {
        self.published
    }
}
