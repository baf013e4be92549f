"""Arrays, autodiff and neural networks for the NVIDIA DGX Spark.

Import `mlx_spark.core`, `.nn`, `.optimizers` and `.utils` as you would MLX's modules.
"""
