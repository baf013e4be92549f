//! What every backend must do, checked against plain references in `f64` and `i128`.
//!
//! The suite runs on the default device, which `MLX_SPARK_DEVICE=cpu` or `gpu` chooses. Its sizes
//! reach each kernel's tails and splits, and are small enough for the GPU simulator and for qemu.

mod elementwise;
mod indexing;
mod layout;
mod memory;
mod random;
mod reductions;
mod reference;
mod rows;
mod sorting;
mod support;
