"""Saving a training run so that it can continue exactly where it stopped."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn import Module
from mlx_spark.optimizers.base import MultiOptimizer, Optimizer
from mlx_spark.utils import tree_flatten, tree_map_with_path, tree_unflatten

__all__ = ["Progress", "load_checkpoint", "save_checkpoint"]


class Progress(NamedTuple):
    """Where a training loop stands."""

    position: Any = None
    """The position in the data, and anything else that the loop needs; it must fit in JSON."""
    accumulation_step: int = 0
    """How many batches have been added to ``accumulated``."""
    accumulated: Any = None
    """The tree of gradients gathered since the optimizer's last step."""


def _flat(tree: Any) -> dict[str, mx.array]:
    return dict(tree_flatten(tree))


def _changing_parameters(model: Module) -> dict[str, mx.array]:
    """The trainable parameters and the running statistics."""

    def changes(module: Module, key: str, value: Any) -> bool:
        is_statistic = key in module._fixed_keys() and mx.issubdtype(value.dtype, mx.floating)
        return is_statistic or module.trainable_parameter_filter(module, key, value)

    return _flat(model.filter_and_map(changes))


def _describe(optimizer: Optimizer) -> str:
    if isinstance(optimizer, MultiOptimizer):
        return ", ".join(map(_describe, optimizer.optimizers))
    settings = {
        name: value
        for name, value in vars(optimizer).items()
        if not name.startswith("_") and isinstance(value, int | float | str | list | tuple)
    }
    return f"{type(optimizer).__name__}{settings}"


def save_checkpoint(
    file: str | os.PathLike[str],
    model: Module,
    optimizer: Optimizer,
    progress: Progress | None = None,
    identity: Mapping[str, str] | None = None,
) -> None:
    """Atomically write all that training changes, with the mode and the random state.

    Frozen parameters are left out. ``identity`` says what must be the same to resume, such as
    hashes of the base model and the data; the optimizer's class and settings are added to it.
    """
    position, accumulation_step, accumulated = progress or Progress()
    _nn.save_checkpoint(
        Path(file),
        [_changing_parameters(model), _flat(optimizer.state), _flat(accumulated or {})],
        int(optimizer.step),
        model.training,
        {**(identity or {}), "optimizer": _describe(optimizer)},
        (accumulation_step, json.dumps(position, allow_nan=False)),
    )


def load_checkpoint(
    file: str | os.PathLike[str],
    model: Module,
    optimizer: Optimizer,
    identity: Mapping[str, str] | None = None,
) -> Progress:
    """Restore what :func:`save_checkpoint` wrote. Call it before compiling the training step.

    A checkpoint with another identity or other parameters raises ``ValueError``, and nothing
    changes. Schedules are functions, so the caller must make the same ones again.
    """
    expected = {**(identity or {}), "optimizer": _describe(optimizer)}
    groups, training, progress = _nn.load_checkpoint(
        Path(file), _changing_parameters(model), expected
    )
    parameters, state, accumulated = groups
    model.load_weights(parameters.items(), strict=False).train(training)
    optimizer.state = tree_unflatten(state)
    gradients = None
    if accumulated:
        # Flattening drops empty branches, which the model's own tree still has.
        gradients = tree_map_with_path(
            lambda path, _: accumulated.get(path, {}), model.trainable_parameters()
        )
    return Progress(json.loads(progress[1]), progress[0], gradients)
