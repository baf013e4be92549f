//! What every backend must do, checked against plain references in `f64` and `i128`.
//!
//! The suite runs on the default device, which `MLX_SPARK_DEVICE=cpu` or `gpu` chooses. Its sizes
//! reach each kernel's tails and splits, and are small enough for the GPU simulator and for qemu.

mod attention;
mod conv;
mod elementwise;
mod fourier;
mod gated_delta;
mod indexing;
mod layout;
mod linalg;
mod matmul;
mod memory;
mod quantized;
mod random;
mod reductions;
mod reference;
mod rows;
mod sorting;
mod support;
