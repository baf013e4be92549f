//! Functions whose Python signatures are too irregular for a table row to call the Rust API directly.

pub mod files;
pub mod nn;
pub mod ops;
pub mod optim;
pub mod quantized;
