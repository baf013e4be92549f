//! Layers whose weights stay packed. They start frozen, and gradients reach their inputs.

use mlx_spark_array::{Array, QuantFormat, Result, bail, ensure};
use mlx_spark_nn::functional::add_bias;
use mlx_spark_nn::{
    Embedding, Layer, Linear, LinearMap, Lookup, Module, ModuleExt, Param, Projection, Table,
    module,
};
use mlx_spark_ops::{self as ops, Quantized};

/// `x @ weight.T + bias`, without unpacking the weight.
pub fn quantized_linear(x: &Array, weight: &Quantized, bias: Option<&Array>) -> Result<Array> {
    add_bias(ops::quantized_matmul(x, weight, true)?, bias)
}

/// The rows `ids` of a table. Only they are unpacked.
pub fn quantized_embedding(ids: &Array, table: &Quantized) -> Result<Array> {
    ops::dequantize(&table.map(|part| ops::take(part, ids, 0))?, None)
}

/// A quantized matrix as parameters, under MLX's names.
#[derive(Clone, Debug)]
struct Packed {
    format: QuantFormat,
    /// Rows and columns.
    shape: [usize; 2],
    weight: Param,
    scales: Param,
    biases: Option<Param>,
    global_scale: Option<Param>,
}

module!(Packed { weight, scales, biases, global_scale });

impl Packed {
    fn new(matrix: Quantized) -> Result<Self> {
        // Building the lazy dense matrix checks that the parts agree.
        let dense = ops::dequantize(&matrix, None)?;
        let &[rows, columns] = dense.shape() else {
            bail!(Value, "quantize", "a layer's weight must be a matrix, not {dense:?}");
        };
        Ok(Self {
            format: matrix.format,
            shape: [rows, columns],
            weight: Param::frozen(matrix.codes),
            scales: Param::frozen(matrix.scales),
            biases: matrix.biases.map(Param::frozen),
            global_scale: matrix.global_scale.map(Param::frozen),
        })
    }

    fn get(&self) -> Quantized {
        Quantized {
            format: self.format,
            codes: self.weight.get(),
            scales: self.scales.get(),
            biases: self.biases.as_ref().map(Param::get),
            global_scale: self.global_scale.as_ref().map(Param::get),
        }
    }
}

/// A [`Linear`] with a packed weight.
#[derive(Clone, Debug)]
pub struct QuantizedLinear {
    packed: Packed,
    /// Added to the output, and not quantized.
    pub bias: Option<Param>,
}

module!(QuantizedLinear { packed as "", bias });

impl QuantizedLinear {
    /// A layer with this weight, `[output_dims, input_dims]` when unpacked.
    pub fn new(weight: Quantized, bias: Option<Array>) -> Result<Self> {
        Ok(Self { packed: Packed::new(weight)?, bias: bias.map(Param::frozen) })
    }

    /// A layer with the parts that a file stores.
    pub fn from_weights(
        codes: Array,
        scales: Array,
        biases: Option<Array>,
        bias: Option<Array>,
        format: QuantFormat,
    ) -> Result<Self> {
        Self::new(Quantized { format, codes, scales, biases, global_scale: None }, bias)
    }

    /// The packed weight.
    pub fn weight(&self) -> Quantized {
        self.packed.get()
    }
}

impl Layer for QuantizedLinear {
    fn forward(&self, x: &Array) -> Result<Array> {
        quantized_linear(x, &self.weight(), self.bias.as_ref().map(Param::get).as_ref())
    }
}

impl LinearMap for QuantizedLinear {
    fn input_dims(&self) -> usize {
        self.packed.shape[1]
    }

    fn output_dims(&self) -> usize {
        self.packed.shape[0]
    }

    fn to_dense(&self) -> Result<Linear> {
        let bias = self.bias.as_ref().map(Param::get);
        Ok(Linear::from_weights(ops::dequantize(&self.weight(), None)?, bias))
    }
}

/// An [`Embedding`] with a packed table.
#[derive(Clone, Debug)]
pub struct QuantizedEmbedding(Packed);

module!(QuantizedEmbedding { 0 as "" });

impl QuantizedEmbedding {
    /// A layer with this table, `[count, dims]` when unpacked.
    pub fn new(table: Quantized) -> Result<Self> {
        Packed::new(table).map(Self)
    }

    /// A layer with the parts that a file stores.
    pub fn from_weights(
        codes: Array,
        scales: Array,
        biases: Option<Array>,
        format: QuantFormat,
    ) -> Result<Self> {
        Self::new(Quantized { format, codes, scales, biases, global_scale: None })
    }

    /// The packed table.
    pub fn weight(&self) -> Quantized {
        self.0.get()
    }
}

impl Layer for QuantizedEmbedding {
    fn forward(&self, ids: &Array) -> Result<Array> {
        quantized_embedding(ids, &self.weight())
    }
}

impl Lookup for QuantizedEmbedding {
    fn as_linear(&self, x: &Array) -> Result<Array> {
        quantized_linear(x, &self.weight(), None)
    }
}

/// Quantizes each [`Linear`] in a [`Projection`] and each [`Embedding`] in a [`Table`] for whose path
/// `choose` gives a format. Layers that shared a weight share the packed one. After an error, nothing
/// has changed.
pub fn quantize_module(
    model: &mut dyn Module,
    choose: &mut dyn FnMut(&str) -> Option<QuantFormat>,
) -> Result<()> {
    // Holding each dense parameter keeps its id from being reused.
    let mut done: Vec<(Param, Packed)> = Vec::new();
    let mut pack = |path: &str, weight: Option<&Param>| {
        let Some((weight, format)) = weight.and_then(|weight| Some((weight, choose(path)?))) else {
            return Ok(None);
        };
        if let Some((_, packed)) = done.iter().find(|(dense, _)| dense.id() == weight.id()) {
            ensure!(packed.format == format, "quantize", "{path} is tied to another format");
            return Ok(Some(packed.clone()));
        }
        let matrix = ops::quantize(&weight.get(), format, None);
        let packed = matrix.and_then(Packed::new).map_err(|error| error.context(path))?;
        done.push((weight.clone(), packed.clone()));
        Ok(Some(packed))
    };
    let mut tables = Vec::new();
    for (path, slot) in model.find::<Table>() {
        let packed = pack(&path, slot.downcast_ref::<Embedding>().map(|dense| &dense.weight))?;
        tables.push(packed.map(QuantizedEmbedding));
    }
    let mut projections = Vec::new();
    for (path, slot) in model.find::<Projection>() {
        let dense = slot.downcast_ref::<Linear>();
        let bias = dense.and_then(|dense| Some(Param::frozen(dense.bias.as_ref()?.get())));
        let packed = pack(&path, dense.map(|dense| &dense.weight))?;
        projections.push(packed.map(|packed| QuantizedLinear { packed, bias }));
    }
    for ((_, slot), layer) in model.find_mut::<Table>().into_iter().zip(tables) {
        if let Some(layer) = layer {
            slot.replace(layer);
        }
    }
    for ((_, slot), layer) in model.find_mut::<Projection>().into_iter().zip(projections) {
        if let Some(layer) = layer {
            slot.replace(layer);
        }
    }
    Ok(())
}
