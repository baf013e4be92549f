//! The conversion of one tensor.

use mlx_spark_array::{Array, Dtype, QuantFormat, Result, Window, bail, ensure, eval};
use mlx_spark_io::safetensors::{Checkpoint, StoredDtype, TensorInfo, Writer};
use mlx_spark_ops as ops;

use super::{Conversion, OP, Target};

const WEIGHT: &str = ".weight";

pub(super) struct Job {
    source: TensorInfo,
    /// The values, if a transform made them. Otherwise each block is read by itself.
    transformed: Option<Array>,
    dtype: Dtype,
    pub format: Option<QuantFormat>,
    /// The tensors to write: the values, or their codes, scales and biases.
    pub outputs: Vec<TensorInfo>,
    /// The number of values.
    pub weights: u64,
}

impl Job {
    pub fn new(checkpoint: &Checkpoint, source: &TensorInfo, target: Target) -> Result<Self> {
        let Target { name, transform, dtype, quantization, .. } = target;
        let stored = checkpoint.load(&source.name)?;
        let transformed = transform.map(|transform| transform(stored.clone())).transpose()?;
        let values = transformed.as_ref().unwrap_or(&stored);
        let dtype = dtype.filter(|_| values.dtype().is_float()).unwrap_or(values.dtype());
        if let Some(format) = quantization {
            format.validate(OP)?;
            ensure!(
                dtype.is_float(),
                OP,
                "cannot quantize {}; is it quantized already?",
                source.dtype
            );
        }
        let fits = |format: &QuantFormat| matches!(values.shape(), [_, .., last] if last.is_multiple_of(format.group_size));
        let format = quantization.filter(fits);
        let names = match (format, name.strip_suffix(WEIGHT)) {
            (None, _) => vec![name],
            (_, Some(stem)) => {
                [WEIGHT, ".scales", ".biases"].map(|end| [stem, end].concat()).into()
            }
            (_, None) => bail!(Value, OP, "a quantized tensor's name must end in {WEIGHT}: {name}"),
        };
        let parts = parts(values, dtype, format)?;
        let outputs =
            names.iter().zip(&parts).map(|(name, part)| TensorInfo::new(name, part.spec()));
        let mut outputs: Vec<_> = outputs.collect();
        if transformed.is_none() && !matches!(source.dtype, StoredDtype::Native(_)) {
            // An 8-bit float passes through as bytes, and keeps its own type in the file.
            outputs[0].dtype = source.dtype;
        }
        let weights = values.size() as u64;
        Ok(Self { source: source.clone(), transformed, dtype, format, outputs, weights })
    }

    /// The path of the layer that the tensor belongs to, if it is quantized, and its format.
    pub fn layer(&self) -> Option<(&str, QuantFormat)> {
        self.outputs[0].name.strip_suffix(WEIGHT).zip(self.format)
    }

    /// The bytes that it writes.
    pub fn bytes(&self) -> u64 {
        self.outputs.iter().map(TensorInfo::nbytes).sum()
    }

    /// Writes the outputs, and tells `advance` the bytes of each block.
    pub fn run(
        self,
        conversion: &Conversion,
        writer: &mut Writer,
        advance: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let name = &self.source.name;
        let spec = self.transformed.as_ref().map_or(self.source.spec(), |all| all.spec().clone());
        let rows = spec.shape.first().copied().unwrap_or(1);
        let block_rows = (conversion.block_bytes / (spec.nbytes() / rows.max(1)).max(1)).max(1);
        for start in (0..rows).step_by(block_rows).filter(|_| spec.size() > 0) {
            let range = start..rows.min(start + block_rows);
            let block = match (&self.transformed, spec.shape.len()) {
                (Some(all), 0) => all.clone(),
                (Some(all), _) => all.slice(Window::along(&spec.shape, 0, range))?,
                (None, 0) => conversion.source.load(name)?,
                (None, _) => conversion.source.load_rows(name, range)?,
            };
            let parts = parts(&block, self.dtype, self.format)?;
            eval(&parts)?;
            // Codes cannot hold such a value, and a narrower float makes one by overflowing.
            if self.dtype.is_float() && !is_finite(&block.astype(self.dtype)?)? {
                bail!(Numerical, OP, "{name} has values that are not finite in {}", self.dtype);
            }
            for (output, part) in self.outputs.iter().zip(&parts) {
                writer.append(&output.name, part)?;
            }
            advance(parts.iter().map(|part| part.nbytes() as u64).sum())?;
        }
        Ok(())
    }
}

fn parts(values: &Array, dtype: Dtype, format: Option<QuantFormat>) -> Result<Vec<Array>> {
    let values = values.astype(dtype)?;
    match format {
        Some(format) => Ok(ops::quantize(&values, format, None)?.parts()),
        None => Ok(vec![values]),
    }
}

fn is_finite(values: &Array) -> Result<bool> {
    ops::all(&ops::isfinite(values)?, .., false)?.item()
}
