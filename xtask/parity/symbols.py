"""Writes the symbol table: `symbols.py MLX_SURFACE.json TABLE.md`.

It runs our Python tests and records which symbols each passing test uses. It fails if a symbol is
missing or has another signature than MLX's, unless the reason is given below.
"""

import fnmatch
import functools
import inspect
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest
import surface

import mlx_spark.core as mx

# Symbols that are absent on purpose, by pattern.
ABSENT = {
    "core.distributed.*": "deferred_by_owner",
    "nn.*[sS]hard[e_]*": "deferred_by_owner",
    "nn.fully_shard": "deferred_by_owner",
    "nn.*average_gradients": "deferred_by_owner",
    "core.fast.*cuda_kernel": "not_started",
    "core.fast.metal_kernel": "not_applicable",
    "core.metal.*_capture": "not_applicable",
}

# Signatures that are written differently and take the same calls.
EQUIVALENT = {
    "core.arange": "one signature that takes both of MLX's overloads",
    "nn.BatchNorm.unfreeze": "names the parameters that MLX forwards to `Module.unfreeze`",
}

# The first uses no symbol; the second uses all, with arguments that are mostly wrong.
NOT_EVIDENCE = ["test_command.py", "test_hostile_arguments.py"]

HEADER = """\
# Symbols

Every public symbol of MLX {version}, written by `cargo xtask parity`. Do not edit.

A symbol is `cpu_tested` if a passing Python test used it on the CPU; the test named is the one that
used the fewest other symbols, or that bears its name. It is `implemented` if it exists and no
Python test uses it. Tests of the Rust API and runs on a GPU are not counted here. Where a signature
is not noted, it is MLX's: the names, order, kinds and defaults of the parameters.

{totals}

| Symbol | Status | Test | Signature |
|---|---|---|---|
"""


def identity(value: Any) -> Any:
    """What a profiler's event tells of a function, method or property."""
    value = getattr(value, "fget", value)
    value = inspect.unwrap(value.__init__ if inspect.isclass(value) else value)
    if hasattr(value, "__code__"):
        return value.__code__
    return getattr(value, "__module__", None), getattr(value, "__qualname__", None)


class Recorder:
    """A pytest plugin that notes the functions that each test calls and the names that it reads."""

    def __init__(self) -> None:
        self.tests_using: dict[Any, list[str]] = defaultdict(list)
        self.breadth: dict[str, int] = {}
        self.used: set[Any] = set()
        # A profiler does not see operators, so they report themselves.
        for owner in (mx.array, mx.ArrayAt):
            for name, method in list(vars(owner).items()):
                if name.startswith("__") and type(method).__name__ == "method_descriptor":
                    setattr(owner, name, self._reporting(method))

    def _reporting(self, method: Any) -> Any:
        key = identity(method)

        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.used.add(key)
            return method(*args, **kwargs)

        return wrapper

    def _note(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call":
            self.used.add((callee.__module__, callee.__qualname__))
        elif event == "call":
            self.used.add(frame.f_code)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        self.used = set()
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(None)
        test = f"{item.path.name}::{item.name}"
        own = [c for c in self.used if getattr(c, "co_filename", None) == str(item.path)]
        self.used.update(name for code in own for name in code.co_names)
        self.breadth[test] = len(self.used)
        for key in self.used:
            self.tests_using[key].append(test)

    def evidence(self, name: str, value: Any) -> str | None:
        """The best test of a symbol. Constants, properties and built-in classes go by name."""
        last = name.rpartition(".")[2]
        is_called = inspect.isroutine(value) and type(value).__name__ != "wrapper_descriptor"
        key = identity(value) if is_called or not name.startswith("core.") else last
        if type(value).__name__ in ("wrapper_descriptor", "method-wrapper"):
            key = name.split(".")[-2] if last == "__init__" else last
        tests = self.tests_using.get(key, [])
        return min(tests, key=lambda t: (last not in t, self.breadth[t], t), default=None)


def difference(ours: surface.Signatures, theirs: surface.Signatures) -> str:
    """Our signature beside MLX's, if they differ."""
    if not theirs or not ours or ours[0] in theirs:
        return ""
    return f"`({', '.join(ours[0])})` for `({', '.join(theirs[0])})`"


def main(reference: Path, table: Path) -> None:
    mlx = json.loads(reference.read_text())
    stubs, recorder = surface.declared("mlx_spark"), Recorder()
    options = ["-q", "-p", "no:cacheprovider", *(f"--ignore-glob=*/{n}" for n in NOT_EVIDENCE)]
    if pytest.main(options, plugins=[recorder]) != pytest.ExitCode.OK:
        print("some tests failed, and count for nothing", file=sys.stderr)
    rows, faults = [], []
    for name, theirs in sorted(mlx["symbols"].items()):
        try:
            value = surface.resolve("mlx_spark", name)
        except AttributeError:
            status = next((s for p, s in ABSENT.items() if fnmatch.fnmatchcase(name, p)), None)
            rows.append((name, status or "not_started", "", ""))
            faults += [] if status else [f"{name} is missing"]
            continue
        is_python = not name.startswith("core.") and theirs
        ours = [surface.parameters(value)] if is_python else stubs.get(name, [])
        test, note = (
            recorder.evidence(name, value),
            EQUIVALENT.get(name) or difference(ours, theirs),
        )
        rows.append((name, "cpu_tested" if test else "implemented", test or "", note))
        faults += [f"{name} has {note}"] if note and name not in EQUIVALENT else []
    totals = ", ".join(f"{n} `{s}`" for s, n in Counter(row[1] for row in rows).most_common())
    lines = [f"| `{name}` | {status} | {test} | {note} |\n" for name, status, test, note in rows]
    header = HEADER.format(version=mlx["version"], totals=f"Of {len(rows)} symbols: {totals}.")
    table.write_text(header + "".join(lines))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
