//! The array functions of MLX-Spark.
