"""Layers whose weights are stored in a few bits each."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module
from mlx_spark.utils import tree_map_with_path


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replace leaf modules of ``model`` with the result of their ``to_quantized``.

    Args:
        model: Changed in place. A layer used in several places stays one layer.
        group_size: How many weights share a scale; by default, the mode's own number.
        bits: The bits of a weight; by default, the mode's own number.
        mode: As for ``mx.quantize``.
        quantize_input: Also quantize the inputs of linear layers (nvfp4 and mxfp8).
        class_predicate: Given a path and a module, returns whether to quantize it, or the
            keyword arguments to do so with. By default every module that can be is quantized.
    """
    defaults: dict[str, Any] = {"group_size": group_size, "bits": bits, "mode": mode}
    if quantize_input:
        defaults["quantize_input"] = True
    done: dict[int, Module] = {}

    def convert(path: str, module: Module) -> Module:
        convertible = hasattr(module, "to_quantized")
        choice = convertible if class_predicate is None else class_predicate(path, module)
        if not choice:
            return module
        if not convertible:
            raise ValueError(f"[quantize] {path} is a {type(module).__name__}: no to_quantized")
        if id(module) not in done:
            arguments = choice if isinstance(choice, dict) else defaults
            done[id(module)] = module.to_quantized(**arguments)
        return done[id(module)]

    model.update_modules(tree_map_with_path(convert, model.leaf_modules(), is_leaf=model.is_module))


class _Packed(Module):
    """What the quantized layers share: a format, and a weight that is packed in it."""

    def _set_format(self, group_size: int | None, bits: int | None, mode: str) -> None:
        self.group_size, self.bits = _nn.quantization_format(group_size, bits, mode)
        self.mode = mode

    def _pack(self, weight: mx.array) -> None:
        self.weight, self.scales, *biases = mx.quantize(weight, *self._format())
        self.biases = biases[0] if biases else None

    def _format(self) -> tuple[int, int, str]:
        return self.group_size, self.bits, self.mode

    def _format_repr(self) -> str:
        return f"group_size={self.group_size}, bits={self.bits}, mode={self.mode}"

    def _matrix_shape(self) -> tuple[int, int]:
        rows, columns = self.weight.shape
        return rows, columns * 32 // self.bits if "scales" in self else columns

    def _fixed_keys(self) -> Iterable[str]:
        return ("weight",) if "scales" in self else ()

    def _project(self, x: mx.array, bias: mx.array | None) -> mx.array:
        packed = self["weight"], self["scales"], self.get("biases")
        return _nn.quantized_linear(x, *packed, bias, self.group_size, self.bits, self.mode)


class QuantizedEmbedding(_Packed):
    """An :class:`Embedding` with a packed table. Only the rows looked up are unpacked."""

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__()
        self._set_format(group_size, bits, mode)
        self._pack(_nn.fan_normal((num_embeddings, dims), dims))
        self.num_embeddings = num_embeddings
        self.dims = dims
        self.freeze()

    def _extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.dims}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        packed = self["weight"], self["scales"], self.get("biases")
        return _nn.quantized_embedding(x, *packed, *self._format())

    def as_linear(self, x: mx.array) -> mx.array:
        """Multiply by the transposed table, as an output layer tied to this one does."""
        return self._project(x, None)

    @classmethod
    def from_embedding(
        cls,
        embedding_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """Quantize the table of an :class:`Embedding`."""
        num_embeddings, dims = embedding_layer.weight.shape
        layer = cls(num_embeddings, dims, group_size, bits, mode)
        layer._pack(embedding_layer.weight)
        return layer


class QuantizedLinear(_Packed):
    """A :class:`Linear` with a packed weight. It starts frozen; gradients reach its input."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__()
        self._set_format(group_size, bits, mode)
        self._pack(_nn.fan_uniform((output_dims, input_dims), input_dims))
        if bias:
            self.bias = mx.zeros((output_dims,))
        self.freeze()

    def _extra_repr(self) -> str:
        output_dims, input_dims = self._matrix_shape()
        return f"{input_dims=}, {output_dims=}, bias={'bias' in self}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        return self._project(x, self.get("bias"))

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """Quantize the weight of a :class:`Linear` and keep its bias, which stays trainable."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, False, group_size, bits, mode)
        layer._pack(linear_layer.weight)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer


class QQLinear(_Packed):
    """A linear layer without bias that quantizes its input as well as its weight.

    In training mode the weight is dense and trainable, and is quantized on each call. Leaving
    training mode packs it.
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> None:
        super().__init__()
        if mode not in ("nvfp4", "mxfp8"):
            raise ValueError(f"[QQLinear] mode must be 'nvfp4' or 'mxfp8', not {mode!r}")
        self._set_format(group_size, bits, mode)
        self.weight = _nn.fan_uniform((output_dims, input_dims), input_dims)

    def _extra_repr(self) -> str:
        output_dims, input_dims = self._matrix_shape()
        return f"{input_dims=}, {output_dims=}, {self._format_repr()}"

    def quantize(self) -> None:
        """Pack the weight, if it is dense."""
        if "scales" not in self:
            self._dense_dtype = self.weight.dtype
            self._pack(self.weight)

    def dequantize(self) -> None:
        """Unpack the weight, if it is packed."""
        if "scales" in self:
            scales = self.pop("scales")
            dense = mx.dequantize(self.weight, scales, None, *self._format())
            self.weight = dense.astype(self._dense_dtype)

    def _set_training_mode(self, mode: bool) -> None:
        super()._set_training_mode(mode)
        if mode:
            self.dequantize()
        else:
            self.quantize()

    def __call__(self, x: mx.array) -> mx.array:
        return mx.qqmm(x, self["weight"], self.get("scales"), *self._format())

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> Self:
        """Take over the weight and the mode of a :class:`Linear` that has no bias."""
        if "bias" in linear_layer:
            raise ValueError("[QQLinear] cannot replace a layer that has a bias")
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, group_size, bits, mode)
        layer.weight = linear_layer.weight
        return layer.train(linear_layer.training)
