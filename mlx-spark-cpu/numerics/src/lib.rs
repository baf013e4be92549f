//! Fourier transforms and matrix factorisations on dense slices.
//!
//! `rustfft` and `faer` are deeply generic and slow to compile. This crate instantiates them behind
//! functions that are not generic, and depends on no other part of MLX-Spark, so it is built once.

mod fft;
mod linalg;
mod singular;

pub use fft::{Fft, Transform};
pub use linalg::{Failure, Matrix, Task, run_complex, run_f32, run_f64};
