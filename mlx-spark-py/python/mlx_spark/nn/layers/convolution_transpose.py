"""Transposed convolutions over inputs whose channels come last."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers._arguments import Sizes
from mlx_spark.nn.layers.convolution import _Convolution


class _Transposed(_Convolution):
    _options = ("stride", "padding", "dilation", "output_padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._build(in_channels, out_channels, kernel_size, 1, bias)
        self.stride = self._sizes("stride", stride)
        self.padding = self._sizes("padding", padding)
        self.dilation = dilation
        self.output_padding = self._sizes("output_padding", output_padding)

    def __call__(self, x: mx.array) -> mx.array:
        sizes = self.stride, self.padding, self.dilation, self.output_padding
        return _nn.conv_transpose(x, self.weight, self.get("bias"), *sizes)


class ConvTranspose1d(_Transposed):
    """The transpose of :class:`Conv1d`. ``output_padding`` lengthens the result at its end."""

    _spatial_dims = 1


class ConvTranspose2d(_Transposed):
    """The transpose of :class:`Conv2d`. ``output_padding`` lengthens each axis at its end."""

    _spatial_dims = 2


class ConvTranspose3d(_Transposed):
    """The transpose of :class:`Conv3d`. ``output_padding`` lengthens each axis at its end."""

    _spatial_dims = 3
