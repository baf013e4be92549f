//! The CUDA backend of MLX-Spark.
