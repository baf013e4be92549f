"""Resampling of the spatial axes."""

from collections.abc import Sequence
from typing import Literal

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module

_MODES = ("nearest", "linear", "cubic")


class Upsample(Module):
    """Resizes the axes between the batch and the channels of ``(N, ..., C)``.

    Args:
        scale_factor: Multiplies each spatial size; one number, or one for each axis.
        mode: How to interpolate.
        align_corners: Make the first and last samples of the input and the output coincide.
        antialias: Widen the filter when shrinking. Cubic filters then use Pillow's coefficient
            (-0.5), not OpenCV's (-0.75).
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: Literal["nearest", "linear", "cubic"] = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode not in _MODES:
            raise ValueError(f"[Upsample] mode must be one of {_MODES}, not {mode!r}")
        if antialias and (align_corners or mode == "nearest"):
            raise ValueError("[Upsample] antialias needs linear or cubic mode, not align_corners")
        self.scale_factor = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else float(scale_factor)
        )
        self.mode = mode
        self.align_corners = align_corners
        self.antialias = antialias

    def _extra_repr(self) -> str:
        return (
            f"scale_factor={self.scale_factor}, mode={self.mode!r}, "
            f"align_corners={self.align_corners}{', antialias=True' if self.antialias else ''}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        factor = self.scale_factor
        factors = factor if isinstance(factor, tuple) else (factor,) * (x.ndim - 2)
        return _nn.upsample(x, factors, self.mode, self.align_corners, self.antialias)
