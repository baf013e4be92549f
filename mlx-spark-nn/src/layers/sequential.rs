//! Layers applied one after another.

use mlx_spark_array::{Array, Result};

use crate::{Layer, module};

/// Layers and functions applied in order. Their paths are `layers.0`, `layers.1` and so on.
#[derive(Default)]
pub struct Sequential {
    /// The steps.
    pub layers: Vec<Box<dyn Layer>>,
}

module!(Sequential { layers });

impl Sequential {
    /// Appends a layer.
    #[must_use]
    pub fn then(mut self, layer: impl Layer) -> Self {
        self.layers.push(Box::new(layer));
        self
    }

    /// Appends a function with no parameters, such as an activation or a pooling.
    #[must_use]
    pub fn then_apply(self, f: impl Fn(&Array) -> Result<Array> + Send + Sync + 'static) -> Self {
        self.then(Function(Box::new(f)))
    }
}

impl Layer for Sequential {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

type Formula = dyn Fn(&Array) -> Result<Array> + Send + Sync;

struct Function(Box<Formula>);

module!(Function {});

impl Layer for Function {
    fn forward(&self, x: &Array) -> Result<Array> {
        (self.0)(x)
    }
}
