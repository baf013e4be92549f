//! Neural networks: modules, layers, activations, losses and initialisers.
//!
//! Every formula is a stateless function, in [`functional`], [`activations`], [`losses`] or
//! [`init`]. The layers here, and those of the Python package, only hold parameters and call them.
//! A model is any struct that names its fields with [`module!`].

pub mod activations;
pub mod functional;
mod grad;
pub mod init;
mod layers;
pub mod losses;
mod module;
mod param;
mod precision;
mod slot;

pub use grad::{value_and_grad, value_and_grad_with};
pub use layers::*;
pub use module::{Layer, Module, ModuleExt, Parameters};
pub use param::{Mode, Param};
pub use slot::{LinearMap, Lookup, Projection, Table};
