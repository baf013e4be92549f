//! Functions whose Python signatures are too irregular for a table row to call the Rust API directly.

pub mod ops;
pub mod quantized;
