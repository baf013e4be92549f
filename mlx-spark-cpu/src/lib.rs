//! The CPU backend of MLX-Spark.

pub mod parallel;
pub mod simd;
