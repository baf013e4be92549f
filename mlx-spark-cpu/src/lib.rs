//! The CPU backend of MLX-Spark. [`install`] makes it serve the CPU device.

mod backend;
mod elementwise;
mod fast;
mod fft;
mod index;
mod layout;
mod linalg;
pub mod math;
mod memory;
mod number;
pub mod parallel;
mod products;
mod random;
mod reduce;
mod scan;
pub mod simd;
mod sort;

pub use backend::install;
