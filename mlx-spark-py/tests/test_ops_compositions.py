"""Composed functions under transforms: derivatives to second order, vmap and compile."""

import numpy as np
import pytest
from numpy_cases import assert_matches, host, sample

import mlx_spark.core as mx

STEP = 1e-6


def gated_delta(decay_shape):
    def run(x):
        """Every operand comes from `x`; where it is 0, so is a decay."""
        q, v = x.reshape(1, 6, 1, 2) / 2, x[::-1].reshape(1, 6, 2, 1)
        decay = mx.broadcast_to(x.reshape(decay_shape), (1, 6, 2, 2)[: len(decay_shape)])
        state = x[:4].reshape(1, 2, 1, 2)
        outputs = mx.fast.gated_delta_update(q, mx.sin(q), v, decay, v[..., 0], state)
        return mx.concatenate(outputs, axis=None)

    return run


def attention(x):
    q, k = x.reshape(1, 2, 3, 2), x[:4].reshape(1, 1, 2, 2)
    return mx.fast.scaled_dot_product_attention(q, k, k * k, scale=0.7, mask="causal")


def square(x):
    return x[:9].reshape(3, 3) + 3 * mx.eye(3, dtype=x.dtype)[::-1]


def routed(x):
    chosen = mx.array([1, 0, 1, 1, 1, 0])
    return mx.gather_mm(x.reshape(6, 1, 2), x.reshape(2, 2, 3), rhs_indices=chosen)


def masked_write(x):
    y = x * x
    y[mx.arange(12) % 3 == 1] = x[:4]
    return y


FUNCTIONS = {
    "attention_with_a_blind_query": attention,
    "cholesky_inv": lambda x: mx.linalg.cholesky_inv(mx.linalg.cholesky(square(x) @ square(x).T)),
    "convolve": lambda x: mx.convolve(x, x[:4], "same"),
    "cross": lambda x: mx.linalg.cross(x.reshape(4, 3), x[:3]),
    "det": lambda x: mx.linalg.det(square(x)),
    "einsum": lambda x: mx.einsum("aab,bc->ca", x.reshape(2, 2, 3), x.reshape(3, 4)),
    "gated_delta": gated_delta((1, 6, 2)),
    "gated_delta_by_feature": gated_delta((1, 6, 1, 2)),
    "gather_mm": routed,
    "hadamard_transform": lambda x: mx.hadamard_transform(x * x),
    "inv": lambda x: mx.linalg.inv(square(x)),
    "kron": lambda x: mx.kron(x.reshape(3, 4), x[:2]),
    "layer_norm": lambda x: mx.fast.layer_norm(x.reshape(3, 4), x[:4], x[4:8], 1e-3),
    "logsumexp": lambda x: mx.logsumexp(x.reshape(3, 4), 0),
    "masked_write": masked_write,
    "median": lambda x: mx.median(x.reshape(3, 4) ** 3, 1),
    "nuclear_norm": lambda x: mx.linalg.norm(x.reshape(3, 4), "nuc"),
    "pad": lambda x: mx.pad(x * x, (14, 2), "reflect"),
    "pinv": lambda x: mx.linalg.pinv(x.reshape(4, 3)),
    "rope": lambda x: mx.fast.rope(
        x.reshape(1, 2, 6) ** 2, 4, traditional=False, base=10.0, scale=1.0, offset=3
    ),
    "slogdet": lambda x: mx.linalg.slogdet(square(x))[1],
    "std": lambda x: mx.std(x.reshape(3, 4), 0, ddof=1),
    "update_by_division": lambda x: x.at[mx.array([1, 1, 5])].divide(x[:3] + 4),
}


def points(count):
    x = sample(np.random.default_rng(3), (count, 12), "float64")
    x[0, 5] = 0.0
    return x


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_finite_differences(name):
    x, direction = points(2)

    def loss(x):
        return mx.sin(FUNCTIONS[name](x)).sum()

    for function in (loss, lambda x: (mx.grad(loss)(x) * direction).sum()):
        change = function(x + STEP * direction) - function(x - STEP * direction)
        slope = pytest.approx(change.item() / (2 * STEP), rel=1e-5, abs=1e-6)
        assert (mx.grad(function)(x) * direction).sum().item() == slope
        assert mx.jvp(function, [x], [direction])[1][0].item() == slope


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_and_compile_match_a_loop(name):
    batch, function = points(3), FUNCTIONS[name]
    want = np.stack([host(function(x)) for x in batch])
    assert_matches(mx.vmap(function)(batch), want)
    assert_matches(mx.compile(function)(batch[0]), want[0])
