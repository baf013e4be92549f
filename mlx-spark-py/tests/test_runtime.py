"""Evaluation, devices, streams, memory and settings."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import mlx_spark.core as mx


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_eval_finds_the_arrays_of_a_tree():
    a, b = mx.arange(256) + 1, mx.arange(256) + 2
    with pytest.raises(ValueError, match="not been evaluated"):
        mx.get_array_buffer_size(a)
    mx.eval({"a": [a], "other": "text"}, (b, None))
    view = a[:2]
    mx.eval(view)
    assert mx.get_array_buffer_size(a, view, b) == 2 * mx.get_array_buffer_size(a) >= 2048


def test_a_tree_that_holds_itself_is_refused():
    loop = {}
    loop["self"] = [loop, loop]
    with pytest.raises(RecursionError):
        mx.eval(loop)


def test_a_failure_of_async_eval_is_reported_and_stays():
    failed = mx.arange(3)[mx.array([7])]
    mx.async_eval(failed)
    for read in (mx.synchronize, failed.tolist, (failed + 1).tolist):
        with pytest.raises(IndexError):
            read()
    mx.clear_streams()


def test_a_signal_stops_an_evaluation_and_loses_nothing(python):
    code = """
        import os, signal, threading
        import mlx_spark.core as mx

        mx.set_default_device(mx.cpu)
        start = x = mx.arange(2**22).astype(mx.float32)
        for _ in range(50_000):
            x = mx.cummax(x)
        # The timer can only fire if the evaluation has released the GIL.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            mx.eval(x)
        except KeyboardInterrupt:
            print(start[5].item())
    """
    assert python(code=code).stdout == "5.0\n"


def test_exit_with_work_in_flight(python):
    code = """
        import mlx_spark.core as mx
        x = mx.arange(2**16).astype(mx.float32)
        for _ in range(200):
            x = mx.cummax(x)
        mx.async_eval(x)
    """
    done = python(code=code)
    assert (done.returncode, done.stderr) == (0, "")


def test_devices():
    cpu = mx.Device(mx.cpu)
    assert cpu == mx.cpu == cpu.type == mx.DeviceType.cpu != mx.gpu
    assert {cpu: 1}[mx.cpu] == 1 and pickle.loads(pickle.dumps(cpu)) == cpu
    assert mx.is_available(cpu) and not mx.is_available(mx.Device(mx.cpu, 1))
    assert mx.device_count(mx.gpu) == mx.cuda.is_available() == len(mx.cuda.get_arch_list())
    assert not mx.metal.is_available() and not mx.metal.is_nax_available()
    assert mx.device_info(cpu)["total_memory"] > 0
    with mx.stream(cpu):
        mx.set_default_device(mx.cpu)
        assert mx.default_device() == cpu
    with pytest.raises(ValueError, match="one device"):
        mx.set_default_device(mx.Device(mx.cpu, 1))


def test_operations_run_on_the_chosen_stream():
    outer = mx.default_stream(mx.cpu)
    stream, x = mx.new_stream(mx.cpu), mx.array([1.0, 2.0])
    mx.eval(mx.exp(x, stream=stream))
    with mx.stream(stream):
        assert mx.default_stream(mx.cpu) == stream and stream.device == mx.cpu
        lazy = x.sum()
        mx.set_default_stream(mx.new_thread_unsafe_stream(mx.cpu))
        assert mx.default_stream(mx.cpu) != stream
    assert mx.default_stream(mx.cpu) == outer
    assert in_another_thread(lazy.item) == 3
    assert stream.counters()["kernels"] == 2


def test_a_new_stream_belongs_to_its_thread():
    own, shared = mx.new_stream(mx.cpu), mx.new_thread_unsafe_stream(mx.cpu)
    with pytest.raises(RuntimeError, match="new_thread_unsafe_stream"):
        in_another_thread(lambda: mx.ones(1, stream=own))
    assert in_another_thread(lambda: mx.ones(1, stream=shared).item()) == 1


def test_a_thread_local_stream_differs_between_threads():
    local = mx.new_thread_local_stream(mx.cpu)

    def resolve():
        with mx.StreamContext(local):
            return mx.default_stream(local.device)

    assert resolve() == resolve() != in_another_thread(resolve)


@pytest.mark.parametrize("module", [mx, mx.metal], ids=["core", "metal"])
def test_memory_statistics_and_limits(module):
    before = module.get_active_memory()
    module.reset_peak_memory()
    a = mx.arange(2**20)
    mx.eval(a)
    assert module.get_peak_memory() >= module.get_active_memory() >= before + a.nbytes
    del a
    module.clear_cache()
    assert module.get_cache_memory() == 0

    limit = module.set_memory_limit(module.get_active_memory() + 2**20)
    try:
        with pytest.raises(MemoryError):
            mx.eval(mx.arange(2**22))
        assert (mx.ones(2) + 1).tolist() == [2, 2]
    finally:
        module.set_memory_limit(limit)
    assert mx.get_memory_limit() == limit
    for setter in (module.set_cache_limit, module.set_wired_limit):
        assert setter(setter(12345)) == 12345


def test_settings_are_looked_up_from_the_inside_out(monkeypatch):
    def read():
        return mx.config.get("A_TEST_SETTING", 1)

    assert read() == 1
    monkeypatch.setenv("A_TEST_SETTING", "2")
    assert read() == 2
    mx.config.update("A_TEST_SETTING", 3)
    with mx.config.scoped_update(A_TEST_SETTING=4):
        assert (read(), in_another_thread(read)) == (4, 3)
    assert read() == 3


def test_export_to_dot_draws_the_pending_graph():
    x, text = mx.array([1.0]), io.StringIO()
    mx.export_to_dot(text, x=x, **{'a "name"': mx.exp(x) + x})
    assert text.getvalue().count("label=") == 2
    assert '"x" ->' in text.getvalue() and r'-> "a \"name\""' in text.getvalue()
