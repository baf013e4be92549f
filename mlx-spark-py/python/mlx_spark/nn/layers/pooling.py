"""Pooling over inputs whose channels come last."""

from collections.abc import Callable

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers._arguments import Sizes, per_axis
from mlx_spark.nn.layers.base import Module


class _Pool(Module):
    _spatial_dims: int
    _function: Callable[..., mx.array]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        axes = self._spatial_dims
        self._kernel_size = per_axis(self, "kernel_size", kernel_size, axes)
        self._stride = per_axis(self, "stride", kernel_size if stride is None else stride, axes)
        self._padding = per_axis(self, "padding", padding, axes)

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def __call__(self, x: mx.array) -> mx.array:
        return self._function(x, self._kernel_size, self._stride, self._padding)


class MaxPool1d(_Pool):
    """The largest value in each window of ``(N, L, C)``. Padding is ignored."""

    _spatial_dims = 1
    _function = staticmethod(_nn.max_pool)


class MaxPool2d(_Pool):
    """The largest value in each window of ``(N, H, W, C)``. Padding is ignored."""

    _spatial_dims = 2
    _function = staticmethod(_nn.max_pool)


class MaxPool3d(_Pool):
    """The largest value in each window of ``(N, D, H, W, C)``. Padding is ignored."""

    _spatial_dims = 3
    _function = staticmethod(_nn.max_pool)


class AvgPool1d(_Pool):
    """The mean of each window of ``(N, L, C)``. Padding counts as zeros."""

    _spatial_dims = 1
    _function = staticmethod(_nn.avg_pool)


class AvgPool2d(_Pool):
    """The mean of each window of ``(N, H, W, C)``. Padding counts as zeros."""

    _spatial_dims = 2
    _function = staticmethod(_nn.avg_pool)


class AvgPool3d(_Pool):
    """The mean of each window of ``(N, D, H, W, C)``. Padding counts as zeros."""

    _spatial_dims = 3
    _function = staticmethod(_nn.avg_pool)
