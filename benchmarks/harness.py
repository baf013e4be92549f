"""Times the same work in MLX-Spark and PyTorch, in turns, and checks that the results agree."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import mlx_spark.core as mx

# Both thread pools spin after their work. Waiting this long keeps one from slowing the other.
SETTLE_SECONDS = 0.01
ROUNDS = 3

Shape = tuple[int, ...]
Operand = tuple[mx.array, torch.Tensor]

_rng = np.random.default_rng(0)


@dataclass
class Case:
    """One workload. `check` is off where results may differ, as random numbers do."""

    name: str
    operands: list[Operand]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    check: bool = True


Family = Callable[[], Iterator[Case]]
FAMILIES: dict[str, Family] = {}


def family(cases: Family) -> Family:
    """Registers a generator of cases under its name."""
    FAMILIES[cases.__name__] = cases
    return cases


def operand(values: np.ndarray, dtype: str = "float32") -> Operand:
    """The same values in both libraries."""
    ours = mx.array(values).astype(getattr(mx, dtype))
    mx.eval(ours)
    return ours, torch.tensor(values).to(getattr(torch, dtype))


def normal(shape: Shape, dtype: str = "float32") -> Operand:
    """Seeded standard normal values."""
    return operand(_rng.standard_normal(shape, dtype=np.float32), dtype)


def indices(limit: int, shape: Shape) -> Operand:
    """Seeded indices, in the dtype that each library gives them by default."""
    values = _rng.integers(limit, size=shape)
    return operand(values, "int32")[0], torch.tensor(values)


def _require_agreement(case: Case, ours: Any, theirs: Any) -> None:
    got, want = np.array(ours.astype(mx.complex64)), theirs.to(torch.complex64).numpy()
    tolerance = 3e-2 if ours.dtype == mx.bfloat16 else 1e-3
    if got.shape != want.shape or np.linalg.norm(got - want) > tolerance * np.linalg.norm(want):
        raise AssertionError(f"{case.name}: the results differ")


def _samples(work: Callable[[], Any], seconds: float) -> list[float]:
    """Times of one call. Calls too short for the clock are timed in bunches."""
    time.sleep(SETTLE_SECONDS)
    work()
    start = time.perf_counter()
    work()
    bunch = max(1, int(2e-4 / (time.perf_counter() - start)))
    samples: list[float] = []
    while not samples or time.perf_counter() < start + seconds:
        before = time.perf_counter()
        for _ in range(bunch):
            work()
        samples.append((time.perf_counter() - before) / bunch)
    return samples


def measure(case: Case, seconds: float) -> tuple[float, float]:
    """Our median time and PyTorch's, spending about `seconds` on each."""
    arrays, tensors = [a for a, _ in case.operands], [t for _, t in case.operands]
    build, peer, evaluate = case.ours, case.theirs, mx.eval
    if case.check:
        _require_agreement(case, build(*arrays), peer(*tensors))
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += _samples(lambda: evaluate(build(*arrays)), seconds / ROUNDS)
        theirs += _samples(lambda: peer(*tensors), seconds / ROUNDS)
    return statistics.median(ours), statistics.median(theirs)
