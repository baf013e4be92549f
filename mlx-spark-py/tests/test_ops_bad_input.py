"""No argument makes an array function panic, hang or allocate without bound.

Each call starts from arguments that work and replaces some with awkward ones. It must succeed or
raise an ordinary exception.
"""

import inspect
import random

import pytest

import mlx_spark.core as mx

HUGE = [2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, 2**64 - 1, -(2**31), -(2**63)]
REFUSALS = (ValueError, TypeError, IndexError, OverflowError, MemoryError, RuntimeError)
LARGEST_EVALUATED = 4096
# Parameters whose defaults do not make a working call.
NEEDED = ("biases", "bound")


def awkward_arrays():
    arrays = [mx.ones(shape) for shape in [(), (0,), (1,), (3,), (0, 0), (2, 0), (0, 3), (1, 0, 2)]]
    arrays += [mx.ones(shape) for shape in [(3, 3), (2, 2, 2), (0, 2, 2, 2), (2, 2, 0, 2)]]
    arrays += [mx.ones((2, 0, 2, 2)), mx.ones((2, 2, 2, 0)), mx.ones((1,) * 64)]
    arrays += [mx.ones((2, 2), t) for t in (mx.bool_, mx.int8, mx.uint64, mx.complex64, mx.float64)]
    arrays += [mx.array([2**31 - 1, -(2**31)]), mx.array(-7), mx.zeros((0,), mx.int32)]
    vast = [(2**59,), (2**29, 2**30), (0, 2**59), (2**58, 2, 0), (2**29, 2**28, 2, 2)]
    arrays += [mx.ones(shape) for shape in vast] + [mx.ones((2**58, 2), mx.uint32)]
    return [*arrays, mx.full((2, 2), float("nan")), mx.full((2, 2), float("inf"))]


def awkward_values():
    numbers = [0, 1, -1, 2, -3, 65, *HUGE, 0.5, 1e308, float("nan"), float("inf"), 1j, True]
    lists = [[], [0], [0, 0], [-1, -1], [1, 0], [[0], [5]], [1] * 70, [(1, 2**62)], [(0, 0)] * 3]
    lists += [[n] for n in HUGE] + [[n, n] for n in HUGE] + [[0, n] for n in HUGE]
    return [*numbers, *lists, None, "", "...->", mx.bool_, mx.int8, mx.complex64, mx.float64]


def usual_arguments(name):
    """Values for parameters without a default, by name."""
    matrix, indices = mx.array([[2.0, 1.0], [1.0, 3.0]]), mx.array([[0, 1], [1, 0]])
    usual = dict.fromkeys(["n", "M", "k", "size", "repeats", "dims", "start", "stop", "bound"], 2)
    usual |= dict.fromkeys(["axis", "axis1", "source", "kth", "low", "lower", "offset"], 0)
    usual |= dict.fromkeys(["axis2", "destination", "high", "upper", "shift", "pad_width"], 1)
    usual |= dict.fromkeys(["shape", "reps", "slice_size"], (2, 2))
    usual |= dict.fromkeys(["indices", "segments"], indices)
    usual |= dict.fromkeys(["start_indices", "targets"], mx.array([0, 0]))
    usual |= dict.fromkeys(["sorted_sequence", "mean"], matrix[0])
    usual |= {"axes": (0, 1), "dtype": mx.int32, "arrays": [matrix, matrix], "eps": 0.1}
    usual |= {"indices_or_sections": 2, "subscripts": "ij,jk", "key": mx.random.key(0)}
    usual |= {"scale": 1.0, "base": 10.0, "traditional": False}
    if name.startswith("conv"):
        rank = int(name[-2]) if name[-2].isdigit() else 1
        usual |= dict.fromkeys(["input", "weight"], mx.ones((2,) * (rank + 2)))
        usual |= dict.fromkeys(["a", "v"], matrix[0])
    elif "quantize" in name or "qmm" in name:
        dense = mx.ones((2, 64))
        codes, scales, biases = mx.quantize(dense)
        packed = name != "quantize" and "qq" not in name
        usual |= {"x": dense, "w": codes if packed else dense, "scales": scales}
        usual |= {"biases": biases}
    elif name in ("scaled_dot_product_attention", "gated_delta_update", "rope"):
        usual |= dict.fromkeys(["a", "q", "k", "v"], mx.ones((2, 2, 2, 2)))
        usual |= dict.fromkeys(["gamma", "beta"], mx.ones((2, 2, 2)))
    elif name.endswith("_norm"):
        usual |= dict.fromkeys(["weight", "bias"], matrix[0])
    elif name.startswith("bitwise") or name.endswith("_shift"):
        usual |= {"a": indices, "b": indices}
    usual |= {
        "broadcast_arrays": {"arrays": matrix},
        "from_fp8": {"x": indices.astype(mx.uint8)},
        "istft": {"stft_matrix": mx.ones((5, 2))},
        "meshgrid": {"arrays": matrix},
        "put_along_axis": {"indices": indices[0], "values": matrix[0]},
        "stft": {"x": mx.ones(2048)},
        "unflatten": {"shape": (2, 1)},
    }.get(name, {})
    return lambda parameter: usual.get(parameter, matrix)


def array_functions():
    for module in (mx, mx.random, mx.linalg, mx.fft, mx.fast):
        for name, function in vars(module).items():
            if not inspect.isbuiltin(function) or function.__name__ != name:
                continue
            stream = inspect.signature(function).parameters.get("stream")
            if stream and stream.default is None and name not in ("load", "synchronize"):
                yield pytest.param(function, id=f"{module.__name__.split('.')[-1]}.{name}")


def is_small(value):
    if isinstance(value, list | tuple):
        return all(map(is_small, value))
    if isinstance(value, mx.array):
        return max((value.size, *value.shape)) <= LARGEST_EVALUATED
    return not isinstance(value, int) or abs(value) <= LARGEST_EVALUATED


def call(function, parameters, values):
    positional, keywords = [], {}
    for parameter in parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional += [values[parameter.name]] * 2
        elif parameter.kind == parameter.POSITIONAL_ONLY or parameter.name == "subscripts":
            positional.append(values[parameter.name])
        elif values[parameter.name] is not ...:
            keywords[parameter.name] = values[parameter.name]
    return function(*positional, **keywords)


def attempt(function, parameters, values):
    # Work on a huge size is slow by request, so such graphs are only built.
    small = is_small(list(values.values()))
    if function is mx.nonzero and not small:
        return
    try:
        result = call(function, parameters, values)
        if small and is_small(result):
            mx.eval(result)
    except REFUSALS as error:
        shown = {k: getattr(v, "shape", v) for k, v in values.items()}
        assert "internal error" not in str(error), f"{shown}"


@pytest.mark.parametrize("function", list(array_functions()))
def test_awkward_arguments(function):
    rng = random.Random(0)
    arrays, others = awkward_arrays(), awkward_values()
    usual = usual_arguments(function.__name__)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "stream"]
    start = {
        p.name: usual(p.name) if p.default is p.empty or p.name in NEEDED else p.default
        for p in parameters
    }
    mx.eval(call(function, parameters, start))
    for name in start:
        for value in arrays + others:
            attempt(function, parameters, start | {name: value})
    for _ in range(100):
        shared = rng.choice(arrays)
        values = dict(start)
        for name, value in start.items():
            if isinstance(value, mx.array):
                values[name] = rng.choice([shared, shared, rng.choice(arrays)])
            elif rng.random() < 0.3:
                values[name] = rng.choice(others)
        attempt(function, parameters, values)
