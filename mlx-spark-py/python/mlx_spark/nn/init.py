"""Initialisers. Each function returns one that maps an array to a new array of its shape.

To initialise a whole model, pass the result to ``Module.apply``.
"""

from collections.abc import Callable
from typing import Literal

import mlx_spark.core as mx
from mlx_spark.core import _nn

_Initializer = Callable[[mx.array], mx.array]
_Fan = Literal["fan_in", "fan_out"]


def constant(value: float, dtype: mx.Dtype = mx.float32) -> _Initializer:
    """Fill with ``value``."""
    return lambda a: mx.full(a.shape, value, dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> _Initializer:
    """Sample from a normal distribution."""
    return lambda a: mx.random.normal(a.shape, dtype, mean, std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: mx.Dtype = mx.float32) -> _Initializer:
    """Sample uniformly from ``[low, high)``."""
    return lambda a: mx.random.uniform(low, high, a.shape, dtype)


def identity(dtype: mx.Dtype = mx.float32) -> _Initializer:
    """Give the identity matrix. The array must be square."""
    return lambda a: _nn.identity(a.shape, dtype)


def _glorot(sample: Callable[..., mx.array], dtype: mx.Dtype) -> Callable[..., mx.array]:
    def initializer(a: mx.array, gain: float = 1.0) -> mx.array:
        return sample(a.shape, gain, dtype)

    return initializer


def glorot_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """Sample normally with variance ``2 gain² / (fan_in + fan_out)``; takes ``(a, gain=1)``."""
    return _glorot(_nn.glorot_normal, dtype)


def glorot_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """As :func:`glorot_normal`, from the uniform distribution of the same variance."""
    return _glorot(_nn.glorot_uniform, dtype)


def _he(sample: Callable[..., mx.array], dtype: mx.Dtype) -> Callable[..., mx.array]:
    def initializer(a: mx.array, mode: _Fan = "fan_in", gain: float = 1.0) -> mx.array:
        return sample(a.shape, mode, gain, dtype)

    return initializer


def he_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """Sample normally with variance ``gain² / fan``; takes ``(a, mode="fan_in", gain=1)``."""
    return _he(_nn.he_normal, dtype)


def he_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """As :func:`he_normal`, from the uniform distribution of the same variance."""
    return _he(_nn.he_uniform, dtype)


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32
) -> _Initializer:
    """Sample a matrix normally, then zero the fraction ``sparsity`` of each row."""
    return lambda a: _nn.sparse(a.shape, sparsity, mean, std, dtype)


def orthogonal(gain: float = 1.0, dtype: mx.Dtype = mx.float32) -> _Initializer:
    """Sample a matrix with orthonormal rows or columns, times ``gain``."""
    return lambda a: _nn.orthogonal(a.shape, gain, dtype)
