//! The CPU backend of MLX-Spark.
