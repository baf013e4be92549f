"""The `mlx` package of a program that runs under `python -m mlx_spark.as_mlx`."""

import sys

from mlx_spark.as_mlx.finder import AliasFinder

__path__: list[str] = []
sys.meta_path.insert(0, AliasFinder())
