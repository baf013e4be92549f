"""The array class: construction, operators, methods, subscripts and printing."""

import copy
import inspect
import operator
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlx_spark.core as mx

DTYPES = [value for value in vars(mx).values() if isinstance(value, mx.Dtype)]


@pytest.mark.parametrize(
    "value, dtype, shape",
    [
        (True, mx.bool_, ()),
        (7, mx.int32, ()),
        (2**31, mx.int64, ()),
        (2**63, mx.uint64, ()),
        (0.5, mx.float32, ()),
        (1j, mx.complex64, ()),
        ([], mx.float32, (0,)),
        ([[], []], mx.float32, (2, 0)),
        ([True, 2], mx.int32, (2,)),
        ([1, 2**40], mx.int64, (2,)),
        ([2**40, 2**63], mx.uint64, (2,)),
        ([[1, 2.5], [3, 4]], mx.float32, (2, 2)),
    ],
)
def test_python_values_round_trip(value, dtype, shape):
    a = mx.array(value)
    assert (a.dtype, a.shape, a.ndim, a.tolist()) == (dtype, shape, len(shape), value)
    assert a.nbytes == a.size * a.itemsize == a.size * dtype.size
    assert mx.asarray(value).tolist() == value


def test_lists_may_hold_arrays_and_numpy_values():
    a = mx.array([[mx.array(1.0), 2], np.array([3, 4]), [np.float32(5), np.int8(6)]])
    assert a.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert mx.grad(lambda x: mx.array([x, 2 * x]).sum())(mx.array(1.0)).item() == 3


@pytest.mark.parametrize("value", [[[1], [1, 2]], [1, [2]], [[1], 2], ["a"], None, "a"])
def test_irregular_values_are_refused(value):
    with pytest.raises(ValueError):
        mx.array(value)


def test_a_subclass_may_take_other_arguments():
    class Tagged(mx.array):
        def __init__(self, tag, values):
            super().__init__(values, dtype=mx.int8)
            self.tag = tag

    a = Tagged("name", [1, 2])
    assert (a.tag, a.dtype, (a + 1).tolist()) == ("name", mx.int8, [2, 3])


def test_lists_that_describe_too_much_are_refused_at_once():
    loop = []
    loop.append(loop)
    for value in (loop, [mx.array(1), loop]):
        with pytest.raises(ValueError, match="64 deep"):
            mx.array(value)
    with pytest.raises(MemoryError):
        mx.array([[[0] * 2**16] * 2**16] * 2**16)
    with pytest.raises(MemoryError):
        mx.zeros((2**40, 0)).tolist()


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
)
def test_operators_agree_with_numpy(name):
    x, y = np.array([1, 2, 5], np.int32), np.array([3, 1, 2], np.int32)
    op, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    assert_allclose(op(mx.array(x), mx.array(y)), op(x, y), rtol=1e-6)
    assert_allclose(op(mx.array(x), y), op(x, y), rtol=1e-6)
    assert_allclose(op(3, mx.array(y)), op(3, y), rtol=1e-6)

    a = mx.array(x, mx.float32 if name == "truediv" else None)
    before = a + 0
    assert in_place(a, 2) is a
    assert_allclose(a, op(x, 2), rtol=1e-6)
    assert_array_equal(before, x)


@pytest.mark.parametrize("name", "lt le gt ge eq ne".split())
def test_comparisons_agree_with_numpy(name):
    x, op = np.arange(4), getattr(operator, name)
    assert_array_equal(op(mx.array(x), 2), op(x, 2))
    assert_array_equal(op(2, mx.array(x)), op(2, x))


def test_unary_operators_and_matrix_products():
    x = np.array([[1, -2], [3, 4]], np.int32)
    for op in (operator.neg, operator.pos, operator.abs, operator.invert):
        assert_array_equal(op(mx.array(x)), op(x))
    a = mx.array(x, mx.float32)
    assert_array_equal(a @ a.T, x @ x.T)
    a @= a.mT
    assert_array_equal(a, x @ x.T)


def test_other_objects_are_unequal_and_no_operands():
    a = mx.array([1, 2])
    assert (a == None, a != "a", a in {a}) == (False, True, True)  # noqa: E711
    with pytest.raises(TypeError, match=r"\[__add__\] argument 'other'.*list"):
        a + [1, 2]


@pytest.mark.parametrize(
    "name, arguments",
    [
        *[(name, ()) for name in "abs square sqrt rsqrt reciprocal exp sin cos conj round".split()],
        *[(name, ()) for name in "log log2 log10 log1p flatten squeeze diagonal diag".split()],
        *[(name, (1,)) for name in "all any sum prod min max mean var std logsumexp".split()],
        *[(name, (0,)) for name in "argmin argmax cumsum cumprod cummax cummin".split()],
        ("logcumsumexp", (1,)),
        ("astype", (mx.float16,)),
        ("view", (mx.uint8,)),
        ("reshape", ((-1, 2),)),
        ("transpose", ((1, 0),)),
        ("moveaxis", (0, 1)),
        ("swapaxes", (0, 1)),
        ("split", (2,)),
    ],
)
def test_methods_are_the_functions(name, arguments):
    a = mx.arange(1.0, 7.0).reshape(2, 3)
    assert_array_equal(getattr(a, name)(*arguments), getattr(mx, name)(a, *arguments))


def test_calls_are_checked_like_python_calls():
    a = mx.ones(2)
    assert str(inspect.signature(mx.sum)) == "(a, /, axis=None, keepdims=False, *, stream=None)"
    assert mx.sum(a, **{"".join(["keep", "dims"]): True}).shape == (1,)
    for call, message in [
        (lambda: mx.sum(), "needs the argument 'a'"),
        (lambda: mx.sum(a, 0, False, None), "at most 3"),
        (lambda: mx.sum(a, 0, axis=0), "two values for 'axis'"),
        (lambda: mx.sum(a, dim=0), "no parameter 'dim'"),
        (lambda: mx.sum(a, axis=0.5), r"\[sum\] argument 'axis': expected an integer"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize(
    "index",
    [
        (),
        -1,
        np.int64(1),
        True,
        (..., None, 1),
        slice(None, sys.maxsize),
        slice(2**70, -(2**70), -2),
        (slice(np.int8(1), None), [0, 2]),
        [],
        np.array([[2], [0]]),
        ([0, 1], [3, 0]),
        np.array([True, False, True]),
        np.arange(12).reshape(3, 4) % 5 == 0,
    ],
)
def test_subscripts_agree_with_numpy(index):
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    a = mx.array(x)
    assert a[index].shape == x[index].shape
    assert_array_equal(a[index], x[index])
    a[index] = x[index] = -1
    assert_array_equal(a, x)


@pytest.mark.parametrize("index", [3, -4, 2**70, 1.0, "a", (0, 0), slice(0.5, None)])
def test_bad_subscripts_raise(index):
    with pytest.raises(ValueError):
        mx.eval(mx.arange(3)[index])


@pytest.mark.parametrize("name", "add subtract multiply divide maximum minimum".split())
def test_at_applies_every_occurrence(name):
    x, index, values = np.array([8.0, 6.0, 4.0]), [0, 2, 0], [2.0, 16.0, 4.0]
    updated = getattr(mx.array(x).at[index], name)(values)
    getattr(np, name).at(x, index, values)
    assert_array_equal(updated, x)


def test_iteration_and_conversions():
    a = mx.array([[1, 2], [3, 4]])
    assert len(a) == 2 and [row.tolist() for row in a] == [[1, 2], [3, 4]]
    assert (int(a[0, 1]), float(a[1, 0]), complex(a[0, 0]), "abc"[a[0, 0]]) == (2, 3.0, 1, "b")
    assert bool(a[0, 0]) and not mx.array([0.0])
    assert bytes(a.T.astype(mx.uint8)) == b"\1\3\2\4"
    assert (mx.array(1 + 2j).real.item(), mx.array(1 + 2j).imag.item()) == (1, 2)
    for convert in (len, iter):
        with pytest.raises(TypeError):
            convert(a[0, 0])
    with pytest.raises(ValueError, match="one element"):
        bool(a)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pickles_and_copies_keep_every_bit(dtype):
    a = mx.array([[0.1, 2, 3], [4, 0, 1]], dtype).T
    for twin in (pickle.loads(pickle.dumps(a)), copy.copy(a), copy.deepcopy(a)):
        assert (twin.dtype, twin.shape, bytes(twin)) == (dtype, (3, 2), bytes(a))
        assert twin is not a
    assert pickle.loads(pickle.dumps(dtype)) is dtype


def test_floats_print_as_c_prints_them():
    for value in (0.0, 1.5, 100000.0, 999999.5, 1e-4, 1.2345678e-5, -1e300, mx.inf, mx.nan):
        assert repr(mx.array(value, mx.float64)) == f"array({value:g}, dtype=float64)"


def test_printing_leaves_out_the_middle_and_follows_the_options():
    assert str(mx.arange(7)) == "array([0, 1, 2, ..., 4, 5, 6], dtype=int32)"
    assert str(mx.array([[True], [False]])) == "array([[True],\n       [False]], dtype=bool)"
    with mx.printoptions(precision=2):
        assert mx.get_printoptions().precision == 2
        assert f"{mx.array(1 - 0.5j)}" == "array(1.00-0.50j, dtype=complex64)"
        mx.set_printoptions(precision=0)
        assert f"{mx.array(1.25)}" == "array(1, dtype=float32)"
    assert mx.get_printoptions().precision == mx.PrintOptions().precision == -1
    assert f"{mx.array(0.25):.1%}" == "25.0%"
