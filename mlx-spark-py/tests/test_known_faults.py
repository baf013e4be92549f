"""Regression checks for faults seen in MLX.

Expected values come from NumPy or from mathematics. Where several behaviours are sound, a test
accepts them all.
"""

import functools
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlx_spark.core as mx
import mlx_spark.nn as nn

# What counts as refusing bad input. A crash or a Rust panic does not.
REFUSED = (ValueError, IndexError, RuntimeError, OSError, ArithmeticError, MemoryError)


def isolated(test):
    """Run the test in a fresh interpreter and an empty directory, with a timeout."""

    @functools.wraps(test)
    def wrapper():
        path = os.pathsep.join(os.path.abspath(p) for p in sys.path)
        with tempfile.TemporaryDirectory() as cwd:
            done = subprocess.run(
                [sys.executable, os.path.abspath(__file__), test.__name__],
                cwd=cwd,
                env={**os.environ, "PYTHONPATH": path},
                capture_output=True,
                text=True,
                timeout=20,
            )
        if done.returncode < 0:
            pytest.fail(f"killed by {signal.Signals(-done.returncode).name}")
        if done.returncode:
            pytest.fail(done.stderr[-2000:])

    return wrapper


def f64(a):
    return np.array(a.tolist(), dtype=np.float64)


@isolated
def test_integer_index_past_the_end_raises():
    """Out-of-bounds read: a Python int index is not checked (ml-explore/mlx#206)."""
    a = mx.array([10, 11, 12, 13, 14])
    for i in (5, 7, -6):
        with pytest.raises((IndexError, ValueError)):
            a[i].item()


@isolated
def test_token_id_far_outside_the_embedding():
    """Crash: gather with an out-of-range index array (ml-explore/mlx#594)."""
    table = np.arange(1, 641, dtype=np.float32).reshape(10, 64)
    layer = nn.Embedding(10, 64)
    layer.weight = mx.array(table)
    try:
        out = f64(layer(mx.array([3, 30_000_000])))
    except REFUSED:
        return
    # Not raising is tolerated if the result is defined: clamped or filled.
    np.testing.assert_array_equal(out[0], table[3])
    assert (out[1] == table[-1]).all() or np.isnan(out[1]).all() or not out[1].any()


@isolated
def test_overlong_slice_next_to_an_index_array():
    """Wrong result: slice bounds not clamped in mixed indexing (ml-explore/mlx#4399)."""
    a = np.arange(18, dtype=np.int32).reshape(3, 6)
    for rows in (slice(-50, 2), slice(1, 70), slice(40, None, -1)):
        got = mx.array(a)[rows, mx.array([5, 2])]
        assert got.tolist() == a[rows, [5, 2]].tolist()


@isolated
def test_zero_slice_step_raises():
    """Crash: a slice step of zero divides by zero (found by stress)."""
    with pytest.raises(ValueError):
        mx.eval(mx.arange(5)[::0])


@isolated
def test_impossible_allocation_raises():
    """Crash: a failed allocation is not reported (found by stress)."""
    v = mx.arange(2**23).astype(mx.float32)
    with pytest.raises(REFUSED):
        mx.eval(v[:, None] * v[None, :])  # 256 TiB, an ordinary broadcasting slip
    assert (mx.ones(2) + 1).tolist() == [2, 2]


@isolated
def test_gradient_of_a_long_chain():
    """Crash: grad overflows the stack on a deep graph (found by stress)."""

    def chain(x):
        for _ in range(100_000):
            x = -x
        return x

    assert mx.grad(chain)(mx.array(3.0)).item() == 1.0


@isolated
def test_singular_inverse_is_survivable():
    """Crash: inverting a singular matrix aborts the process (ml-explore/mlx#4386)."""
    try:
        out = f64(mx.linalg.inv(mx.array([[2.0, 8.0], [1.0, 4.0]]), stream=mx.cpu))
    except REFUSED:
        pass
    else:
        assert not np.isfinite(out).all()
    good = mx.linalg.inv(mx.array([[2.0, 0.0], [0.0, 4.0]]), stream=mx.cpu)
    np.testing.assert_allclose(f64(good), [[0.5, 0], [0, 0.25]], atol=1e-6)


@isolated
def test_cholesky_of_an_indefinite_matrix_is_not_silent():
    """Silent wrong result: Cholesky failure is ignored (ml-explore/mlx#1794)."""
    a = mx.array([[1.0, 3.0], [3.0, 2.0]])  # determinant -7: no real factor exists
    try:
        factor = f64(mx.linalg.cholesky(a, stream=mx.cpu))
    except REFUSED:
        return
    assert np.isnan(factor).any(), factor.tolist()


@isolated
def test_truncated_npy_does_not_reach_numpy():
    """Silent wrong result: conversion to NumPy swallows a read error (found by stress)."""
    np.save("a.npy", np.ones(1000, np.float32))
    os.truncate("a.npy", os.path.getsize("a.npy") - 400)
    with pytest.raises(REFUSED):
        np.array(mx.load("a.npy"))


@isolated
def test_saving_over_a_lazily_loaded_file():
    """Data loss: load, then save to the same path (ml-explore/mlx#4427)."""
    w = np.arange(5000, dtype=np.float32).reshape(50, 100)
    mx.save_safetensors("m.safetensors", {"w": mx.array(w)})
    loaded = mx.load("m.safetensors")
    mx.save_safetensors("m.safetensors", {"w": loaded["w"], "twice": loaded["w"] * 2})
    again = mx.load("m.safetensors")
    np.testing.assert_array_equal(f64(again["w"]), w)
    np.testing.assert_array_equal(f64(again["twice"]), 2 * w)


@isolated
def test_failed_savez_keeps_the_previous_file():
    """Data loss: a write that runs out of room destroys the old npz (found by stress)."""
    mx.savez("ckpt.npz", w=mx.array([1.0, 2.0]))
    big = mx.arange(200_000)
    mx.eval(big)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))
    with pytest.raises(REFUSED):
        mx.savez("ckpt.npz", w=big)
    assert np.load("ckpt.npz")["w"].tolist() == [1.0, 2.0]


def test_pickle_keeps_float64():
    """Data loss: a pickle round trip narrows float64 to float32 (found by stress)."""
    with mx.stream(mx.cpu):
        back = pickle.loads(pickle.dumps(mx.array([0.1, 1e200], dtype=mx.float64)))
        assert back.tolist() == [0.1, 1e200]


@isolated
def test_lazy_array_can_be_used_by_a_worker_thread():
    """Spurious error: lazy arrays are tied to their thread (ml-explore/mlx#3529)."""
    scale = mx.arange(4) * 3
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (scale + 1).tolist()).result() == [1, 4, 7, 10]


@isolated
def test_forked_child_does_not_hang():
    """Hang: evaluating in a child forked after the first eval (found by stress)."""
    mx.set_default_device(mx.cpu)
    mx.eval(mx.ones(3) + 1)
    pid = os.fork()
    if pid == 0:
        code = 1
        try:
            signal.alarm(3)
            code = 0 if (mx.ones(3) + 2).tolist() == [3, 3, 3] else 1
        except RuntimeError:  # a clear refusal is acceptable
            code = 0
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code == 0, "child hung" if code == -signal.SIGALRM else f"child ended with {code}"


def test_mean_of_ten_million_float32_values():
    """Precision: a running float32 sum drifts by percents (ml-explore/mlx#488)."""
    a = mx.array(np.full(10_000_000, 0.1, np.float32))
    assert mx.mean(a).item() == pytest.approx(0.1, rel=1e-4)


def test_bfloat16_cumsum_keeps_growing():
    """Precision: the scan accumulates in bfloat16 and stalls (found by stress)."""
    out = f64(mx.cumsum(mx.ones(3000, mx.bfloat16)))
    np.testing.assert_allclose(out, np.arange(1, 3001), rtol=0.02)


def test_bfloat16_softmax_sums_to_one():
    """Precision: softmax over a vocabulary-sized axis is not normalised (found by stress)."""
    logits = np.random.default_rng(0).standard_normal(32_000).astype(np.float32)
    p = f64(mx.softmax(mx.array(logits).astype(mx.bfloat16)))
    assert p.sum() == pytest.approx(1.0, abs=0.02)


def test_argmax_and_argmin_point_at_nan():
    """NaN handling: arg reductions skip NaN while max keeps it (ml-explore/mlx#4274)."""
    a = np.arange(80, dtype=np.float32).reshape(2, 40)
    a[0, 17] = a[1, 3] = a[1, 30] = np.nan
    assert mx.argmax(mx.array(a), axis=1).tolist() == a.argmax(1).tolist()
    assert mx.argmin(mx.array(a), axis=1).tolist() == a.argmin(1).tolist()


def test_integer_division_floors():
    """Wrong result: // and divmod truncate for mixed signs (ml-explore/mlx#3994)."""
    a = np.array([-11, 11, -11, 2**31 - 1, -12], np.int32)
    b = np.array([4, -4, -4, -2, 4], np.int32)
    q, r = mx.divmod(mx.array(a), mx.array(b))
    assert (mx.array(a) // mx.array(b)).tolist() == q.tolist() == (a // b).tolist()
    assert r.tolist() == (a % b).tolist()


def test_float64_functions_have_float64_accuracy():
    """Precision: exp, sin and cos use float32 kernels for float64 (ml-explore/mlx#4158)."""
    x = np.array([-150.25, -0.7, 1.5, 3.1, 300.5])
    with mx.stream(mx.cpu):
        a = mx.array(x.tolist(), dtype=mx.float64)
        for name in ("exp", "sin", "cos"):
            np.testing.assert_allclose(f64(getattr(mx, name)(a)), getattr(np, name)(x), rtol=1e-12)


def test_randint_reaches_every_value_of_a_high_range():
    """Wrong distribution: randint goes through float32 (ml-explore/mlx#3926)."""
    low = 100_000_000
    draws = mx.random.randint(low, low + 6, (3000,), key=mx.random.key(5))
    assert sorted(set(draws.tolist())) == list(range(low, low + 6))


def test_compiled_write_to_a_reversed_slice():
    """Wrong result: compile mishandles negative strides (ml-explore/mlx#3716)."""

    def f(x):
        out = mx.zeros_like(x)
        out[::-1] = x[::-1] * 3 + 1
        return out

    x = np.arange(9, dtype=np.float32)
    assert mx.compile(f)(mx.array(x)).tolist() == (x * 3 + 1).tolist()


def test_compile_tells_scalar_types_apart():
    """Stale cache: compile takes the argument 1 for an earlier True (found by stress)."""
    f = mx.compile(lambda mask, step: mask + step)
    mask = mx.array([True, False])
    mx.eval(f(mask, True))
    assert f(mask, 1).tolist() == (np.array([True, False]) + 1).tolist()


def test_power_gradient_at_a_zero_base():
    """Wrong gradient: NaN for the exponent when the base is zero (ml-explore/mlx#628)."""
    base = mx.array([0.0, 2.0])
    g = mx.grad(lambda p: (base**p).sum())(mx.array([3.0, 3.0]))
    np.testing.assert_allclose(f64(g), [0.0, 8 * np.log(2)], rtol=1e-5)


def test_jvp_of_irfft_with_odd_length():
    """Wrong derivative: the tangent has another length than the output (found by stress)."""
    z = np.array([1, 2 + 1j, 3 - 1j], np.complex64)
    t = np.array([2, -1j, 1 + 2j], np.complex64)
    _, (got,) = mx.jvp(lambda v: mx.fft.irfft(v, n=5), [mx.array(z)], [mx.array(t)])
    np.testing.assert_allclose(f64(got), np.fft.irfft(t, n=5), atol=1e-5)  # a linear map


def test_gradient_of_a_linear_solve():
    """Missing derivative: linalg.solve has no vjp for the matrix (found by stress)."""
    a = np.array([[1, 4, 0], [3, 1, 1], [0, 2, 5]], np.float32)
    b = np.array([1, -2, 3], np.float32)
    with mx.stream(mx.cpu):
        g = f64(mx.grad(lambda m: mx.linalg.solve(m, mx.array(b)).sum())(mx.array(a)))
    want = -np.outer(np.linalg.solve(a.T, np.ones(3)), np.linalg.solve(a, b))
    np.testing.assert_allclose(g, want, atol=1e-4)


def test_rope_on_a_batch_of_single_tokens():
    """Wrong result: RoPE corrupts later batch rows at length one (ml-explore/mlx#3494)."""
    x = np.random.default_rng(1).standard_normal((3, 2, 1, 16)).astype(np.float32)
    got = mx.fast.rope(mx.array(x), 16, traditional=False, base=1e4, scale=1.0, offset=9)
    z = (x[..., :8] + 1j * x[..., 8:]) * np.exp(9j * 1e4 ** (-np.arange(8) / 8))
    np.testing.assert_allclose(f64(got), np.concatenate([z.real, z.imag], -1), atol=1e-4)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    globals()[sys.argv[1]].__wrapped__()
