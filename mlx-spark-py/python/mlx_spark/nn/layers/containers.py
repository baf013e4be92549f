"""Modules that only hold others."""

from collections.abc import Callable
from typing import Any

from mlx_spark.nn.layers.base import Module


class Sequential(Module):
    """Passes its input through ``modules``, which may also be plain functions, in order."""

    def __init__(self, *modules: Callable[..., Any]) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
