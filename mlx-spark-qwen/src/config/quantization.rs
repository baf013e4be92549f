//! The sections of `config.json` that describe quantized weights.

use std::collections::BTreeMap;

use mlx_spark_array::{QuantFormat, QuantMode, Result};
use serde_json::{Value, json};

use super::MAX_WIDTH;
use crate::json::Fields;

/// How the matrices that have scales and biases in a checkpoint are quantized.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    /// The format of every module that `modules` does not name.
    pub default: QuantFormat,
    /// Modules with a format of their own, by path.
    pub modules: BTreeMap<String, QuantFormat>,
}

impl Quantization {
    /// The format of the module at `path`.
    pub fn of(&self, path: &str) -> QuantFormat {
        self.modules.get(path).copied().unwrap_or(self.default)
    }

    pub(crate) fn parse(root: &Fields) -> Result<Option<Self>> {
        let Some(fields) = root.object("quantization")? else {
            return root
                .object("quantization_config")?
                .iter()
                .try_for_each(check_container)
                .map(|()| None);
        };
        let mut modules = BTreeMap::new();
        for path in fields.keys().filter(|path| fields.get(path).is_some_and(Value::is_object)) {
            if let Some(module) = fields.object(path)? {
                modules.insert(path.to_owned(), parse_format(&module)?);
            }
        }
        Ok(Some(Self { default: parse_format(&fields)?, modules }))
    }

    pub(crate) fn to_json(&self) -> Value {
        let describe = |QuantFormat { group_size, bits, .. }| json!({"group_size": group_size, "bits": bits, "mode": "affine"});
        let mut value = describe(self.default);
        for (path, &format) in &self.modules {
            value[path] = describe(format);
        }
        value
    }
}

fn parse_format(fields: &Fields) -> Result<QuantFormat> {
    fields.require("mode", "affine")?;
    let (bits, group_size) = (fields.size("bits", 64)?, fields.size("group_size", MAX_WIDTH)?);
    let format = QuantFormat { mode: QuantMode::Affine, bits, group_size };
    let wrong = |error: mlx_spark_array::Error| {
        fields.invalid("bits", format!("or group_size is wrong: {}", error.message()))
    };
    format.validate("qwen").map(|()| format).map_err(wrong)
}

/// In these containers each matrix's own tensors show its scheme, and one file mixes several. The
/// configuration matters only for what the tensors cannot show.
fn check_container(fields: &Fields) -> Result<()> {
    if !matches!(fields.text("quant_method")?, Some("fp8" | "modelopt" | "compressed-tensors")) {
        return Err(fields.refuse(
            "quant_method",
            "fp8, modelopt and compressed-tensors with FP8 or NVFP4 weights",
        ));
    }
    fields.require("weight_block_size", json!([128, 128]))?;
    fields.require("transform_config", json!({}))
}
