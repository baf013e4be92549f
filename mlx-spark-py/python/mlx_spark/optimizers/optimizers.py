"""The standard optimizers. Their state is float32 or better, whatever the parameters' dtype.

Each takes a ``learning_rate`` that is a number or a schedule. The other settings are attributes,
read at every step.
"""

from collections.abc import Sequence
from typing import Any

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.optimizers.base import MultiOptimizer, Optimizer, State
from mlx_spark.optimizers.schedulers import Schedule
from mlx_spark.utils import tree_flatten, tree_map

__all__ = [
    "SGD",
    "AdaDelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "MultiOptimizer",
    "Muon",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
]

_Rate = float | mx.array | Schedule


class _Standard(Optimizer):
    """An optimizer whose step is the Rust rule called ``_rule``."""

    _rule: str

    def _configure(self, learning_rate: _Rate | None, **settings: Any) -> None:
        Optimizer.__init__(self)
        vars(self).update(settings)
        _nn.validate_rule(self._rule, self)
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)

    def init_single(self, parameter: mx.array, state: State) -> None:
        _nn.start_state(self._rule, self, parameter, state)

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        rate = self.state.get("learning_rate", 0.0)
        return _nn.take_step(self._rule, self, parameter, gradient, state, rate, self.step)


class SGD(_Standard):
    """Gradient descent: ``v = momentum * v + (1 - dampening) * g``, then ``w -= rate * v``.

    ``weight_decay`` is an L2 penalty. ``nesterov`` steps from where the velocity leads.
    """

    _rule = "SGD"

    def __init__(
        self,
        learning_rate: _Rate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self._configure(
            learning_rate,
            momentum=momentum,
            weight_decay=weight_decay,
            dampening=dampening,
            nesterov=nesterov,
        )


class RMSprop(_Standard):
    """Divides by the root of an average of squared gradients, which decays by ``alpha``."""

    _rule = "RMSprop"

    def __init__(self, learning_rate: _Rate, alpha: float = 0.99, eps: float = 1e-8) -> None:
        self._configure(learning_rate, alpha=alpha, eps=eps)


class Adagrad(_Standard):
    """Divides by the root of the sum of all squared gradients."""

    _rule = "Adagrad"

    def __init__(self, learning_rate: _Rate, eps: float = 1e-8) -> None:
        self._configure(learning_rate, eps=eps)


class AdaDelta(_Standard):
    """Scales by the ratio of the sizes of past steps and past gradients, which decay by ``rho``."""

    _rule = "AdaDelta"

    def __init__(self, learning_rate: _Rate, rho: float = 0.9, eps: float = 1e-6) -> None:
        self._configure(learning_rate, rho=rho, eps=eps)


class Adam(_Standard):
    """Divides an average of the gradient by the root of one of its square.

    The averages decay by ``betas``. ``bias_correction`` makes up for their starting at zero, as
    PyTorch always does.
    """

    _rule = "Adam"

    def __init__(
        self,
        learning_rate: _Rate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        self._configure(learning_rate, betas=betas, eps=eps, bias_correction=bias_correction)


class AdamW(Adam):
    """:class:`Adam` that also removes the share ``rate * weight_decay`` of the weights."""

    _rule = "AdamW"

    def __init__(
        self,
        learning_rate: _Rate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        self._configure(
            learning_rate,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            bias_correction=bias_correction,
        )


class Adamax(Adam):
    """:class:`Adam` with a decaying maximum of the gradient's size as the divisor."""

    _rule = "Adamax"

    def __init__(
        self, learning_rate: _Rate, betas: Sequence[float] = [0.9, 0.999], eps: float = 1e-8
    ) -> None:
        self._configure(learning_rate, betas=betas, eps=eps)


class Lion(_Standard):
    """Steps by the sign of a momentum.

    ``betas`` are the momentum's weight in the direction and in its own update. It wants a smaller
    rate and a larger ``weight_decay`` than :class:`AdamW`.
    """

    _rule = "Lion"

    def __init__(
        self, learning_rate: _Rate, betas: Sequence[float] = [0.9, 0.99], weight_decay: float = 0.0
    ) -> None:
        self._configure(learning_rate, betas=betas, weight_decay=weight_decay)


class Adafactor(_Standard):
    """Like :class:`Adam`, but keeps only the row and column means of squared gradients.

    Args:
        learning_rate: Used only without ``relative_step``.
        eps: Added to the squared gradient; and the least size assumed for a parameter.
        clip_threshold: The largest root mean square of a step, before the rate.
        decay_rate: At step ``t``, the new squared gradient has the weight ``t ** decay_rate``.
        beta_1: The decay of an average of the steps, if there is to be one.
        weight_decay: The share of the weights to remove, for a rate of one.
        scale_parameter: Multiply the rate by the parameter's root mean square.
        relative_step: Use the rate ``min(0.01, t ** -0.5)``.
        warmup_init: Limit that rate to ``1e-6 * t`` instead of 0.01.
    """

    _rule = "Adafactor"

    def __init__(
        self,
        learning_rate: _Rate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        if learning_rate is None and not relative_step:
            raise ValueError("[Adafactor] without relative_step it needs a learning_rate")
        self._configure(
            learning_rate,
            eps=eps,
            clip_threshold=clip_threshold,
            decay_rate=decay_rate,
            beta_1=beta_1,
            weight_decay=weight_decay,
            scale_parameter=scale_parameter,
            relative_step=relative_step,
            warmup_init=warmup_init,
        )

    def _approximate_exp_moving_avg(self, rows: mx.array, columns: mx.array) -> mx.array:
        return _nn.preconditioner(rows, columns)


class Muon(_Standard):
    """Momentum that ``ns_steps`` Newton-Schulz iterations make nearly orthogonal.

    It suits hidden matrices and kernels; give embeddings, output layers and vectors to another
    optimizer with :class:`MultiOptimizer`. ``weight_decay`` is an L2 penalty.
    """

    _rule = "Muon"

    def __init__(
        self,
        learning_rate: _Rate,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        self._configure(
            learning_rate,
            momentum=momentum,
            weight_decay=weight_decay,
            nesterov=nesterov,
            ns_steps=ns_steps,
        )


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, mx.array]:
    """Scale a tree of gradients down, if need be, to a joint Euclidean norm of ``max_norm``.

    Returns the tree and the norm that it had, which is summed in float32 or better.
    """
    norm = _nn.global_norm([gradient for _, gradient in tree_flatten(grads)])
    factor = _nn.clip_factor(norm, max_norm)
    return tree_map(lambda gradient: _nn.scale_gradient(gradient, factor), grads), norm
