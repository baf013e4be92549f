"""Seeded inputs in every dtype and layout, and their comparison with NumPy."""

import numpy as np

import mlx_spark.core as mx

INTEGERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INEXACT = [*FLOATS, "complex64"]
REALS = [*INTEGERS, *FLOATS]
NUMBERS = [*REALS, "complex64"]
ALL = ["bool_", *NUMBERS]

SHAPES = [(), (0,), (1,), (7,), (2, 0, 3), (3, 1, 5), (2, 3, 4), (2, 300)]
LAYOUTS = ["dense", "strided", "transposed", "broadcast"]

# Four units in the last place: a composed function rounds a few times.
TOLERANCE = {mx.float16: 4e-3, mx.bfloat16: 3.2e-2, mx.float64: 1e-12}
SINGLE_TOLERANCE = 1e-5


def host(a):
    """The values of `a` in NumPy, with floats widened so that the reference rounds least."""
    if mx.issubdtype(a.dtype, mx.floating):
        return np.array(a.astype(mx.float64))
    return np.array(a).astype(np.complex128) if a.dtype == mx.complex64 else np.array(a)


def sample(rng, shape, dtype, layout="dense"):
    """A random array whose memory has the given layout."""
    if layout == "strided":
        stored = sample(rng, [2 * n for n in shape], dtype)
        return stored[(slice(None, None, -2),) * len(shape)]
    if layout == "transposed":
        return sample(rng, shape[::-1], dtype).T
    if layout == "broadcast":
        stored = [1 if axis % 2 == 0 else n for axis, n in enumerate(shape)]
        return mx.broadcast_to(sample(rng, stored, dtype), shape)
    if dtype in INEXACT:
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
        values = np.asarray(values if dtype == "complex64" else values.real)
    else:
        low, high = (0, 2) if dtype == "bool_" else (0 if dtype[0] == "u" else -5, 6)
        values = np.asarray(rng.integers(low, high, size=shape))
    return mx.array(values, dtype=getattr(mx, dtype))


def samples(dtypes, shapes=SHAPES, seed=0):
    """Each dtype with each shape, with the layouts in rotation."""
    rng = np.random.default_rng(seed)
    for i, dtype in enumerate(dtypes):
        for j, shape in enumerate(shapes):
            yield sample(rng, shape, dtype, LAYOUTS[(i + j) % len(LAYOUTS)])


def assert_matches(got, want, note="", scale=1):
    """Compares shape and values: exactly for integers, and to `scale` tolerances otherwise."""
    want = np.asarray(want)
    note = f"{note} giving {got.dtype} {got.shape}"
    assert got.shape == want.shape, f"{note}, not {want.shape}"
    if not mx.issubdtype(got.dtype, mx.inexact):
        np.testing.assert_array_equal(host(got), want.astype(host(got).dtype), err_msg=note)
        return
    tolerance = scale * TOLERANCE.get(got.dtype, SINGLE_TOLERANCE)
    rounded = host(mx.array(want, dtype=got.dtype))
    np.testing.assert_allclose(host(got), rounded, rtol=tolerance, atol=tolerance, err_msg=note)
