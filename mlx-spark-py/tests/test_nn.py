import copy
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mlx_spark.core as mx
from mlx_spark import nn
from mlx_spark.utils import tree_flatten, tree_map, tree_merge, tree_reduce, tree_unflatten

X, Y = np.random.default_rng(0).normal(0, 2, (2, 3, 6, 4)).astype(np.float32)


def close(ours, expected, tolerance=2e-5):
    np.testing.assert_allclose(np.array(ours), expected, rtol=tolerance, atol=tolerance)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows(fill):
    padded = np.pad(X, ((0, 0), (1, 1), (0, 0)), constant_values=fill)
    return sliding_window_view(padded, 3, axis=1)[:, ::2]


LAYERS = [
    (nn.ReLU6(), X.clip(0, 6)),
    (nn.ReLU2(), X.clip(0) ** 2),
    (nn.LeakyReLU(0.2), np.where(X > 0, X, 0.2 * X)),
    (nn.PReLU(), np.where(X > 0, X, 0.25 * X)),
    (nn.CELU(2.0), np.where(X > 0, X, 2 * np.expm1(X / 2))),
    (nn.SELU(), 1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X))),
    (nn.SiLU(), X * sigmoid(X)),
    (nn.GELU(), X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
    (nn.GELU("tanh"), X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2),
    (nn.Mish(), X * np.tanh(np.logaddexp(X, 0))),
    (nn.LogSigmoid(), np.log(sigmoid(X))),
    (nn.Softsign(), X / (1 + abs(X))),
    (nn.Softshrink(), np.sign(X) * (abs(X) - 0.5).clip(0)),
    (nn.HardShrink(), X * (abs(X) > 0.5)),
    (nn.Hardswish(), X * (X + 3).clip(0, 6) / 6),
    (nn.GLU(), X[..., :2] * sigmoid(X[..., 2:])),
    (nn.LogSoftmax(), log_softmax(X)),
    (nn.Softmin(), np.exp(log_softmax(-X))),
    (nn.LayerNorm(4), standard(X, -1)),
    (nn.InstanceNorm(4), standard(X, 1)),
    (nn.BatchNorm(4), standard(X, (0, 1))),
    (nn.GroupNorm(2, 4), standard(X.reshape(3, 6, 2, 2), (1, 2)).reshape(X.shape)),
    (nn.MaxPool1d(3, 2, 1), windows(-np.inf).max(-1)),
    (nn.AvgPool1d(3, 2, 1), windows(0).mean(-1)),
    (nn.Upsample(2), X.repeat(2, 1)),
    (nn.Upsample(0.5, "linear"), (X[:, ::2] + X[:, 1::2]) / 2),
]


@pytest.mark.parametrize(("layer", "expected"), LAYERS, ids=[repr(case[0]) for case in LAYERS])
def test_layer_matches_its_formula(layer, expected):
    close(layer(mx.array(X)), expected)


def test_weighted_layers_match_their_formulas():
    x, conv, bilinear, gru = (
        mx.array(X),
        nn.Conv1d(4, 5, 3, 2, 1),
        nn.Bilinear(4, 4, 2),
        nn.GRU(4, 2),
    )
    close(conv(x), np.einsum("nlck,okc->nlo", windows(0), np.array(conv.weight)))
    product = np.einsum("nli,oji,nlj->nlo", X, np.array(bilinear.weight), Y)
    close(bilinear(x, mx.array(Y)), product + np.array(bilinear.bias))
    p, h = tree_map(np.array, gru.parameters()), np.zeros((3, 2))
    for step in range(6):
        xr, xz, xn = np.split(X[:, step] @ p["Wx"].T + p["b"], 3, -1)
        hr, hz, hn = np.split(h @ p["Wh"].T, 3, -1)
        z = sigmoid(xz + hz)
        h = z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * (hn + p["bhn"]))
    close(gru(x)[:, -1], h)


LOSSES = {
    "l1_loss": abs(X - Y),
    "mse_loss": (X - Y) ** 2,
    "huber_loss": np.where(abs(X - Y) < 1, (X - Y) ** 2 / 2, abs(X - Y) - 0.5),
    "smooth_l1_loss": np.where(abs(X - Y) < 1, (X - Y) ** 2 / 2, abs(X - Y) - 0.5),
    "log_cosh_loss": np.log(np.cosh(X - Y)),
    "hinge_loss": (1 - X * Y).clip(0),
    "kl_div_loss": (np.exp(Y) * (Y - X)).sum(-1),
    "binary_cross_entropy": np.logaddexp(X, 0) - X * Y,
    "cross_entropy": -(Y * log_softmax(X)).sum(-1),
    "cosine_similarity_loss": (X * Y).sum(1) / np.sqrt((X * X).sum(1) * (Y * Y).sum(1)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_loss_matches_its_formula(name):
    for reduction, reduce in {"none": np.array, "mean": np.mean, "sum": np.sum}.items():
        loss = getattr(nn.losses, name)(mx.array(X), mx.array(Y), reduction=reduction)
        close(loss, reduce(LOSSES[name]), 1e-4)


def test_gradients_are_finite_at_the_edges():
    ends, zero, losses = mx.array([0.0, 1.0]), mx.zeros((1, 2)), nn.losses
    for f, x in [
        (nn.elu, mx.array([1000.0])),
        (lambda p: losses.binary_cross_entropy(p, ends, with_logits=False), ends),
        (lambda v: losses.cosine_similarity_loss(v, zero + 1), zero),
        (lambda v: losses.log_cosh_loss(v, ends), ends * 1000),
    ]:
        assert mx.isfinite(mx.grad(lambda v, f=f: f(v).sum())(x)).all()


def test_initialisers_have_their_statistics():
    mx.random.seed(0)
    kernel = mx.zeros((100, 3, 50))
    close(nn.init.glorot_uniform()(kernel).var(), 2 / 450, 2e-4)
    close(nn.init.he_normal()(kernel, "fan_out", 2.0).var(), 4 / 300, 5e-4)
    assert (nn.init.sparse(0.25)(mx.zeros((3, 10))) == 0).sum(1).tolist() == [3, 3, 3]
    q = nn.init.orthogonal()(mx.zeros((3, 7)))
    close(q @ q.T, np.eye(3))


def names(tree):
    return [path for path, _ in tree_flatten(tree)]


def test_parameters_freezing_and_files(tmp_path):
    model = nn.Module()
    model.blocks = {"0": nn.Linear(2, 2), "1": nn.BatchNorm(2, affine=False)}
    model.gains, model._hidden = [mx.ones(1), "text"], mx.ones(1)
    assert names(model.freeze(keys="bias").trainable_parameters()) == ["blocks.0.weight", "gains.0"]
    assert len(names(model.unfreeze().trainable_parameters())) == 3
    twin = copy.deepcopy(model).apply(mx.zeros_like)
    model.save_weights(tmp_path / "w.safetensors")
    close(twin.load_weights(tmp_path / "w.safetensors").blocks["0"].bias, model.blocks["0"].bias)
    with pytest.raises(ValueError, match="missing: blocks.0.bias"):
        twin.load_weights([])
    with pytest.raises(ValueError, match="nothing at 'blocks.2'"):
        twin.update({"blocks": {"2": mx.ones(1)}})


def test_quantized_ties_hold_and_adapters_merge():
    shared, x = nn.Linear(64, 64, bias=False), mx.random.normal((2, 64))
    model = nn.Sequential(shared, shared)
    dense = model(x)
    nn.quantize(model, bits=8)
    assert model.layers[0] is model.layers[1]
    close(model(x), dense, 0.02)
    model.layers[0] = adapted = nn.LoRALinear(model.layers[0], r=2)
    _, gradients = nn.value_and_grad(model, lambda: model(x).sum())()
    assert names(gradients) == ["layers.0.lora_a", "layers.0.lora_b"]
    adapted.lora_b -= 0.01 * gradients["layers"][0]["lora_b"]
    close(adapted.fuse()(x), adapted(x), 1e-4)


def test_trees():
    tree = {"a": [1, {"b": 2}], "01": 3}
    assert tree_flatten(tree) == [("a.0", 1), ("a.1.b", 2), ("01", 3)]
    assert tree_unflatten(tree_flatten(tree)) == tree
    assert tree_unflatten([("2", 1)]) == [{}, {}, 1]
    assert tree_unflatten([("99999999999", 1)]) == {"99999999999": 1}
    assert tree_reduce(max, tree_map(lambda a, b: a * b, tree, tree)) == 9
    assert tree_merge([1, {}], [None, (2,), 3]) == [1, (2,), 3]
    with pytest.raises(ValueError, match="merge_fn"):
        tree_merge(tree, tree)
