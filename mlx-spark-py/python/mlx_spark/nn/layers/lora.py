"""Low-rank adaptation of a linear layer."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module
from mlx_spark.nn.layers.dropout import Dropout
from mlx_spark.nn.layers.linear import Linear
from mlx_spark.nn.layers.quantized import QuantizedLinear


class LoRALinear(Module):
    """Adds ``scale * dropout(x) @ lora_a @ lora_b`` to a dense or quantized linear layer.

    ``lora_b`` starts at zero, so wrapping a layer changes nothing at first. Freeze the model
    before wrapping its layers, and only the adapters train. Names and shapes are mlx-lm's.
    """

    def __init__(
        self,
        linear: Linear | QuantizedLinear,
        r: int = 8,
        dropout: float = 0.0,
        scale: float = 20.0,
    ) -> None:
        super().__init__()
        self.linear = linear
        self.dropout = Dropout(dropout)
        self.scale = scale
        output_dims, input_dims = self._base_weight().shape
        self.lora_a = _nn.fan_uniform((input_dims, r), input_dims)
        self.lora_b = mx.zeros((r, output_dims))

    def _base_weight(self) -> mx.array:
        base = self.linear
        if not isinstance(base, QuantizedLinear):
            return base.weight
        return mx.dequantize(base.weight, base.scales, base.get("biases"), *base._format())

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.lora(self.linear(x), self.dropout(x), self.lora_a, self.lora_b, self.scale)

    def fuse(self) -> Linear:
        """A dense layer that computes the same. Quantizing it again may round the adapter away."""
        weight = _nn.lora_weight(self._base_weight(), self.lora_a, self.lora_b, self.scale)
        fused = Linear(weight.shape[1], weight.shape[0], bias=False)
        fused.weight = weight
        if "bias" in self.linear:
            fused.bias = self.linear.bias
        return fused
