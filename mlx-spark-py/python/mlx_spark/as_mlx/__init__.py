"""Runs a program written for MLX, unchanged.

    python -m mlx_spark.as_mlx (SCRIPT | -m MODULE) [ARGS...]

In that process and its Python children, `mlx` is another name for `mlx_spark`.
"""
