"""Convolutions over inputs whose channels come last."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers._arguments import Sizes, per_axis
from mlx_spark.nn.layers.base import Module


class _Convolution(Module):
    """Holds the weight ``(out_channels, *kernel_size, in_channels / groups)`` and the bias."""

    _spatial_dims: int
    _options: tuple[str, ...]

    def _build(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, groups: int, bias: bool
    ) -> None:
        kernel = per_axis(self, "kernel_size", kernel_size, self._spatial_dims)
        self.weight = _nn.conv_weight(in_channels, out_channels, kernel, groups)
        if bias:
            self.bias = mx.zeros((out_channels,))

    def _sizes(self, name: str, value: Sizes) -> Sizes:
        sizes = per_axis(self, name, value, self._spatial_dims)
        return sizes[0] if self._spatial_dims == 1 else sizes

    def _extra_repr(self) -> str:
        out_channels, *kernel, channels = self.weight.shape
        options = "".join(f"{name}={getattr(self, name)}, " for name in self._options)
        return (
            f"{channels * getattr(self, 'groups', 1)}, {out_channels}, "
            f"kernel_size={self._sizes('kernel_size', kernel)}, {options}bias={'bias' in self}"
        )


class _Forward(_Convolution):
    _options: tuple[str, ...] = ("stride", "padding", "dilation", "groups")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._build(in_channels, out_channels, kernel_size, groups, bias)
        self.stride = self._sizes("stride", stride)
        self.padding = self._sizes("padding", padding)
        self.dilation = dilation
        self.groups = groups

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.conv(
            x, self.weight, self.get("bias"), self.stride, self.padding, self.dilation, self.groups
        )


class Conv1d(_Forward):
    """Convolves ``(N, L, C)`` with a learned kernel, padding with zeros at both ends."""

    _spatial_dims = 1


class Conv2d(_Forward):
    """Convolves ``(N, H, W, C)``. Each size is one integer or one for each axis."""

    _spatial_dims = 2


class Conv3d(_Forward):
    """Convolves ``(N, D, H, W, C)``. Each size is one integer or one for each axis."""

    _spatial_dims = 3
    _options = ("stride", "padding", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, 1, bias)
