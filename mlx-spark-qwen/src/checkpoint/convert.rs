//! Rewriting a checkpoint in MLX's layout, a block of rows at a time.

use std::collections::BTreeMap;
use std::path::Path;

use mlx_spark_array::{Array, Dtype, QuantFormat, Result};
use mlx_spark_io::safetensors::TensorInfo;
use mlx_spark_quant::{Conversion, Progress, Target};
use serde_json::Value;

use super::{Checkpoint, Entry, layout};
use crate::model::TOWER;

/// What [`Checkpoint::convert`] changes besides the layout.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConvertOptions {
    /// The format to quantize matrices to.
    pub format: Option<QuantFormat>,
    /// The dtype of scales and of tensors that are not quantized.
    pub dtype: Option<Dtype>,
}

/// Whether the matrix of the module at `path` is quantized. The tower and the recurrent layers'
/// two gate projections are small, and their errors reach far.
pub(super) fn is_quantized_by_default(path: &str, columns: usize, format: QuantFormat) -> bool {
    let is_gate = path.ends_with(".in_proj_a") || path.ends_with(".in_proj_b");
    !is_gate && !path.starts_with(TOWER) && columns.is_multiple_of(format.group_size)
}

impl Checkpoint {
    /// Writes the loaded parts into the new folder `destination`, with the tokenizer's files. The
    /// folder appears only once it is complete. `progress` is told the work done and its total.
    pub fn convert(
        &self,
        destination: &Path,
        options: ConvertOptions,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        if let Some(format) = options.format {
            self.model.check_quantizable(format)?;
        }
        let entries: BTreeMap<_, _> =
            self.entries.iter().map(|entry| (&entry.stored.name, entry)).collect();
        let mut rule = |stored: &TensorInfo| {
            let entry = entries[&stored.name];
            Ok(entry.loaded.then(|| self.target(entry, options)))
        };
        let mut conversion = Conversion::new(&self.files, destination);
        conversion.configs.insert(String::new(), self.converted_config(options.dtype));
        conversion.run(&mut rule, &mut |Progress { done, total }| {
            progress(done, total);
            Ok(())
        })?;
        Ok(())
    }

    fn target(&self, entry: &Entry, options: ConvertOptions) -> Target {
        let path = entry.path.clone();
        let dtype = options.dtype.filter(|_| !layout::keeps_precision(&path));
        let module = path.trim_end_matches(".weight");
        let quantization = options.format.filter(|&format| {
            entry
                .matrix
                .is_some_and(|[_, columns]| is_quantized_by_default(module, columns, format))
        });
        let mut target = Target { dtype, quantization, ..Target::new(&path) };
        // Matrices are alike in both layouts, and only they are too large to read whole.
        if self.model.has_offset_norms() && entry.stored.shape.len() != 2 {
            target.transform = Some(Box::new(move |value: Array| {
                let value = value.astype(dtype.unwrap_or(value.dtype()))?;
                layout::with_whole_gain(&path, layout::with_mlx_axes(&path, value)?)
            }));
        }
        target
    }

    /// The configuration, with every mention of the stored dtype brought up to date.
    fn converted_config(&self, dtype: Option<Dtype>) -> Value {
        let mut config = Value::Object(self.config().json().clone());
        for pointer in ["/dtype", "/torch_dtype", "/text_config/dtype", "/text_config/torch_dtype"]
        {
            if let Some((field, dtype)) = config.pointer_mut(pointer).zip(dtype) {
                *field = dtype.name().into();
            }
        }
        config
    }
}
