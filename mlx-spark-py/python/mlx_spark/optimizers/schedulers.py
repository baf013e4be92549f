"""Learning-rate schedules: functions from the number of steps taken to a rate."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx_spark.core as mx
from mlx_spark.core import _nn

__all__ = ["cosine_decay", "exponential_decay", "join_schedules", "linear_schedule", "step_decay"]

Schedule = Callable[[Any], mx.array]


def _bind(formula: Callable[..., mx.array], *settings: float) -> Schedule:
    formula(0, *settings)  # reports bad settings now, not at the first step
    return lambda step: formula(step, *settings)


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """``init * decay_rate ** step``."""
    return _bind(_nn.exponential_decay, init, decay_rate)


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """``init``, multiplied by ``decay_rate`` after every ``step_size`` steps."""
    return _bind(_nn.step_decay, init, decay_rate, step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from ``init`` to ``end`` over ``decay_steps`` steps, then ``end``."""
    return _bind(_nn.cosine_decay, init, decay_steps, end)


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """A line from ``init`` to ``end`` over ``steps`` steps, then ``end``."""
    return _bind(_nn.linear_schedule, init, end, steps)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Move to the next schedule at each boundary. Each counts steps from its own start."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"[join_schedules] {len(boundaries)} boundaries need {len(boundaries) + 1} schedules, "
            f"not {len(schedules)}"
        )

    def joined(step: Any) -> mx.array:
        rate = schedules[0](step)
        for boundary, schedule in zip(boundaries, schedules[1:], strict=True):
            rate = _nn.switch_at(step, boundary, rate, schedule(_nn.steps_since(step, boundary)))
        return rate

    return joined
