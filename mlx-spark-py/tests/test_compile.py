"""`compile`, and exporting functions."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlx_spark.core as mx


def test_an_elementwise_chain_is_one_kernel_and_is_traced_once():
    chain = mx.compile(lambda x: mx.tanh(x * 2 + 1) * mx.sigmoid(x) - x)
    x = np.linspace(-1, 1, 50, dtype=np.float32)
    stream = mx.new_stream(mx.default_device())
    with mx.stream(stream):
        for calls in (1, 2):
            out = chain(mx.array(x))
            assert_allclose(out, np.tanh(x * 2 + 1) / (1 + np.exp(-x)) - x, atol=1e-6)
            assert stream.counters()["kernels"] == calls
        assert chain.statistics() == {"hits": 1, "traces": 1, "evictions": 0, "entries": 1}
        assert "tanh" in chain.plan(mx.array(x))
    assert copy.deepcopy(chain) is chain


def test_constants_are_told_apart_by_type_and_structure():
    constants = [1, 1.0, True, 1 + 0j, 0.0, -0.0, None, "1", b"1", np.int8(1), mx.int8, mx.cpu]
    constants += [[1], (1,), [[1]], [[], 1], {"a": 1}, {"b": 1}, ["a", "b"], ["ab"], 2**63]
    echo = mx.compile(lambda x, constant: (x + 1, constant))
    for _ in range(2):
        for constant in constants:
            assert repr(echo(mx.array(1), constant)[1]) == repr(constant)
    assert echo.statistics()["traces"] == len(constants)
    with pytest.raises(ValueError, match="object"):
        echo(mx.array(1), object())


def test_captured_state_is_read_and_written():
    loose = mx.array(0)
    state = {"count": mx.array(0), "nested": [(mx.array(10),)]}

    @partial(mx.compile, inputs=(state, loose), outputs=(state, loose))
    def step(x):
        loose[...] = loose + 2
        state["count"] += x
        state["last"] = state["count"] + state["nested"][0][0]

    first = state["count"]
    for _ in range(3):
        step(mx.array(1))
    assert (state["count"], state["last"], loose, first) == (3, 13, 6, 0)

    del state["last"]
    step(mx.array(1))
    assert (state["count"], state["last"]) == (4, 14)


def test_threads_that_share_captured_state_take_turns():
    state = {"count": mx.array(0)}

    @partial(mx.compile, inputs=state, outputs=state)
    def step(amount):
        time.sleep(0.01)
        state["count"] = state["count"] + amount

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(1, 5)))
    assert state["count"].item() == 10


def test_an_abandoned_trace_leaves_the_state_as_it_was():
    weight = mx.array(1.0)
    state = {"weight": weight}

    @partial(mx.compile, inputs=state, outputs=state)
    def step(fail):
        state["weight"] = state["extra"] = state["weight"] + 1
        if fail:
            raise KeyError("in the step")

    with pytest.raises(KeyError, match="in the step"):
        step(True)
    step.plan(False)
    assert list(state) == ["weight"] and state["weight"] is weight
    step(False)
    assert state["weight"] == state["extra"] == 2


@pytest.mark.parametrize("captured", [None, mx.random.state])
def test_random_draws_equal_the_eager_ones(captured):
    def draw():
        return mx.random.uniform(shape=(3,))

    def run(function):
        mx.random.seed(4)
        return [function().tolist() for _ in range(2)], mx.random.state[0].tolist()

    assert run(mx.compile(draw, inputs=captured, outputs=captured)) == run(draw)


def test_shapeless_traces_again_only_if_a_size_was_read():
    blind = mx.compile(lambda x: x * 2, shapeless=True)
    reading = mx.compile(lambda x: x * len(x), shapeless=True)
    for n in (1, 3):
        assert (blind(mx.ones(n)).tolist(), reading(mx.ones(n)).tolist()) == ([2] * n, [n] * n)
    assert (blind.statistics()["traces"], reading.statistics()["traces"]) == (1, 2)


def test_disable_compile_lets_a_function_read_values():
    read = mx.compile(lambda x: x.item())
    mx.disable_compile()
    try:
        assert read(mx.array(4)) == 4
    finally:
        mx.enable_compile()
    with pytest.raises(ValueError):
        read(mx.array(4))


def test_export_and_import(tmp_path):
    weight, path = mx.array([1.0, 2.0]), tmp_path / "f.mlxfn"
    x, y = mx.array(3.0), mx.array(5.0)
    mx.export_function(path, lambda a, *, b: (a * weight, b - a), x, b=y, metadata="note")
    imported, metadata = mx.import_function(path, return_metadata=True)
    assert [out.tolist() for out in imported(y, b=x)] == [[5, 10], -2] and metadata == "note"
    assert mx.grad(lambda a: imported([a], {"b": y})[0].sum())(x) == 3
    with pytest.raises(ValueError, match="not exported for"):
        imported(x, y)

    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="f.mlxfn"):
        mx.import_function(path)


def test_an_exporter_gathers_traces_and_keeps_the_old_file_on_failure(tmp_path):
    path, one = tmp_path / "f.mlxfn", mx.array(1)
    with mx.exporter(path, lambda *xs: sum(xs)) as export:
        export(one)
        export(one, one)
    with pytest.raises(RuntimeError, match="closed"):
        export(one, one, one)
    with pytest.raises(ValueError), mx.exporter(path, mx.negative) as export:
        export(one)
        export("text")
    imported = mx.import_function(path)
    assert (imported(one), imported(one, one)) == ((1,), (2,))

    export = mx.exporter(path, mx.negative)
    export(one)
    export.close()
    assert mx.import_function(path)(one) == (-1,)


def test_export_to_a_callback():
    messages = []
    mx.export_function(messages.append, lambda x: mx.exp(x).sum(), mx.ones(2))
    parts = {message.pop("type"): message for message in messages}
    assert parts["inputs"] == {"inputs": [("v0", (2,), mx.float32)]}
    assert [m["name"] for m in messages if "name" in m][:2] == ["Exp", "Sum"]
    assert parts["primitive"]["outputs"] == parts["outputs"]["outputs"]
