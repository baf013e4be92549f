//! The simulator, driven through cudarc's bindings as the backend drives it.
//!
//! Run with `cargo xtask sim -- cargo test -p mlx-spark-sim`.

mod counters;
mod cublaslt;
mod cufft;
mod cusolver;
mod driver;
mod gpu;
mod instructions;
mod planted_bugs;
mod triton;
