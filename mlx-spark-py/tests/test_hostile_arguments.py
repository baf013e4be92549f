"""Calls every function and method of the extension with wrong arguments.

Each call must return or raise an ordinary exception, and so must the evaluation of what it returns.
The calls run in a child process, so that a crash or a hang is reported with its arguments.
`FUZZ_CALLS` and `FUZZ_SEED` widen the search.
"""

import ast
import faulthandler
import inspect
import io
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import mlx_spark.core as mx

CALLS = int(os.environ.get("FUZZ_CALLS", 120))
SEED = os.environ.get("FUZZ_SEED", "0")
OWNERS = ["core", "array", "ArrayAt", "fast", "fft", "linalg", "random", "config", "_nn"]
# They would change how later calls behave.
SETTERS = {"set_memory_limit", "disable_compile", "set_default_stream"}


def self_containing():
    loop = []
    loop.append(loop)
    return loop


def arrays():
    shapes = [(), (0,), (1,), (2,), (4,), (2, 0), (0, 3), (2, 2), (4, 4), (2, 64), (64, 2)]
    shapes += [(2, 2, 2), (1, 4, 2), (2, 0, 2), (1, 2, 2, 4), (1, 1, 0, 4), (1, 2, 2, 2, 2)]
    plain = [mx.ones(shape) * 0.5 for shape in shapes]
    dtypes = [mx.bool_, mx.uint8, mx.uint32, mx.int32, mx.int64, mx.bfloat16, mx.complex64]
    typed = [mx.ones(shape, dtype) for dtype in dtypes for shape in [(), (2,), (2, 2)]]
    odd = [mx.array([-5, 2**31 - 1]), mx.array([2**63], mx.uint64), mx.zeros((2, 8), mx.uint32)]
    odd += [mx.array([[mx.nan, mx.inf], [-mx.inf, 0]]), mx.arange(8.0).reshape(2, 4)[::-1, ::-2]]
    odd += [mx.ones((1,) * 64), mx.zeros((0, 2**40)), mx.zeros((2**40, 0))]
    return plain * 3 + typed + odd


INTEGERS = [0, 1, 2, 3, 4, -1, -2, 32, 64] * 3 + [-7, 2**40, 2**62, 2**63 - 1, -(2**63), 2**70]
FLOATS = [0.0, 0.5, 1.0, -1.0, 1e300, 1e-300, mx.nan, mx.inf]
SEQUENCES = [(), (0,), (1,), (2, 2), (1, 0), (-1, -1), (1, 2, 3), (2**40, 2**40), (2**63 - 1,)]
SEQUENCES += [((0, 1), (1, 0)), ((-1, 2**62),), (1,) * 70, (-(2**63), 1), range(2**40)]
STRINGS = ["", "\0", "é", "ij,jk", "ii->i", "...,...", "a" * 99, "affine", "mxfp4", "nvfp4"]
STRINGS += ["reflect", "edge", "same", "valid", "ortho", "fro", "nuc", "causal", "mean", "U"]
DTYPES = [mx.bool_, mx.uint8, mx.int64, mx.float16, mx.float32, mx.float64, mx.complex64]
OTHERS = [None, True, False, 1j, ..., object(), {}, {1: None}, b"ab", mx.gpu, np.float32(2)]
OTHERS += [slice(None, None, 0), slice(2**70, None, -(2**70)), np.ones((2, 2))[::-1], np.array("a")]
OTHERS += [self_containing(), [[1], [1, 2]], lambda *a, **k: a, io.BytesIO()]


def candidates(annotation, pool):
    """Values of the annotated kinds, which get further into a function than any others."""
    groups = {
        "Sequence[array]": [[], pool[:1], pool[7:9], pool[3:4] * 2, pool[-3:]],
        "array": pool,
        "Sequence[int]": SEQUENCES,
        "tuple": SEQUENCES,
        "int": INTEGERS,
        "float": FLOATS,
        "scalar": FLOATS + INTEGERS,
        "bool": [True, False],
        "str": STRINGS,
        "Dtype": DTYPES,
    }
    return [values for word, values in groups.items() if word in annotation]


def annotations(owner):
    """The parameters' annotations, by function, from the stubs."""
    folder = os.path.join(os.path.dirname(mx.__file__), "core")
    stem = "__init__" if owner in ("core", "array", "ArrayAt") else owner
    with open(os.path.join(folder, f"{stem}.pyi")) as stub:
        body = ast.parse(stub.read()).body
    for node in body:
        if isinstance(node, ast.ClassDef) and node.name == owner:
            body = node.body
    return {
        node.name: {
            arg.arg: ast.unparse(arg.annotation) if arg.annotation else "array"
            for arg in ast.walk(node.args)
            if isinstance(arg, ast.arg)
        }
        for node in body
        if isinstance(node, ast.FunctionDef)
    }


def draw_call(rng, function, hints, pool):
    everything = [pool, INTEGERS, FLOATS, SEQUENCES, STRINGS, DTYPES, OTHERS, OTHERS]
    args, kwargs, skipped = [], {}, False
    for p in inspect.signature(function).parameters.values():
        typed = candidates(hints[p.name], pool)

        def draw(typed=typed):
            return rng.choice(rng.choice(typed if typed and rng.random() < 0.93 else everything))

        if p.kind == p.VAR_POSITIONAL:
            args += [] if skipped else [draw() for _ in range(rng.randrange(4))]
        elif p.kind == p.VAR_KEYWORD or (p.name == "stream" and rng.random() < 0.97):
            continue
        elif p.default is not p.empty and rng.random() < 0.6:
            skipped = True
        elif p.kind == p.KEYWORD_ONLY or skipped:
            kwargs[p.name] = draw()
        else:
            args.append(draw())
    return args, kwargs


def describe(value):
    if isinstance(value, mx.array):
        return f"{value.dtype}{value.shape}"
    if isinstance(value, list | tuple) and any(isinstance(item, mx.array) for item in value):
        return str([describe(item) for item in value])
    return type(value).__name__ if isinstance(value, list) else ascii(value)


def sweep(owner, names):
    """Prints each call before it is made, and each fault after its call."""
    mx.set_memory_limit(256 << 20)
    namespace = mx if owner == "core" else getattr(mx, owner)
    for name, hints in annotations(owner).items():
        function = getattr(namespace, name, None)
        is_ours = inspect.isbuiltin(function) or type(function).__name__ == "method_descriptor"
        if not is_ours or name in SETTERS or (names and name not in names):
            continue
        rng, pool = random.Random(f"{SEED}{name}"), arrays()
        for _ in range(CALLS if hints else 1):
            args, kwargs = draw_call(rng, function, hints, pool)
            shown = [*map(describe, args), *(f"{k}={describe(v)}" for k, v in kwargs.items())]
            call = f"{owner}.{name}({', '.join(shown)})"
            print(call, flush=True)
            faulthandler.dump_traceback_later(20, exit=True)
            # In-place methods must not change the pool.
            args = [mx.array(a) if isinstance(a, mx.array) else a for a in args]
            try:
                if owner == "ArrayAt":
                    args[0] = args[0].at[rng.choice(rng.choice([pool, INTEGERS, OTHERS]))]
                mx.eval(function(*args, **kwargs))
            except Exception as error:
                if "internal error" in str(error):
                    print(f"FAULT {call}: {error}", flush=True)


@pytest.mark.parametrize("owner", OWNERS)
def test_wrong_arguments_raise_ordinary_exceptions(owner, tmp_path):
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, __file__, owner],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path, "MLX_SPARK_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    calls = child.stdout.splitlines()
    assert child.returncode == 0, f"{calls[-1:]}\n{child.stderr[-1000:]}"
    assert len(calls) >= CALLS
    assert [line for line in calls if line.startswith("FAULT")] == []


if __name__ == "__main__":
    sweep(sys.argv[1], sys.argv[2:])
