//! Where a model's parameters come from.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_nn::{Embedding, Linear, Param, Projection, Table};
use mlx_spark_ops::{add, multiply, random};

use super::{MTP, Model};
use crate::config::Config;

/// Supplies the pieces that [`Model::assemble`] asks for, by path.
///
/// A checkpoint is one supplier and [`Model::random`] has another. One that returns its own
/// [`Projection`], such as a call into Python, replaces that layer. Paths and layouts are MLX's.
pub trait Parts {
    /// The parameter at `path`.
    fn tensor(&mut self, path: &str, shape: &[usize]) -> Result<Param>;

    /// The layer at `path`, which maps `inputs` features to `outputs`.
    fn projection(
        &mut self,
        path: &str,
        inputs: usize,
        outputs: usize,
        bias: bool,
    ) -> Result<Projection>;

    /// The embedding at `path`.
    fn table(&mut self, path: &str, rows: usize, width: usize) -> Result<Table>;

    /// Whether there is anything under `path`. It is asked of the optional parts.
    fn has(&self, path: &str) -> bool;

    /// Whether the decoder's norms add 1 to their weights, as in Qwen3.8's published files.
    fn has_offset_norms(&self) -> bool {
        false
    }
}

impl Model {
    /// A freshly initialised language model, to train or to time. A seed always gives the same.
    pub fn random(config: Config, dtype: Dtype, seed: u64) -> Result<Self> {
        Self::assemble(config, &mut RandomParts { seed: seed.rotate_left(20), dtype })
    }
}

struct RandomParts {
    seed: u64,
    dtype: Dtype,
}

impl RandomParts {
    /// Uniform values with this mean and standard deviation.
    fn draw(&mut self, shape: &[usize], mean: f64, deviation: f64) -> Result<Array> {
        self.seed = self.seed.wrapping_add(1);
        let unit = random::uniform(-1.0, 1.0, shape, Dtype::F32, Some(&random::key(self.seed)?))?;
        add(multiply(unit, deviation * 3f64.sqrt())?, mean)?.astype(self.dtype)
    }

    fn matrix(&mut self, rows: usize, columns: usize) -> Result<Array> {
        self.draw(&[rows, columns], 0.0, (3.0 * columns as f64).powf(-0.5))
    }
}

impl Parts for RandomParts {
    fn tensor(&mut self, path: &str, shape: &[usize]) -> Result<Param> {
        let value = match path.rsplit('.').next() {
            // Together these give the heads memories from a few tokens to a few hundred.
            Some("A_log") => self.draw(shape, -1.0, 1.0),
            Some("dt_bias") => self.draw(shape, -2.0, 0.5),
            _ if shape.len() > 1 => self.draw(shape, 0.0, 0.5),
            _ => Array::constant(1.0, shape, self.dtype),
        };
        Ok(Param::new(value?))
    }

    fn projection(
        &mut self,
        _: &str,
        inputs: usize,
        outputs: usize,
        bias: bool,
    ) -> Result<Projection> {
        let bias = bias.then(|| Array::constant(0.0, &[outputs], self.dtype)).transpose()?;
        Ok(Projection::new(Linear::from_weights(self.matrix(outputs, inputs)?, bias)))
    }

    fn table(&mut self, _: &str, rows: usize, width: usize) -> Result<Table> {
        Ok(Table::new(Embedding::from_weights(self.matrix(rows, width)?)))
    }

    fn has(&self, path: &str) -> bool {
        path == MTP
    }
}
