"""Elementwise functions and creation against NumPy."""

import numpy as np
import pytest
from numpy_cases import (
    ALL,
    FLOATS,
    INEXACT,
    INTEGERS,
    LAYOUTS,
    NUMBERS,
    REALS,
    assert_matches,
    host,
    sample,
    samples,
)

import mlx_spark.core as mx

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_name(*groups):
    return [pytest.param(n, dtypes, id=n) for names, dtypes in groups for n in names.split()]


@pytest.mark.parametrize(
    ("name", "dtypes"),
    by_name(
        ("abs negative positive sign square conjugate real imag round", NUMBERS),
        ("isnan isinf isfinite logical_not", ALL),
        ("floor ceil trunc isposinf isneginf", REALS),
        ("sqrt exp log log2 log10 log1p sin cos tan sinh cosh tanh reciprocal", INEXACT),
        ("arcsin arccos arctan arcsinh arccosh arctanh", INEXACT),
        ("expm1 degrees radians", [*FLOATS, "int32"]),
        ("bitwise_invert", [*INTEGERS, "bool_"]),
    ),
)
def test_unary(name, dtypes):
    for a in samples(dtypes):
        assert_matches(getattr(mx, name)(a), getattr(np, name)(host(a)), a.dtype)


@pytest.mark.parametrize(
    ("name", "dtypes"),
    by_name(
        ("add multiply maximum minimum equal not_equal logical_and logical_or logical_xor", ALL),
        ("less less_equal greater greater_equal isclose", ALL),
        ("subtract divide", NUMBERS),
        ("floor_divide", REALS),
        ("remainder logaddexp arctan2 power", FLOATS),
        ("bitwise_and bitwise_or bitwise_xor left_shift right_shift", INTEGERS),
    ),
)
def test_binary(name, dtypes):
    rng = np.random.default_rng(1)
    shapes = [((), (3,)), ((2, 1, 4), (3, 1)), ((0, 3), (1, 3)), ((2, 300), (2, 300))]
    for dtype in dtypes:
        for i, (left, right) in enumerate(shapes):
            a, b = sample(rng, left, dtype, LAYOUTS[i - 1]), sample(rng, right, dtype, LAYOUTS[i])
            assert_matches(getattr(mx, name)(a, b), getattr(np, name)(host(a), host(b)), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_round_exactly_at_any_size(dtype):
    top = int(np.iinfo(dtype).max)
    values = [5, 15, 25, 26, top - 20, top - 21]
    for decimals in (-1, -2):
        kept = [v for v in values if round(v, decimals) <= top]
        got = mx.round(mx.array(np.array(kept, dtype)), decimals)
        assert got.tolist() == [round(v, decimals) for v in kept]


def test_rounding_leaves_values_too_large_to_scale():
    a = mx.array([3e38, 1.2345, float("inf")])
    assert_matches(mx.round(a, 2), [3e38, 1.23, np.inf])
    assert_matches(mx.round(mx.array([1000.5], mx.float16), 3), [1000.5])


def test_isclose_does_not_wrap_or_overflow():
    assert mx.isclose(mx.array(1, mx.uint8), mx.array(2, mx.uint8), atol=1).item()
    assert not mx.isclose(mx.array(1.0), mx.array(float("inf"))).item()


def test_nan_to_num_and_clip():
    for dtype in ("float16", "float32", "float64"):
        values = np.array([np.nan, np.inf, -np.inf, 1.5], dtype)
        a = mx.array(values, dtype=getattr(mx, dtype))
        assert_matches(mx.nan_to_num(a), np.nan_to_num(values))
        assert_matches(mx.clip(a, -1, 1), np.clip(values, -1, 1))


@pytest.mark.parametrize(
    "bounds",
    [(7,), (3, -8, -2), (0.5, 3, 0.25), (4, 4), (5, 1), (2**62 + 1, 2**62 + 9, 3)],
)
def test_arange(bounds):
    assert_matches(mx.arange(*bounds), np.arange(*bounds))


def test_arange_keeps_counting_in_sixteen_bits():
    assert_matches(mx.arange(3000, dtype=mx.bfloat16), np.arange(3000.0), scale=0)


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("num", [0, 1, 2, 11])
def test_linspace(num, endpoint):
    for dtype in ("float32", "float64", "int32"):
        got = mx.linspace(-3, 27, num, endpoint, getattr(mx, dtype))
        want = np.linspace(-3, 27, num, endpoint)
        assert_matches(got, np.round(want, 9) if dtype == "int32" else want)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
def test_windows(name):
    for length in (0, 1, 2, 9, 64):
        assert_matches(getattr(mx, name)(length), getattr(np, name)(length))
