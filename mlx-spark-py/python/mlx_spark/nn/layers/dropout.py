"""Layers that zero values at random while training."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module


class _Dropout(Module):
    _spatial_dims = 0

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[{type(self).__name__}] p must be in [0, 1), not {p}")
        self._p = p

    def _extra_repr(self) -> str:
        return f"p={self._p}"

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.dropout(x, self._p if self._training else 0.0, self._spatial_dims)


class Dropout(_Dropout):
    """While training, zeroes each value with probability ``p`` and scales up the rest."""


class Dropout2d(_Dropout):
    """As :class:`Dropout`, but drops whole channels of ``(N, H, W, C)`` or ``(H, W, C)``."""

    _spatial_dims = 2


class Dropout3d(_Dropout):
    """As :class:`Dropout`, but drops whole channels of ``(N, D, H, W, C)`` or ``(D, H, W, C)``."""

    _spatial_dims = 3
