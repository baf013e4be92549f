"""The buffer protocol and DLPack."""

import array
import ctypes
import gc
import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlx_spark.core as mx

NUMPY_DTYPES = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()
NARROWED = {"f8": "f4", "c16": "c8"}


class OnlyDLPack:
    def __init__(self, value):
        self.__dlpack__, self.__dlpack_device__ = value.__dlpack__, value.__dlpack_device__


def layouts(x):
    packed = np.zeros(x.shape, [("pad", "u1"), ("value", x.dtype)])
    packed["value"] = x
    yield from (x, x.T, x[::-1, ::2], x[:0], x[1, 2, ...], np.broadcast_to(x[0], (3, 4)))
    yield from (packed["value"], x.astype(x.dtype.newbyteorder(">"))[::-1])


@pytest.mark.parametrize("code", NUMPY_DTYPES)
def test_every_layout_is_copied_from_numpy(code):
    x = np.arange(12).reshape(3, 4).astype(code)
    x = x * (1 - 2j) if code.startswith("c") else x
    for view in layouts(x):
        back = np.array(mx.array(view))
        assert (back.dtype, back.shape) == (NARROWED.get(code, code), view.shape)
        assert_array_equal(back, view)


def test_a_copy_is_made_at_once_and_may_keep_float64():
    x = np.array([0.1, 1e200])
    with mx.stream(mx.cpu):
        a = mx.array(x, mx.float64)
        x[:] = 0
        assert a.tolist() == [0.1, 1e200]


def test_other_exporters():
    assert mx.array(b"ab").tolist() == [97, 98]
    assert mx.array(array.array("h", [-1, 2])).dtype == mx.int16
    assert mx.array((ctypes.c_float * 2)(1, 2)).tolist() == [1, 2]
    assert mx.array(memoryview(mx.ones(2, mx.bfloat16))).dtype == mx.bfloat16
    with pytest.raises(TypeError, match="format"):
        mx.array(np.array([None]))

    class Wrapper:
        def __mlx_array__(self):
            return mx.array([3])

    assert (mx.array([1]) + Wrapper()).item() == 4
    assert mx.array(mx.ArrayLike(Wrapper())).item() == 3


def test_an_exported_buffer_is_pinned():
    a = mx.arange(1024.0)
    view = np.asarray(a)
    for _ in range(3):
        a += 1
        a[0] = -1
        mx.eval(a)
    del a
    gc.collect()
    mx.eval(mx.zeros(1024) + 7)
    assert_array_equal(view, np.arange(1024))


def test_readers_of_plain_bytes_get_row_major_order():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert hashlib.sha256(mx.array(x).T).digest() == hashlib.sha256(x.T.copy()).digest()


def test_numpy_reports_a_failed_array():
    with pytest.raises(IndexError):
        np.array(mx.arange(3)[mx.array([9])])
    with pytest.raises(ValueError, match="bfloat16"):
        np.array(mx.ones(2, mx.bfloat16))


@pytest.mark.parametrize("code", NUMPY_DTYPES)
def test_dlpack_round_trip(code):
    x = np.arange(12).reshape(3, 4).astype(code)
    for view in (x, x.T, x[1:, ::2], x[:0]):
        for a in (mx.from_dlpack(view), mx.array(OnlyDLPack(view))):
            assert_array_equal(np.from_dlpack(a), view)
            assert_array_equal(np.from_dlpack(a[::-1]), view[::-1])


def test_dlpack_shares_memory_only_when_asked():
    x = np.arange(1024, dtype=np.float32)
    shared, copied = mx.from_dlpack(x, copy=False), mx.from_dlpack(x)
    x[0] = 5
    assert (shared[0].item(), copied[0].item()) == (5, 0)

    doubled = shared * 2
    del shared
    mx.eval(doubled)
    assert x[1] == 1, "borrowed memory is never overwritten"


def test_numpy_is_not_needed(python):
    code = """
        import sys
        sys.modules["numpy"] = None
        import mlx_spark.core as mx
        print(mx.grad(lambda x: (x * x).sum())(mx.array([1.0, 2.0])))
    """
    assert python(code=code).stdout == "array([2, 4], dtype=float32)\n"
