//! Arrays, autodiff and neural networks for the NVIDIA DGX Spark.
