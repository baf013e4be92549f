//! Arrays, autodiff and neural networks for the NVIDIA DGX Spark.
//!
//! This crate gathers the others and installs their backends. Call [`init`] first.
//!
//! ```
//! use mlx_spark::{Array, transforms::grad};
//!
//! mlx_spark::init()?;
//! let x = Array::from_slice(&[3.0f32], &[])?;
//! let slope = grad(|x| Ok(&x[0] * &x[0]), &[x])?;
//! assert_eq!(slope[0].item::<f32>()?, 6.0);
//! # Ok::<(), mlx_spark::Error>(())
//! ```

#[cfg(feature = "cli")]
pub mod cli;
mod init;

pub use init::{init, init_on};
pub use mlx_spark_array::*;
pub use mlx_spark_compile as compile;
#[cfg(feature = "cuda")]
pub use mlx_spark_cuda as cuda;
pub use mlx_spark_io as io;
pub use mlx_spark_nn as nn;
pub use mlx_spark_ops as ops;
pub use mlx_spark_optim as optim;
pub use mlx_spark_quant as quant;
#[cfg(feature = "qwen")]
pub use mlx_spark_qwen as qwen;
pub use mlx_spark_transforms as transforms;

/// Has `cargo test` run the Rust examples of the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/transforms.md")]
#[doc = include_str!("../../docs/training.md")]
struct Manual;
