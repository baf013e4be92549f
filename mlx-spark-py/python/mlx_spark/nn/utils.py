"""Transforms of functions that use a module's parameters."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import mlx_spark.core as mx
from mlx_spark.nn.layers.base import Module

_Function = Callable[..., Any]


def _over_parameters(
    transform: Callable[[_Function], _Function], module: Module, fn: _Function
) -> _Function:
    """Apply ``transform`` to ``fn`` as a function of the module's trainable parameters."""

    def with_parameters(parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Putting the originals back keeps traced values out of the module, even after an error.
        originals = module.trainable_parameters()
        module.update(parameters)
        try:
            return fn(*args, **kwargs)
        finally:
            module.update(originals)

    transformed = transform(with_parameters)

    @wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return transformed(module.trainable_parameters(), *args, **kwargs)

    return call


def value_and_grad(model: Module, fn: _Function) -> _Function:
    """Return a function that gives ``fn``'s result and its gradients.

    The gradients are a tree like ``model.trainable_parameters()``. ``fn`` returns a scalar, or a
    tuple that starts with one.
    """
    return _over_parameters(mx.value_and_grad, model, fn)


def checkpoint(module: Module, fn: _Function | None = None) -> _Function:
    """Return ``fn``, by default the module, such that the backward pass recomputes it.

    That trades a second forward pass for the memory of its intermediate values.
    """
    return _over_parameters(mx.checkpoint, module, module if fn is None else fn)
