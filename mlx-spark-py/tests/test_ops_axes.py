"""Reductions, scans, sorting and rearrangements against NumPy."""

import numpy as np
import pytest
from numpy_cases import ALL, FLOATS, INEXACT, NUMBERS, REALS, assert_matches, host, samples

import mlx_spark.core as mx

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SMALL = [(), (0,), (6,), (2, 0, 3), (3, 1, 5), (2, 3, 4)]
THREE_AXES = [(2, 0, 3), (3, 1, 5), (2, 3, 4)]


def assert_same_outcome(ours, theirs, a, note=""):
    """Both give the same arrays, or both refuse."""
    try:
        want = theirs(host(a))
    except (ValueError, IndexError):
        with pytest.raises((ValueError, IndexError)):
            mx.eval(ours(a))
        return
    got = ours(a)
    pairs = zip(got, want, strict=True) if isinstance(got, list | tuple) else [(got, want)]
    for one, other in pairs:
        assert_matches(one, other, f"{note} of {a.dtype} {a.shape}")


def check(call, arrays, note=""):
    """`call(module, array)` must do the same in both libraries."""
    for a in arrays:
        assert_same_outcome(lambda x: call(mx, x), lambda x: call(np, x), a, note)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "all", "any", "mean", "var", "std", "count_nonzero"]
)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()], ids=str)
def test_reductions(name, axis):
    keepdims = axis == -1
    arrays = samples(ALL, SMALL[1:] if axis in (0, -1) else SMALL)
    check(lambda m, a: getattr(m, name)(a, axis=axis, keepdims=keepdims), arrays)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_order(axis):
    shapes = [(6,), (3, 1, 5), (2, 3, 4)]
    for name in ("argmax", "argmin", "sort"):
        check(lambda m, a, name=name: getattr(m, name)(a, axis=axis), samples(ALL, SMALL[1:]), name)
    check(lambda m, a: m.median(a, axis=axis), samples(REALS, shapes))
    for a in samples(ALL, shapes):
        assert_matches(mx.argsort(a, axis), np.argsort(host(a), axis, stable=True))
        largest = np.take(np.sort(host(a), axis), [-2, -1], axis)
        assert_matches(mx.sort(mx.topk(a, 2, axis), axis), largest)


@pytest.mark.parametrize(
    ("name", "ufunc", "dtypes"),
    [
        ("cumsum", np.add, ALL),
        ("cumprod", np.multiply, INEXACT),
        ("cummax", np.maximum, REALS),
        ("cummin", np.minimum, REALS),
        ("logcumsumexp", np.logaddexp, FLOATS),
    ],
)
def test_scans(name, ufunc, dtypes):
    for a in samples(dtypes, THREE_AXES):
        assert_matches(getattr(mx, name)(a, 2), ufunc.accumulate(host(a), 2))
        backwards = ufunc.accumulate(host(a)[::-1], 0)[::-1]
        assert_matches(getattr(mx, name)(a, 0, reverse=True), backwards)


def test_sixteen_bit_statistics_do_not_overflow():
    a = mx.tile(mx.array([60000.0, 59008.0], mx.float16), 500)
    assert_matches(mx.mean(a), 59504.0)
    assert_matches(mx.std(a), 496.0)
    assert_matches(mx.median(a), 59504.0)
    assert_matches(mx.linalg.norm(a / 100), np.linalg.norm(host(a / 100)))


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)], ids=str)
def test_softmax_and_logsumexp(axis):
    for a in samples(FLOATS, [*THREE_AXES, (2, 3, 0)]):
        totals = np.exp(host(a)).sum(axis, keepdims=True)
        assert_matches(mx.softmax(a, axis), np.exp(host(a)) / totals)
        assert_matches(mx.logsumexp(a, axis, keepdims=True), np.log(totals))


REARRANGEMENTS = {
    "transpose": lambda m, a: m.transpose(a, (2, 0, -2)),
    "moveaxis": lambda m, a: m.moveaxis(a, 0, -1),
    "swapaxes": lambda m, a: m.swapaxes(a, 0, 1),
    "reshape": lambda m, a: m.reshape(a, (3, -1)),
    "squeeze": lambda m, a: m.squeeze(a),
    "expand_dims": lambda m, a: m.expand_dims(a, (0, -1)),
    "atleast_3d": lambda m, a: m.atleast_3d(a),
    "flip": lambda m, a: m.flip(a, (0, 2)),
    "roll": lambda m, a: m.roll(a, (4, -7), (0, 2)),
    "roll_flat": lambda m, a: m.roll(a, 5),
    "repeat": lambda m, a: m.repeat(a, 3, 1),
    "tile": lambda m, a: m.tile(a, (2, 1, 0, 3)),
    "tile_last": lambda m, a: m.tile(a, 2),
    "concatenate": lambda m, a: m.concatenate([a, a[:1]], 0),
    "stack": lambda m, a: m.stack([a, a], -1),
    "unstack": lambda m, a: m.unstack(a, axis=-1),
    "split": lambda m, a: m.split(a, 2, 0),
    "split_at": lambda m, a: m.split(a, [3, 1, -1, 9], -1),
    "pad": lambda m, a: m.pad(a, [(1, 0), (0, 2), (3, 1)], constant_values=1),
    "pad_edge": lambda m, a: m.pad(a, (2, 1), "edge"),
    "pad_reflect": lambda m, a: m.pad(a, (7, 3), "reflect"),
    "pad_symmetric": lambda m, a: m.pad(a, (3, 7), "symmetric"),
    "tril": lambda m, a: m.tril(a, 1),
    "triu": lambda m, a: m.triu(a, -9),
    "diagonal": lambda m, a: m.diagonal(a, -1, 2, 0),
    "diag": lambda m, a: m.diag(a.reshape(-1), -2),
    "trace": lambda m, a: m.trace(a, 1, 1, 2),
    "nonzero": lambda m, a: m.nonzero(a),
    "take": lambda m, a: m.take(a, m.array([[1, -1], [0, 2]]), -1),
    "take_along_axis": lambda m, a: m.take_along_axis(a, m.argsort(a, 0)[:, :1], 0),
}


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearrangements(name):
    check(REARRANGEMENTS[name], samples(ALL, THREE_AXES))


def test_diff():
    for n in (0, 2, 9):
        check(lambda m, a, n=n: m.diff(a, n), samples(NUMBERS, THREE_AXES))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    for a in samples(REALS, [(0,), (1,), (8,), (37,)]):
        sequence = mx.sort(a)
        for values in (a, a[:3], mx.arange(-6, 7)):
            want = np.searchsorted(host(sequence).astype(float), host(values), side)
            assert_matches(mx.searchsorted(sequence, values, side), want)


def test_unique():
    for a in samples(ALL, [(1,), (4, 9)]):
        want = np.unique(host(a), True, True, True)
        for got, expected in zip(mx.unique(a, len(want[0]), True, True, True), want, strict=True):
            assert_matches(got, expected)
        assert_matches(mx.unique(a, 1), want[0][:1])
        padded = mx.unique(a, len(want[0]) + 2, fill_value=1)
        assert_matches(padded, np.append(want[0], np.ones(2, want[0].dtype)))
