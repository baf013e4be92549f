"""The lookup table from ids to vectors."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module
from mlx_spark.nn.layers.quantized import QuantizedEmbedding


class Embedding(Module):
    """Maps each id below ``num_embeddings`` to a learned vector. An id out of range raises."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = _nn.fan_normal((num_embeddings, dims), dims)

    def _extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))

    def __call__(self, x: mx.array) -> mx.array:
        return self.weight[x]

    def as_linear(self, x: mx.array) -> mx.array:
        """Multiply by the transposed table, as an output layer tied to this one does."""
        return _nn.linear(x, self["weight"])

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A :class:`QuantizedEmbedding` of this layer."""
        if quantize_input:
            raise ValueError("[Embedding] its inputs are ids, so quantize_input does not apply")
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)
