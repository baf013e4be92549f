//! Opening a model folder, with every tensor accounted for.

mod convert;
mod floats;
mod layout;
mod matrix;
mod recipe;
mod stored;
mod weights;

use std::path::Path;

use mlx_spark_array::{Dtype, Result};
use mlx_spark_io::read_json;
use mlx_spark_io::safetensors::{self, TensorInfo};

pub use convert::ConvertOptions;
pub use layout::Part;
pub use matrix::Packing;
pub use recipe::Recipe;
use stored::StoredParts;

use crate::config::{Config, Quantization};
use crate::error::invalid;
use crate::hub::locate;
use crate::json::Fields;
use crate::model::{MTP, Model, Mtp};
use crate::text::Tokenizer;

/// What to load, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    /// The dtype to compute in; by default that of the stored embedding.
    pub dtype: Option<Dtype>,
    /// Whether to load the vision tower, if the checkpoint has one.
    pub vision: bool,
    /// Whether to load the multi-token prediction layer, if the checkpoint has one.
    pub mtp: bool,
}

impl LoadOptions {
    /// Everything that the checkpoint has, in its own dtype.
    pub const ALL: Self = Self { dtype: None, vision: true, mtp: true };

    fn includes(&self, part: Part) -> bool {
        match part {
            Part::Language => true,
            Part::Vision => self.vision,
            Part::Mtp => self.mtp,
            Part::Redundant => false,
        }
    }
}

/// One tensor of a checkpoint, and what becomes of it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name, dtype and shape in the file.
    pub stored: TensorInfo,
    /// Its path among the model's parameters.
    pub path: String,
    /// The part that it belongs to.
    pub part: Part,
    /// Whether it is loaded, rather than excluded by the options.
    pub loaded: bool,
    /// For the weight of a projection or an embedding: the rows and columns of the matrix.
    pub matrix: Option<[usize; 2]>,
    /// For such a weight, if it is compressed: how.
    pub packing: Option<Packing>,
}

impl Entry {
    /// The path of the module that holds it.
    pub fn module(&self) -> &str {
        self.path.rsplit_once('.').map_or("", |(module, _)| module)
    }

    /// Whether it holds scales, or their biases, for another tensor.
    pub fn is_scale(&self) -> bool {
        let name = self.path.rsplit('.').next().unwrap_or_default();
        name.contains("scale") || name == "biases"
    }
}

/// A model folder whose configuration and headers agree. No weight has been read.
pub struct Checkpoint {
    files: safetensors::Checkpoint,
    entries: Vec<Entry>,
    model: Model,
}

impl Checkpoint {
    /// Opens a folder, or a hub name in the local cache. A tensor that is missing, unknown or of
    /// the wrong shape is an error, even in a part that `options` exclude.
    pub fn open(model: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        if let Some(dtype) =
            options.dtype.filter(|dtype| !matches!(dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32))
        {
            return Err(invalid(format!(
                "a model computes in bfloat16, float16 or float32, not {dtype}"
            )));
        }
        let folder = locate(model)?;
        let config = Config::read(&folder)?;
        let files = safetensors::Checkpoint::open(&folder)?;
        let mut parts = StoredParts::new(&files, None, &config, options)?;
        let mut model = Model::assemble(config.clone(), &mut parts)?;
        let entries = parts.finish()?;
        model.mtp.take_if(|_| !options.mtp);
        model.tower.take_if(|_| !options.vision);
        Ok(Self { files, entries, model })
    }

    /// The folder, with a hub name resolved.
    pub fn folder(&self) -> &Path {
        self.files.path()
    }

    /// The architecture.
    pub fn config(&self) -> &Config {
        self.model.config()
    }

    /// Every tensor in the files, in the order of their paths.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether the files hold `part`.
    pub fn has(&self, part: Part) -> bool {
        self.entries.iter().any(|entry| entry.part == part)
    }

    /// The model, whose weights are read when they are first needed or by [`Model::materialize`].
    pub fn into_model(self) -> Model {
        self.model
    }
}

impl Model {
    /// Takes its MTP layer from a folder that holds only that, as mlx-community publishes it.
    pub fn attach_mtp(&mut self, mtp: impl AsRef<Path>) -> Result<()> {
        let folder = locate(mtp)?;
        let file = folder.join("config.json");
        let json = read_json(&file)?;
        let fields = Fields::new(&file, &json);
        fields.require("model_type", "qwen3_5_mtp")?;
        if self.has_offset_norms() || !self.config.mtp {
            return Err(invalid(
                "an MTP folder fits only a model in MLX's layout \
                 whose config.json announces that layer",
            ));
        }
        let mut config = self.config.clone();
        config.quantization =
            Quantization::parse(&fields)?.map(|Quantization { default, modules }| Quantization {
                default,
                modules: modules
                    .into_iter()
                    .map(|(path, format)| (format!("{MTP}.{path}"), format))
                    .collect(),
            });
        let files = safetensors::Checkpoint::open(&folder)?;
        let options = LoadOptions { dtype: Some(self.dtype()?), ..LoadOptions::ALL };
        let mut parts = StoredParts::new(&files, Some(MTP), &config, options)?;
        let mtp = Mtp::assemble(&mut parts, &config)?;
        parts.finish()?;
        self.mtp = Some(mtp);
        Ok(())
    }
}

/// Loads a model from a folder, or from a hub name in the local cache.
pub fn load_model(model: impl AsRef<Path>, options: LoadOptions) -> Result<Model> {
    let model = Checkpoint::open(model, options)?.into_model();
    model.materialize(&mut |_| {})?;
    Ok(model)
}

/// Loads all of a model, and its tokenizer.
pub fn load(model: impl AsRef<Path>) -> Result<(Model, Tokenizer)> {
    let folder = locate(model)?;
    Config::read(&folder)?;
    let tokenizer = Tokenizer::read(&folder)?;
    Ok((load_model(&folder, LoadOptions::ALL)?, tokenizer))
}
