"""The distributed names of `mlx.nn`. What is true of one process works, and sharding raises."""

from collections.abc import Callable
from typing import Any, NoReturn

from mlx_spark.core import array
from mlx_spark.nn import Module

__all__ = [
    "AllToShardedLinear",
    "FullyShardedModule",
    "QuantizedAllToShardedLinear",
    "QuantizedShardedToAllLinear",
    "ShardedToAllLinear",
    "average_gradients",
    "clip_grad_norm_sharded",
    "fully_shard",
    "shard_inplace",
    "shard_linear",
    "sum_gradients",
]


def average_gradients(gradients: Any, *args: Any, **kwargs: Any) -> Any:
    """The gradients themselves, which are their own average over one process."""
    return gradients


def sum_gradients(group: Any) -> Callable[[array], array]:
    """The identity, whose gradient is its own sum over one process."""
    return lambda x: x


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("MLX-Spark runs on one device and cannot shard a model")


class _Sharded(Module):
    """A layer that programs may name, but not build."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse()

    from_linear = from_quantized_linear = staticmethod(_refuse)


class AllToShardedLinear(_Sharded): ...


class ShardedToAllLinear(_Sharded): ...


class QuantizedAllToShardedLinear(_Sharded): ...


class QuantizedShardedToAllLinear(_Sharded): ...


class FullyShardedModule(_Sharded): ...


clip_grad_norm_sharded = fully_shard = shard_inplace = shard_linear = _refuse
