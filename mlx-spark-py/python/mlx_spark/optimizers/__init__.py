"""Optimizers, learning-rate schedules, gradient clipping and training checkpoints."""

from mlx_spark.optimizers import optimizers as optimizers
from mlx_spark.optimizers import schedulers as schedulers
from mlx_spark.optimizers.checkpoint import *  # noqa: F403
from mlx_spark.optimizers.optimizers import *  # noqa: F403
from mlx_spark.optimizers.schedulers import *  # noqa: F403
