"""Dtypes, constants and the array API's inspection functions."""

import math
import pickle

import numpy as np
import pytest

import mlx_spark.core as mx

NAMES = "bool_ uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64"
CATEGORIES = "complexfloating floating inexact signedinteger unsignedinteger integer number generic"


@pytest.mark.parametrize("name", NAMES.split() + CATEGORIES.split())
def test_issubdtype_agrees_with_numpy(name):
    for other in NAMES.split() + CATEGORIES.split():
        ours = mx.issubdtype(getattr(mx, name), getattr(mx, other))
        assert ours == np.issubdtype(getattr(np, name), getattr(np, other)), other


@pytest.mark.parametrize("name", NAMES.split()[1:])
def test_limits_agree_with_numpy(name):
    dtype = getattr(mx, name)
    if mx.isdtype(dtype, "integral"):
        ours, theirs = mx.iinfo(dtype), np.iinfo(name)
    else:
        ours, theirs = mx.finfo(mx.zeros(1, dtype)), np.finfo(name)
        assert (ours.eps, ours.smallest_normal) == (theirs.eps, theirs.smallest_normal)
    assert (ours.bits, ours.min, ours.max) == (theirs.bits, theirs.min, theirs.max)
    assert str(ours.dtype).endswith(f".{theirs.dtype}")


def test_promotion():
    assert mx.result_type(mx.uint8, mx.ones(1, mx.int8)) == mx.int16
    assert mx.result_type(mx.float16, mx.bfloat16) == mx.float32
    assert mx.can_cast(mx.uint8, mx.int16) and not mx.can_cast(mx.int16, mx.uint8)
    assert (mx.ones(1, mx.float16) * np.float32(2)).dtype == mx.float16
    with pytest.raises(ValueError, match="300"):
        mx.ones(1, mx.uint8) + 300


def test_categories_and_limits_pickle_and_print():
    assert pickle.loads(pickle.dumps(mx.floating)) is mx.floating is mx.DtypeCategory.floating
    assert repr(mx.finfo(mx.float16)) == "finfo(min=-65504, max=65504, dtype=float16)"


def test_constants():
    assert (mx.e, mx.pi, mx.euler_gamma, mx.inf) == (math.e, math.pi, np.euler_gamma, math.inf)
    assert math.isnan(mx.nan) and mx.newaxis is None


def test_array_api_namespace():
    assert mx.array(1).__array_namespace__(api_version=mx.__array_api_version__) is mx
    info = mx.__array_namespace_info__()
    assert list(info.dtypes(kind=("bool", "complex floating"))) == ["bool", "complex64"]
    assert info.default_device() in info.devices()
