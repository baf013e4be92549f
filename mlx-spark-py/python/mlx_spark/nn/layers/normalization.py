"""Normalisation layers. Statistics are taken in float32 or better, whatever the input's dtype."""

from collections.abc import Iterable

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers._arguments import positive
from mlx_spark.nn.layers.base import Module


class _Norm(Module):
    def __init__(self, dims: int, eps: float, weight: bool, bias: bool) -> None:
        super().__init__()
        self.eps = positive(self, "eps", eps)
        self.dims = dims
        if weight:
            self.weight = mx.ones((dims,))
        if bias:
            self.bias = mx.zeros((dims,))

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"


class InstanceNorm(_Norm):
    """Standardises each channel of each example of ``(N, ..., C)`` over its spatial axes."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(dims, eps, affine, affine)

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.instance_norm(x, self.get("weight"), self.get("bias"), self.eps)


class LayerNorm(_Norm):
    """Standardises the last axis, then, if ``affine``, applies a learned scale and shift."""

    def __init__(
        self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(dims, eps, affine, affine and bias)

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class RMSNorm(_Norm):
    """Divides the last axis by its root mean square and applies a learned scale."""

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__(dims, eps, True, False)

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x, self["weight"], self.eps)


class GroupNorm(_Norm):
    """Standardises each of ``num_groups`` groups of channels in each example of ``(N, ..., C)``.

    Channel ``c`` is in group ``c % num_groups``. With ``pytorch_compatible``, neighbouring
    channels form a group instead.
    """

    def __init__(
        self,
        num_groups: int,
        dims: int,
        eps: float = 1e-5,
        affine: bool = True,
        pytorch_compatible: bool = False,
    ) -> None:
        if num_groups <= 0 or dims <= 0 or dims % num_groups:
            raise ValueError(f"[GroupNorm] cannot split {dims} channels into {num_groups} groups")
        super().__init__(dims, eps, affine, affine)
        self.num_groups = num_groups
        self.pytorch_compatible = pytorch_compatible

    def _extra_repr(self) -> str:
        shared = super()._extra_repr()
        return f"{self.num_groups}, {shared}, pytorch_compatible={self.pytorch_compatible}"

    def __call__(self, x: mx.array) -> mx.array:
        affine = self.get("weight"), self.get("bias")
        return _nn.group_norm(x, *affine, self.num_groups, self.eps, self.pytorch_compatible)


class BatchNorm(_Norm):
    """Standardises each channel of ``(N, C)``, ``(N, L, C)`` or ``(N, H, W, C)`` over the batch.

    With ``track_running_stats``, training moves ``running_mean`` and ``running_var`` towards
    each batch's by ``momentum``, and evaluation uses them in place of the batch's.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, affine)
        self.num_features = num_features
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean = mx.zeros((num_features,))
            self.running_var = mx.ones((num_features,))
        self._no_grad.update(self._fixed_keys())

    def _fixed_keys(self) -> Iterable[str]:
        return ("running_mean", "running_var") if self.track_running_stats else ()

    def _extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={'weight' in self}, track_running_stats={self.track_running_stats}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        if self.track_running_stats and not self._training:
            mean, var = self.running_mean, self.running_var
        else:
            mean, var = _nn.batch_statistics(x)
        if self.track_running_stats and self._training:
            self.running_mean, self.running_var = _nn.running_statistics(
                x, mean, var, self.running_mean, self.running_var, self.momentum
            )
        return _nn.batch_norm(x, mean, var, self.get("weight"), self.get("bias"), self.eps)
