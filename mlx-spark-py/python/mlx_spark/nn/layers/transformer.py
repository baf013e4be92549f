"""Multi-head attention and the encoder-decoder Transformer."""

from collections.abc import Callable
from typing import Any

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn import utils
from mlx_spark.nn.layers.activations import relu
from mlx_spark.nn.layers.base import Module
from mlx_spark.nn.layers.dropout import Dropout
from mlx_spark.nn.layers.linear import Linear
from mlx_spark.nn.layers.normalization import LayerNorm

_Function = Callable[[mx.array], mx.array]
_Mask = mx.array | None


class MultiHeadAttention(Module):
    """Projects queries, keys and values, attends in ``num_heads`` heads and projects the result.

    Every size defaults to ``dims``, but ``value_input_dims`` to ``key_input_dims``. A mask
    broadcasts to ``(N, heads, queries, keys)``; it is added to the scores, or, if boolean, marks
    what may be attended to.
    """

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if num_heads <= 0 or dims % num_heads:
            raise ValueError(f"[MultiHeadAttention] cannot split {dims} into {num_heads} heads")
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims or dims, dims, bias)
        self.value_proj = Linear(
            value_input_dims or key_input_dims or dims, value_dims or dims, bias
        )
        self.out_proj = Linear(value_dims or dims, value_output_dims or dims, bias)

    def __call__(
        self, queries: mx.array, keys: mx.array, values: mx.array, mask: _Mask = None
    ) -> mx.array:
        projected = self.query_proj(queries), self.key_proj(keys), self.value_proj(values)
        return self.out_proj(_nn.multi_head_attention(*projected, self.num_heads, mask))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """An ``(N, N)`` mask that stops each position from attending to later ones."""
        return _nn.causal_mask(N, dtype)


class _Block(Module):
    """Residual branches, each with a norm ``ln<i>`` and a ``dropout<i>``; the last is an MLP."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: _Function = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        branches = range(1, len(self._attentions) + 2)
        for name in self._attentions:
            self[name] = MultiHeadAttention(dims, num_heads)
        for branch in branches:
            self[f"ln{branch}"] = LayerNorm(dims)
        self.linear1 = Linear(dims, mlp_dims or 4 * dims)
        self.linear2 = Linear(mlp_dims or 4 * dims, dims)
        for branch in branches:
            self[f"dropout{branch}"] = Dropout(dropout)
        self.activation = activation
        self.norm_first = norm_first

    def _residual(self, x: mx.array, norm: _Function, branch: _Function) -> mx.array:
        return x + branch(norm(x)) if self.norm_first else norm(x + branch(x))

    def _mlp(self, x: mx.array, norm: _Function, dropout: _Function) -> mx.array:
        return self._residual(
            x, norm, lambda y: self.linear2(dropout(self.activation(self.linear1(y))))
        )


class TransformerEncoderLayer(_Block):
    """Self-attention and an MLP, each with a residual connection and a layer norm.

    The norms come before the branches if ``norm_first``, else after the sums. ``mlp_dims``
    defaults to ``4 * dims``.
    """

    _attentions = ("attention",)

    def __call__(self, x: mx.array, mask: _Mask) -> mx.array:
        x = self._residual(x, self.ln1, lambda y: self.dropout1(self.attention(y, y, y, mask)))
        return self._mlp(x, self.ln2, self.dropout2)


class TransformerDecoderLayer(_Block):
    """As :class:`TransformerEncoderLayer`, with attention to ``memory`` before the MLP."""

    _attentions = ("self_attention", "cross_attention")

    def __call__(
        self, x: mx.array, memory: mx.array, x_mask: _Mask, memory_mask: _Mask
    ) -> mx.array:
        x = self._residual(
            x, self.ln1, lambda y: self.dropout1(self.self_attention(y, y, y, x_mask))
        )
        x = self._residual(
            x,
            self.ln2,
            lambda y: self.dropout2(self.cross_attention(y, memory, memory, memory_mask)),
        )
        return self._mlp(x, self.ln3, self.dropout3)


class _Stack(Module):
    _block: type[_Block]

    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: _Function = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.layers = [
            self._block(dims, num_heads, mlp_dims, dropout, activation, norm_first)
            for _ in range(num_layers)
        ]
        self.ln = LayerNorm(dims)
        self.checkpoint = checkpoint

    def _run(self, x: mx.array, *context: _Mask) -> mx.array:
        for layer in self.layers:
            x = (utils.checkpoint(layer) if self.checkpoint else layer)(x, *context)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """Encoder layers and a final norm. ``checkpoint`` recomputes each in the backward pass."""

    _block = TransformerEncoderLayer

    def __call__(self, x: mx.array, mask: _Mask) -> mx.array:
        return self._run(x, mask)


class TransformerDecoder(_Stack):
    """Decoder layers and a final norm. ``checkpoint`` recomputes each in the backward pass."""

    _block = TransformerDecoderLayer

    def __call__(
        self, x: mx.array, memory: mx.array, x_mask: _Mask, memory_mask: _Mask
    ) -> mx.array:
        return self._run(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """A :class:`TransformerDecoder` that attends to the output of a :class:`TransformerEncoder`.

    ``custom_encoder`` and ``custom_decoder`` take the place of the standard ones.
    """

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: _Function = relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        shared = dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(num_encoder_layers, *shared)
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(num_decoder_layers, *shared)
        self.encoder = custom_encoder
        self.decoder = custom_decoder

    def __call__(
        self, src: mx.array, tgt: mx.array, src_mask: _Mask, tgt_mask: _Mask, memory_mask: _Mask
    ) -> mx.array:
        output: mx.array = self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
        return output
