//! Rewriting a checkpoint in MLX's layout, a block of rows at a time.

use std::collections::BTreeMap;
use std::path::Path;

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_io::safetensors::TensorInfo;
use mlx_spark_nn::{LinearMap, ModuleExt};
use mlx_spark_quant::{Conversion, Progress, Target, Transform};
use serde_json::Value;

use super::floats::FloatLinear;
use super::weights::already_quantized;
use super::{Checkpoint, Recipe, layout};

/// What [`Checkpoint::convert`] changes besides the layout.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConvertOptions {
    /// How to quantize the matrices.
    pub recipe: Option<Recipe>,
    /// The dtype of scales and of tensors that are not quantized.
    pub dtype: Option<Dtype>,
}

impl Checkpoint {
    /// Writes the loaded parts into the new folder `destination`, with the tokenizer's files. The
    /// folder appears only once it is complete. FP8 and NVFP4 matrices are expanded first.
    /// `progress` is told the work done and its total.
    pub fn convert(
        self,
        destination: &Path,
        options: ConvertOptions,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        if options.recipe.is_some() && self.config().quantization.is_some() {
            return Err(already_quantized());
        }
        let mut conversion = Conversion::new(&self.files, destination);
        conversion.configs.insert(String::new(), self.converted_config(options.dtype));
        let mut targets = self.targets(options)?;
        // Otherwise its parameters would keep alive each matrix that has been expanded.
        drop(self.model);
        let mut rule = |stored: &TensorInfo| Ok(targets.remove(&stored.name));
        let mut report = |Progress { done, total }| {
            progress(done, total);
            Ok(())
        };
        conversion.run(&mut rule, &mut report).map(drop)
    }

    /// What becomes of each tensor that is kept, by its stored name.
    fn targets(&self, options: ConvertOptions) -> Result<BTreeMap<String, Target>> {
        let loaded = || self.entries.iter().filter(|entry| entry.loaded);
        let shapes =
            loaded().filter_map(|entry| Some((entry.module().to_owned(), entry.matrix?))).collect();
        let plan = options
            .recipe
            .map(|recipe| recipe.plan(&shapes, self.config().tied_embedding))
            .transpose()?
            .unwrap_or_default();
        let expanded: BTreeMap<_, _> = self.model.find::<FloatLinear>().into_iter().collect();

        let mut targets = BTreeMap::new();
        for entry in
            loaded().filter(|entry| !(entry.is_scale() && expanded.contains_key(entry.module())))
        {
            let mut target = Target::new(&entry.path);
            target.dtype = options.dtype.filter(|_| !layout::keeps_precision(&entry.path));
            if entry.matrix.is_some() {
                target.name = format!("{}.weight", entry.module());
                target.quantization = plan.get(entry.module()).copied();
                if let Some(layer) = expanded.get(entry.module()) {
                    let dense = layer.to_dense()?.weight.get();
                    target.transform = Some(Box::new(|_| Ok(dense)));
                }
            } else if self.model.has_offset_norms() {
                target.transform = Some(to_mlx_layout(entry.path.clone(), target.dtype));
            }
            targets.insert(entry.stored.name.clone(), target);
        }
        Ok(targets)
    }

    /// The configuration, without what it said of the old weights.
    fn converted_config(&self, dtype: Option<Dtype>) -> Value {
        let mut fields = self.config().json().clone();
        if self.config().quantization.is_none() {
            fields.shift_remove("quantization_config");
        }
        let mut config = Value::Object(fields);
        for pointer in ["/dtype", "/torch_dtype", "/text_config/dtype", "/text_config/torch_dtype"]
        {
            if let Some((field, dtype)) = config.pointer_mut(pointer).zip(dtype) {
                *field = dtype.name().into();
            }
        }
        config
    }
}

/// The cast comes first, so that a norm's gain is rounded only to the new dtype.
fn to_mlx_layout(path: String, dtype: Option<Dtype>) -> Transform {
    Box::new(move |value: Array| {
        let value = value.astype(dtype.unwrap_or(value.dtype()))?;
        layout::with_whole_gain(&path, layout::with_mlx_axes(&path, value)?)
    })
}
