"""Random indices of every kind against NumPy."""

import numpy as np
import pytest
from numpy_cases import ALL, LAYOUTS, assert_matches, host, sample

import mlx_spark.core as mx


def random_entry(rng, lengths):
    """An index entry for the leading `lengths`, and how many of them it uses."""
    n = lengths[0]
    kind = rng.choice(["position", "slice", "array", "mask"] if n else ["slice", "mask"])
    if kind == "position":
        return int(rng.integers(-n, n)), 1
    if kind == "array":
        shape = [(), (1,), (2,), (3, 1)][rng.integers(4)]
        return np.asarray(rng.integers(-n, n, shape), rng.choice(["int8", "int32", "int64"])), 1
    if kind == "mask":
        used = min(len(lengths), int(rng.integers(1, 3)))
        return rng.random(lengths[:used]) < 0.5, used
    start, stop = (None if rng.random() < 0.3 else int(rng.integers(-7, 8)) for _ in range(2))
    return slice(start, stop, int(rng.choice([1, 1, 2, -1, -3]))), 1


def random_index(rng, shape):
    index, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and (has_ellipsis or rng.random() < 0.85):
        if rng.random() < 0.15:
            index.append(None)
        elif not has_ellipsis and rng.random() < 0.15:
            index.append(...)
            axis, has_ellipsis = int(rng.integers(axis, len(shape) + 1)), True
        else:
            entry, used = random_entry(rng, shape[axis:])
            index.append(entry)
            axis += used
    return tuple(index)


def cases(count, dtypes):
    """Arrays, with an index for NumPy and the same for us. Indices that NumPy refuses must fail."""
    rng = np.random.default_rng(0)
    for i in range(count):
        shape = tuple(rng.choice([0, 1, 2, 3, 3, 4, 4, 5], rng.integers(5)).tolist())
        a = sample(rng, shape, dtypes[i % len(dtypes)], rng.choice(LAYOUTS))
        index = random_index(rng, shape)
        ours = tuple(mx.array(e) if isinstance(e, np.ndarray) else e for e in index)
        try:
            selected = host(a)[index]
        except IndexError:
            with pytest.raises((IndexError, ValueError)):
                mx.eval(a[ours])
            continue
        shape = np.shape(selected)[rng.integers(3) :]
        yield a, index, ours, sample(rng, shape, dtypes[i % len(dtypes)])


def test_reading():
    for a, index, ours, _ in cases(1500, ALL):
        assert_matches(a[ours], host(a)[index], f"{a.shape}{index}")


def test_writing():
    for a, index, ours, value in cases(1500, ALL):
        want = host(a)
        want[index] = host(value)
        a[ours] = value
        assert_matches(a, want, f"{a.shape}{index}")


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_updating(name):
    for a, index, ours, value in cases(300, ["float32", "float64"]):
        want = host(a)
        places = np.arange(a.size).reshape(a.shape)[index]
        values = np.broadcast_to(host(value), np.shape(places))
        flat = want.flatten()
        getattr(np, name).at(flat, np.ravel(places), values.ravel())
        assert_matches(getattr(a.at[ours], name)(value), flat.reshape(a.shape), f"{index}")


def test_a_mask_with_too_few_values_is_an_error():
    a = mx.zeros(4)
    a[mx.array([True, True, False, True])] = mx.array([1.0, 2.0])
    with pytest.raises(IndexError):
        mx.eval(a)


def test_writing_through_a_mask_compiles():
    @mx.compile
    def replace_negatives(a, values):
        a[a < 0] = values
        return a

    assert replace_negatives(mx.array([-1, 2, -3]), mx.array([7, 8])).tolist() == [7, 2, 8]


def test_blocks_at_positions_held_in_an_array():
    values = np.arange(120).reshape(4, 5, 6)
    a, start = mx.array(values), mx.array([3, 1])
    assert_matches(mx.slice(a, start, (2, 0), (2, 3, 2)), values[1:3, :3, 3:5])
    values[1:3, :3, 3:5] = -1
    assert_matches(mx.slice_update(a, mx.full((2, 3, 2), -1), start, (2, 0)), values)
    with pytest.raises(IndexError):
        mx.eval(mx.slice(a, start, (2, 0), (2, 3, 4)))


def test_put_along_axis():
    rng = np.random.default_rng(1)
    for axis in range(3):
        a = sample(rng, (3, 4, 5), "float32", "transposed")
        indices = np.argsort(rng.random(a.shape), axis).take([0, 1], axis)
        values, want = sample(rng, indices.shape, "float32"), host(a)
        np.put_along_axis(want, indices, host(values), axis)
        assert_matches(mx.put_along_axis(a, mx.array(indices), values, axis), want)
