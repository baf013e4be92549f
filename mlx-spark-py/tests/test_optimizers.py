import numpy as np
import pytest

import mlx_spark.core as mx
from mlx_spark import nn
from mlx_spark import optimizers as optim
from mlx_spark.utils import tree_flatten, tree_map

W, G, H = np.random.default_rng(0).normal(size=(3, 4))
M, V = 0.09 * G + 0.1 * H, 0.000999 * G**2 + 0.001 * H**2
ADAM = 0.1 * G / np.sqrt(0.001 * G**2), M / np.sqrt(V)

# The value after steps of rate 0.1 on the gradients G and H, from each method's paper.
TWO_STEPS = [
    (optim.SGD(0.1, momentum=0.9), W - 0.1 * (1.9 * G + H)),
    (optim.Adagrad(0.1), W - 0.1 * (np.sign(G) + H / np.hypot(G, H))),
    (optim.RMSprop(0.1), W - np.sign(G) - H / np.sqrt(0.99 * G**2 + H**2)),
    (optim.Adam(0.1), W - 0.1 * sum(ADAM)),
    (
        optim.Adam(0.1, bias_correction=True),
        W - 0.1 * (np.sign(G) + ADAM[1] * 0.001999**0.5 / 0.19),
    ),
    (optim.AdamW(0.1, weight_decay=0.5), (W * 0.95 - 0.1 * ADAM[0]) * 0.95 - 0.1 * ADAM[1]),
    (optim.Adamax(0.1), W - 0.1 * (0.1 * np.sign(G) + M / np.maximum(0.999 * abs(G), abs(H)))),
    (optim.Lion(0.1), W - 0.1 * (np.sign(G) + np.sign(0.009 * G + 0.1 * H))),
]


@pytest.mark.parametrize(("optimizer", "expected"), TWO_STEPS)
def test_two_steps(optimizer, expected):
    parameters = {"w": mx.array(W)}
    for gradient in G, H:
        parameters = optimizer.apply_gradients({"w": mx.array(gradient)}, parameters)
    np.testing.assert_allclose(parameters["w"], expected, atol=1e-5)


@pytest.mark.parametrize("optimizer", [optim.AdaDelta(30.0), optim.Adafactor(), optim.Muon(0.03)])
def test_a_bowl_is_descended(optimizer):
    parameters = start = {"w": mx.random.normal((3, 5), key=mx.random.key(0))}
    for _ in range(100):
        parameters = optimizer.apply_gradients(parameters, parameters)
        mx.eval(parameters, optimizer.state)
    assert mx.square(parameters["w"]).sum() < 0.3 * mx.square(start["w"]).sum()


def test_half_precision_neither_vanishes_nor_overflows():
    optimizer, w = optim.Adam(0.1, bias_correction=True), {"w": mx.ones(2, mx.float16)}
    stepped = optimizer.apply_gradients({"w": mx.array([1e-4, 0], mx.float16)}, w)["w"]
    assert stepped.dtype == mx.float16
    np.testing.assert_allclose(stepped, [0.9, 1], atol=1e-3)
    (clipped,), norm = optim.clip_grad_norm([mx.array([3000, 4000], mx.float16)], 5.0)
    assert (clipped.tolist(), clipped.dtype, norm.item()) == ([3, 4], mx.float16, 5000)


def test_schedules():
    parts = optim.linear_schedule(0, 1, 2), optim.cosine_decay(1, 2), optim.step_decay(1, 0.5, 2)
    schedule = optim.join_schedules(parts, [2, 5])
    rates = [schedule(mx.array(step, mx.uint64)).item() for step in range(8)]
    np.testing.assert_allclose(rates, [0, 0.5, 1, 0.5, 0, 1, 1, 0.5], atol=1e-6)


def test_resuming_is_exact_in_the_middle_of_an_accumulation(tmp_path):
    def new_run():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm(4), nn.Dropout(0.3))
        parts = [optim.Muon(0.1), optim.AdamW(optim.cosine_decay(0.1, 4))]
        return model, optim.MultiOptimizer(parts, [lambda _, w: w.ndim > 1])

    def train(model, optimizer, batches, total):
        for batch in batches:
            _, gradients = nn.value_and_grad(model, lambda x: model(x).var())(
                mx.random.normal((5, 4))
            )
            total = gradients if total is None else tree_map(mx.add, total, gradients)
            if batch % 2:
                optimizer.update(model, total)
                total = None
        return total

    path, (model, optimizer) = tmp_path / "run.safetensors", new_run()
    total = train(model, optimizer, range(3), None)
    optim.save_checkpoint(path, model, optimizer, optim.Progress(3, 1, total), {"data": "a"})
    train(model, optimizer, range(3, 6), total)

    resumed, optimizer = new_run()
    with pytest.raises(ValueError, match="its data is a"):
        optim.load_checkpoint(path, resumed, optimizer, {"data": "b"})
    progress = optim.load_checkpoint(path, resumed.eval(), optimizer, {"data": "a"})
    train(resumed, optimizer, range(progress.position, 6), progress.accumulated)
    equal = tree_map(mx.array_equal, model.parameters(), resumed.parameters())
    assert all(same for _, same in tree_flatten(equal))
