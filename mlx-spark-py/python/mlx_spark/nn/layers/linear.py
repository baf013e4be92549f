"""Linear and bilinear maps."""

from typing import Any

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module
from mlx_spark.nn.layers.quantized import QQLinear, QuantizedLinear


class Identity(Module):
    """Returns its input. It accepts any arguments, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: mx.array) -> mx.array:
        return x


class Linear(Module):
    """Computes ``x @ weight.T + bias``, with ``weight`` of shape ``(output_dims, input_dims)``.

    Both start uniform within ``1 / sqrt(input_dims)`` of zero.
    """

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = _nn.fan_uniform((output_dims, input_dims), input_dims)
        if bias:
            self.bias = _nn.fan_uniform((output_dims,), input_dims)

    def _extra_repr(self) -> str:
        output_dims, input_dims = self.weight.shape
        return f"{input_dims=}, {output_dims=}, bias={'bias' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.linear(x, self["weight"], self.get("bias"))

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A :class:`QuantizedLinear`; with ``quantize_input``, a :class:`QQLinear`."""
        layer = QQLinear if quantize_input else QuantizedLinear
        return layer.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """Computes ``x2 @ weight[i] @ x1 + bias[i]`` for each output ``i``."""

    def __init__(
        self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = _nn.fan_uniform((output_dims, input2_dims, input1_dims), input1_dims)
        if bias:
            self.bias = _nn.fan_uniform((output_dims,), input1_dims)

    def _extra_repr(self) -> str:
        output_dims, input2_dims, input1_dims = self.weight.shape
        return f"{input1_dims=}, {input2_dims=}, {output_dims=}, bias={'bias' in self}"

    def __call__(self, x1: mx.array, x2: mx.array) -> mx.array:
        return _nn.bilinear(x1, x2, self.weight, self.get("bias"))
