"""Transforms over trees. The rules of each primitive are tested in Rust."""

import copy
import gc
import inspect
import weakref
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlx_spark.core as mx

Pair = namedtuple("Pair", "first second")


def test_grad_returns_a_tree_like_its_argument():
    x = mx.array(3.0)
    tree = {"pair": Pair(x, x), "rest": [x, {}]}
    grads = mx.grad(lambda t: t["pair"].first * t["rest"][0] ** 2)(tree)
    assert isinstance(grads["pair"], Pair) and grads["rest"][1] == {}
    assert [g.item() for g in (*grads["pair"], grads["rest"][0])] == [9, 0, 18]
    assert tree["rest"][0] is x


def test_value_and_grad_selects_by_position_and_name():
    def f(a, label, b, *, c):
        return a * b * c, label

    function = mx.value_and_grad(f, argnums=(0, 2), argnames="c")
    two, three, five = map(mx.array, (2.0, 3.0, 5.0))
    (value, label), ((da, db), named) = function(two, "text", three, c=five)
    assert (value, label, da, db, named["c"]) == (30, "text", 15, 10, 6)
    assert inspect.signature(function) == inspect.signature(f)


def test_a_container_is_passed_as_itself_and_restored_after_an_error():
    class Model(dict):
        def __call__(self):
            raise KeyError("from the model")

    weight = mx.array(1.0)
    model = Model(weight=weight)
    with pytest.raises(KeyError, match="from the model"):
        mx.grad(lambda m: m())(model)
    assert model["weight"] is weight


@pytest.mark.parametrize(
    "call",
    [
        lambda x: mx.grad(lambda a: a, argnums=1)(x),
        lambda x: mx.grad(lambda a: a, argnums=(0, 0)),
        lambda x: mx.grad(lambda a: a, argnames="b")(x),
        lambda x: mx.grad(lambda a: a[0])([x, 1.0]),
        lambda x: mx.grad(lambda a: (a, a))(x),
        lambda x: mx.grad(lambda a: mx.stack([a, a]))(x),
        lambda x: mx.vmap(mx.exp)(x),
        lambda x: mx.vmap(mx.add, in_axes=(0,))(x[None], x[None]),
        lambda x: mx.vmap(lambda a: a.item())(x[None]),
        lambda x: mx.vmap(mx.exp, out_axes=None)(x[None]),
    ],
)
def test_misuse_raises(call):
    with pytest.raises(ValueError):
        call(mx.array(1.0))


def test_a_shared_container_is_differentiated_only_where_selected():
    p = {"w": mx.array(2.0)}
    assert mx.grad(lambda a, b: a["w"] * b["w"] ** 2 * p["w"])(p, p)["w"] == 8
    first, second = mx.grad(lambda pair: pair[0]["w"] * 3 + pair[1]["w"])([p, p])
    assert (first["w"], second["w"]) == (3, 1)


def test_changes_to_a_differentiated_container_reach_the_caller():
    def f(tree):
        tree["seen"] = "yes"
        tree["items"].append(5)
        return tree["items"][0] * 2

    weight = mx.array(1.0)
    items = [weight]
    tree = {"items": items}
    mx.grad(f)(tree)
    assert tree["seen"] == "yes" and tree["items"] is items
    assert items[0] is weight and items[1] == 5


def test_jvp_and_vjp():
    primals = [mx.array(2.0), mx.array(3.0)]

    def f(a, b):
        return a * b, a + b

    assert mx.jvp(f, primals, [mx.array(1.0), mx.array(10.0)]) == ([6, 5], [23, 11])
    assert mx.vjp(f, primals, [mx.array(1.0), mx.array(10.0)]) == ([6, 5], [13, 12])


@pytest.mark.parametrize("jacobian", [mx.jacfwd, mx.jacrev])
def test_jacobians_nest_the_argument_in_the_result(jacobian):
    w, x = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    blocks = jacobian(lambda p: {"y": p["w"] @ p["x"]})({"w": mx.array(w), "x": mx.array(x)})
    assert_allclose(blocks["y"]["x"], w)
    assert_allclose(blocks["y"]["w"], np.einsum("ij,k->ijk", np.eye(2), x))


def test_hessian():
    rows = mx.hessian(lambda a, b: a**2 * b, argnums=(0, 1))(mx.array(3.0), mx.array(5.0))
    assert [[h.item() for h in row] for row in rows] == [[10, 6], [6, 0]]


def test_vmap_matches_trees_of_axes():
    x, y = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2)

    def f(tree, scale, *, shift):
        return {"sum": tree["x"] + scale * tree["y"] + shift, "same": mx.array(scale)}

    mapped = mx.vmap(f, in_axes=({"y": 1, "x": 0}, None), out_axes={"sum": -1, "same": None})
    out = mapped({"x": mx.array(x), "y": mx.array(y)}, 2, shift=1)
    assert_array_equal(out["sum"], x.T + 2 * y + 1)
    assert out["same"].tolist() == 2


def test_custom_rules_replace_each_transform():
    @mx.custom_function
    def scaled(x, factor, *, shift):
        """Doc."""
        return x * factor + shift

    scaled.vjp(lambda primals, cotangent, output, shift: (cotangent * 7 + shift, None))
    scaled.jvp(lambda primals, tangents, shift: tangents[0] * 11)
    scaled.vmap(lambda inputs, axes, shift: (-inputs[0], axes[0]))

    def f(x):
        return scaled(x, mx.array(2.0), shift=1)

    one = mx.array(1.0)
    assert (f(one), scaled.__doc__) == (3, "Doc.")
    assert mx.grad(f)(one) == mx.grad(mx.compile(f))(one) == 8
    assert mx.jvp(f, [one], [one])[1] == [11]
    assert mx.vmap(f)(mx.array([1.0, 2.0])).tolist() == [-1, -2]


def test_a_custom_rule_gets_the_values_of_keyword_arrays():
    scaled = mx.custom_function(lambda x, *, by: x * by)
    scaled.vjp(lambda x, cotangent, output, by: cotangent * by * 10)

    def f(x, by):
        return scaled(x, by=by)

    x, by = mx.array([1.0, 1.0]), mx.array([2.0, 3.0])
    for wrap in (mx.compile, mx.vmap):
        assert mx.grad(lambda x, wrap=wrap: wrap(f)(x, by).sum())(x).tolist() == [20, 30]
    assert copy.deepcopy(scaled) is scaled


def test_checkpoint_keeps_results_and_gradients():
    def f(x, w):
        return mx.checkpoint(lambda h: {"y": mx.sin(h * w)})(x)["y"].sum()

    dx, dw = mx.grad(f, argnums=(0, 1))(mx.array([1.0, 2.0]), mx.array(3.0))
    assert_allclose(dx, 3 * np.cos([3, 6]), rtol=1e-5)
    assert_allclose(dw, np.cos([3, 6]) @ [1, 2], rtol=1e-5)


@pytest.mark.parametrize("wrap", [mx.grad, mx.vmap, mx.compile, mx.checkpoint, mx.custom_function])
def test_a_cycle_through_a_transformed_function_is_collected(wrap):
    class Owner:
        def method(self, x):
            return x

    owner = Owner()
    owner.function, alive = wrap(owner.method), weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None
