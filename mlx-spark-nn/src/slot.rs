//! Places in a model that can hold a dense, quantized, adapted or user's layer.

use std::any::Any;
use std::mem;
use std::ops::Deref;

use mlx_spark_array::{Array, Result, bail};

use crate::{Layer, Linear, module};

/// A layer that can stand where a [`Linear`] does.
pub trait LinearMap: Layer {
    /// The size of the input's last axis.
    fn input_dims(&self) -> usize;

    /// The size of the output's last axis.
    fn output_dims(&self) -> usize;

    /// A dense layer that computes the same: dequantized, and with any adapter merged in.
    fn to_dense(&self) -> Result<Linear> {
        bail!(Unsupported, "to_dense", "{} has no dense form", std::any::type_name::<Self>())
    }
}

/// A layer that can stand where an [`Embedding`](crate::Embedding) does.
pub trait Lookup: Layer {
    /// Multiplies by the transposed table, as an output layer tied to this one does.
    fn as_linear(&self, x: &Array) -> Result<Array>;
}

macro_rules! slot {
    ($(#[$doc:meta])* $slot:ident holds $contents:ident) => {
        $(#[$doc])*
        pub struct $slot(Box<dyn $contents>);

        module!($slot { 0 as "" });

        impl $slot {
            /// A slot that holds `layer`.
            pub fn new(layer: impl $contents) -> Self {
                Self(Box::new(layer))
            }

            /// Puts `layer` in the slot and returns what it held.
            pub fn replace(&mut self, layer: impl $contents) -> Self {
                mem::replace(self, Self::new(layer))
            }

            /// The layer, if it is an `L`.
            pub fn downcast_ref<L: $contents>(&self) -> Option<&L> {
                (&*self.0 as &dyn Any).downcast_ref()
            }
        }

        impl Deref for $slot {
            type Target = dyn $contents;

            fn deref(&self) -> &Self::Target {
                &*self.0
            }
        }
    };
}

slot! {
    /// A place for any [`LinearMap`]. The layer's parameters are named as if it were the field.
    Projection holds LinearMap
}

slot! {
    /// A place for any [`Lookup`]. The layer's parameters are named as if it were the field.
    Table holds Lookup
}

impl Projection {
    /// Replaces the layer with one that `wrap` builds around it.
    pub fn wrap<L: LinearMap>(&mut self, wrap: impl FnOnce(Self) -> L) {
        let inner = self.replace(Vacant);
        self.replace(wrap(inner));
    }
}

/// What a slot holds while its layer is being wrapped.
struct Vacant;

module!(Vacant {});

impl Layer for Vacant {
    fn forward(&self, _: &Array) -> Result<Array> {
        bail!(Value, "projection", "the layer was lost when the function that wrapped it panicked")
    }
}

impl LinearMap for Vacant {
    fn input_dims(&self) -> usize {
        0
    }

    fn output_dims(&self) -> usize {
        0
    }
}
