//! Operations on all of a model's weights.

use std::collections::BTreeMap;
use std::path::Path;

use mlx_spark_array::{Array, Device, QuantFormat, QuantMode, Result};
use mlx_spark_io::safetensors::{self, Metadata};
use mlx_spark_io::write_atomic;
use mlx_spark_nn::ModuleExt;
use mlx_spark_quant::quantize_module;
use serde_json::Value;

use super::convert::is_quantized_by_default;
use super::layout;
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
            let remedy = match self.config().quantization {
                None => {
                    "`mlx-spark convert -q` writes a 4-bit copy, under a third of the size of bfloat16, in little memory"
                }
                Some(_) => "close other programs, or use fewer bits or a smaller model",
            };
            let (needed, available) = (needed as f64 / 1e9, available as f64 / 1e9);
            return Err(out_of_memory(format!(
                "the weights need {needed:.2} GB of memory, but {available:.2} GB is available on {device}; {remedy}"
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
    pub fn quantize(&mut self, format: QuantFormat) -> Result<()> {
        self.check_quantizable(format)?;
        let parameters = self.parameters();
        quantize_module(self, &mut |path: &str| {
            let columns = *parameters.get(&format!("{path}.weight"))?.shape().last()?;
            is_quantized_by_default(path, columns, format).then_some(format)
        })?;
        self.config.quantization = Some(Quantization { default: format, modules: BTreeMap::new() });
        Ok(())
    }

    pub(super) fn check_quantizable(&self, format: QuantFormat) -> Result<()> {
        if self.config.quantization.is_some() {
            return Err(invalid("the model is already quantized; start from the original weights"));
        }
        if format.mode != QuantMode::Affine {
            return Err(invalid(format!(
                "models load only in affine quantization, not {:?}",
                format.mode
            )));
        }
        format.validate("quantize")
    }

    /// Writes `config.json` and `model.safetensors` into an existing folder, in MLX's layout.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let mut parameters = self.parameters();
        for (path, value) in parameters.iter_mut().filter(|_| self.has_offset_norms()) {
            *value = layout::with_whole_gain(path, value.clone())?;
        }
        let metadata = Metadata::from([("format".into(), "mlx".into())]);
        safetensors::save(folder.join("model.safetensors"), &parameters, &metadata)?;
        let mut config = Value::Object(self.config.json().clone());
        if let Some(quantization) = &self.config.quantization {
            config["quantization"] = quantization.to_json();
        }
        write_atomic(folder.join("config.json"), format!("{config:#}\n").as_bytes())
    }
}
