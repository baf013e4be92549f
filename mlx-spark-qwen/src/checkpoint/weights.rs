//! Operations on all of a model's weights.

use std::path::Path;

use mlx_spark_array::{Array, Device, Error, Result};
use mlx_spark_io::safetensors::{self, Metadata};
use mlx_spark_io::write_atomic;
use mlx_spark_nn::{Embedding, Linear, ModuleExt};
use mlx_spark_quant::{QuantizedEmbedding, QuantizedLinear, quantize_module};
use serde_json::Value;

use super::floats::FloatLinear;
use super::{Recipe, layout};
use crate::axes::dims;
use crate::config::Quantization;
use crate::error::{invalid, out_of_memory};
use crate::model::Model;

impl Model {
    /// The bytes that the parameters take in memory.
    pub fn weight_bytes(&self) -> usize {
        self.parameters().values().map(Array::nbytes).sum()
    }

    /// Reads or computes the parameters now, one at a time, so that none is held twice. A model
    /// that cannot fit is refused first. `progress` is told the bytes done.
    pub fn materialize(&self, progress: &mut dyn FnMut(usize)) -> Result<()> {
        let parameters = self.parameters();
        let needed: usize =
            parameters.values().filter(|value| !value.is_evaluated()).map(Array::nbytes).sum();
        let backend = Device::current().backend()?;
        let device = backend.info()?.name;
        let available = backend.memory().limit.saturating_sub(backend.memory().active);
        if needed > available {
            let remedy = if self.config.quantization.is_some() {
                "close other programs, or use fewer bits or a smaller model"
            } else {
                "`mlx-spark convert -q` writes a 4-bit copy, and needs little memory to do so"
            };
            let (needed, available) = (needed as f64 / 1e9, available as f64 / 1e9);
            return Err(out_of_memory(format!(
                "the weights need {needed:.2} GB of memory, \
                 but {available:.2} GB is available on {device}; {remedy}"
            )));
        }
        let mut done = 0;
        for (path, value) in &parameters {
            value.eval().map_err(|error| error.context(path))?;
            done += value.nbytes();
            progress(done);
        }
        backend.clear_cache();
        Ok(())
    }

    /// Quantizes, lazily, the matrices that `convert` would.
    pub fn quantize(&mut self, recipe: impl Into<Recipe>) -> Result<()> {
        if self.config.quantization.is_some() || self.has_float_codes() {
            return Err(already_quantized());
        }
        let recipe = recipe.into();
        let dense =
            self.find::<Linear>().into_iter().map(|(path, layer)| (path, layer.weight.get()));
        let tables =
            self.find::<Embedding>().into_iter().map(|(path, table)| (path, table.weight.get()));
        let shapes = dense
            .chain(tables)
            .map(|(path, weight)| Ok((path, dims(&weight)?)))
            .collect::<Result<_>>()?;
        let mut modules = recipe.plan(&shapes, self.config.tied_embedding)?;
        quantize_module(self, &mut |path| modules.get(path).copied())?;
        modules.retain(|_, format| *format != recipe.base());
        self.config.quantization = Some(Quantization { default: recipe.base(), modules });
        Ok(())
    }

    fn has_float_codes(&self) -> bool {
        !self.find::<FloatLinear>().is_empty()
    }

    /// Writes `config.json` and `model.safetensors` into an existing folder, in MLX's layout.
    pub fn save(&self, folder: &Path) -> Result<()> {
        if self.has_float_codes() {
            return Err(invalid(
                "MLX's layout has no place for FP8 or NVFP4 weights; convert the checkpoint",
            ));
        }
        let mut parameters = self.parameters();
        for (path, value) in parameters.iter_mut().filter(|_| self.has_offset_norms()) {
            *value = layout::with_whole_gain(path, value.clone())?;
        }
        let metadata = Metadata::from([("format".into(), "mlx".into())]);
        safetensors::save(folder.join("model.safetensors"), &parameters, &metadata)?;
        let mut config = Value::Object(self.config.json().clone());
        if let Some(Quantization { default, .. }) = self.config.quantization {
            // The layers know best: some may have been replaced since the model was loaded.
            let layers = self
                .find::<QuantizedLinear>()
                .into_iter()
                .map(|(path, layer)| (path, layer.weight().format));
            let tables = self
                .find::<QuantizedEmbedding>()
                .into_iter()
                .map(|(path, table)| (path, table.weight().format));
            let modules = layers.chain(tables).filter(|(_, format)| *format != default).collect();
            config["quantization"] = Quantization { default, modules }.to_json();
        }
        write_atomic(folder.join("config.json"), format!("{config:#}\n").as_bytes())
    }
}

pub(super) fn already_quantized() -> Error {
    invalid("the model is already quantized; start from the original weights")
}
