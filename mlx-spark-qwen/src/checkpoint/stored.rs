//! Supplying a model's parts from files, and noting each tensor that is used.

use std::collections::BTreeMap;

use mlx_spark_array::{Array, Dtype, Error, Result};
use mlx_spark_io::safetensors::{self, StoredDtype, TensorInfo};
use mlx_spark_nn::{Embedding, Linear, Param, Projection, Table};
use mlx_spark_quant::{QuantizedEmbedding, QuantizedLinear};

use super::floats::FloatLinear;
use super::matrix::Matrix;
use super::{Entry, LoadOptions, Packing, Part, layout};
use crate::config::{Config, Family, Quantization};
use crate::error::invalid_file;
use crate::model::Parts;

pub(super) struct StoredParts<'a> {
    files: &'a safetensors::Checkpoint,
    pub quantization: Option<&'a Quantization>,
    /// By path. Each moves to `used` when the model asks for it.
    unused: BTreeMap<String, Entry>,
    used: BTreeMap<String, Entry>,
    /// Unless given, the first floating tensor settles it; the model asks for its embedding first.
    dtype: Option<Dtype>,
    published: bool,
}

pub(super) fn is_float(dtype: StoredDtype) -> bool {
    matches!(dtype, StoredDtype::Native(Dtype::BF16 | Dtype::F16 | Dtype::F32))
}

impl<'a> StoredParts<'a> {
    /// The tensors of `files`. With a `prefix`, they are one part of a model in MLX's layout, and
    /// are named as if it were the whole.
    pub fn new(
        files: &'a safetensors::Checkpoint,
        prefix: Option<&str>,
        config: &'a Config,
        options: LoadOptions,
    ) -> Result<Self> {
        let mut unused = BTreeMap::new();
        for stored in files.tensors().cloned() {
            let name = &stored.name;
            let path = prefix.map_or_else(
                || layout::path_of(name, config.family),
                |prefix| format!("{prefix}.{name}"),
            );
            let part = Part::of(&path, config);
            let entry = Entry {
                stored,
                path,
                part,
                loaded: options.includes(part),
                matrix: None,
                packing: None,
            };
            if let Some(twin) = unused.insert(entry.path.clone(), entry) {
                let problem = format!("tensor {} is stored under two names", twin.path);
                return Err(invalid_file(files.path(), problem));
            }
        }
        Ok(Self {
            files,
            quantization: config.quantization.as_ref(),
            unused,
            used: BTreeMap::new(),
            dtype: options.dtype,
            published: prefix.is_none()
                && config.family == Family::Qwen35
                && layout::is_published(files),
        })
    }

    /// All the entries, unless the model left a tensor that has no known reason to be there.
    pub fn finish(mut self) -> Result<Vec<Entry>> {
        let mut unknown = self.unused.values().filter(|entry| entry.part != Part::Redundant);
        if let Some(Entry { stored: TensorInfo { name, .. }, .. }) = unknown.next() {
            let others = match unknown.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let problem = format!("unknown tensor {name}{others}: config.json has no place for it");
            return Err(self.fault(problem));
        }
        self.used.append(&mut self.unused);
        Ok(self.used.into_values().collect())
    }

    pub fn fault(&self, problem: String) -> Error {
        invalid_file(self.files.path(), problem)
    }

    /// What the header says of the tensor at `path`, if it is there to take.
    pub fn peek(&self, path: &str) -> Option<&TensorInfo> {
        self.unused.get(path).map(|entry| &entry.stored)
    }

    /// The tensor at `path`, with MLX's axes, if it has `shape` and a dtype that passes `accepts`.
    pub fn take(
        &mut self,
        path: &str,
        shape: &[usize],
        accepts: fn(StoredDtype) -> bool,
    ) -> Result<Array> {
        let Some(entry) = self.unused.remove(path) else {
            let name = if self.published { layout::published_name(path) } else { path.to_owned() };
            return Err(self.fault(format!("tensor {name} is missing, though the model needs it")));
        };
        let TensorInfo { name, dtype, .. } = &entry.stored;
        if !accepts(*dtype) {
            return Err(
                self.fault(format!("tensor {name} is {dtype}, which is not supported there"))
            );
        }
        let mut array = self.files.load(name)?;
        if self.published {
            array = layout::with_mlx_axes(path, array)?;
        }
        if array.shape() != shape {
            let problem =
                format!("has shape {:?}, but config.json implies {shape:?}", array.shape());
            return Err(self.fault(format!("tensor {name} {problem}")));
        }
        self.used.insert(path.to_owned(), entry);
        Ok(array)
    }

    /// A floating tensor, in the model's dtype.
    pub fn float(&mut self, path: &str, shape: &[usize]) -> Result<Array> {
        let array = self.take(path, shape, is_float)?;
        if layout::keeps_precision(path) {
            return Ok(array);
        }
        array.astype(*self.dtype.get_or_insert(array.dtype()))
    }

    pub fn note_matrix(&mut self, path: &str, shape: [usize; 2], packing: Option<Packing>) {
        if let Some(entry) = self.used.get_mut(path) {
            (entry.matrix, entry.packing) = (Some(shape), packing);
        }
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
            Matrix::Affine(weight) => Projection::new(QuantizedLinear::new(weight, bias)?),
            Matrix::Floats(weight) => {
                Projection::new(FloatLinear::new(weight, bias, self.dtype.unwrap_or(Dtype::BF16))?)
            }
        })
    }

    fn table(&mut self, path: &str, rows: usize, width: usize) -> Result<Table> {
        match self.matrix(path, [rows, width])? {
            Matrix::Dense(weight) => Ok(Table::new(Embedding::from_weights(weight))),
            Matrix::Affine(weight) => Ok(Table::new(QuantizedEmbedding::new(weight)?)),
            Matrix::Floats(_) => Err(self.fault(format!(
                "{path} is an embedding in FP8 or NVFP4, which is not implemented"
            ))),
        }
    }

    fn has(&self, path: &str) -> bool {
        self.unused.keys().any(|unused| unused.split('.').next() == Some(path))
    }

    fn has_offset_norms(&self) -> bool {
        self.published
    }
}
