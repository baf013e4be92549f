"""Classify points with a compiled training step, then adapt only the last layer to new labels."""

from functools import partial

import mlx_spark.core as mx
from mlx_spark import nn, optimizers


def fit(model: nn.Module, points: mx.array, labels: mx.array) -> None:
    optimizer = optimizers.AdamW(optimizers.cosine_decay(0.01, 150))
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state, mx.random.state]
    loss_and_gradients = nn.value_and_grad(
        model, lambda x, y: nn.losses.cross_entropy(model(x), y, reduction="mean")
    )

    @partial(mx.compile, inputs=state, outputs=state)
    def step(x: mx.array, y: mx.array) -> mx.array:
        loss, gradients = loss_and_gradients(x, y)
        optimizer.update(model, gradients)
        return loss

    model.train()
    for _ in range(150):
        mx.eval(step(points, labels), model.state, optimizer.state)
    model.eval()


mx.random.seed(0)
points = mx.random.uniform(-1, 1, (512, 2))
labels = (points[:, 0] * points[:, 1] > 0).astype(mx.int32)
model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2))
fit(model, points[:384], labels[:384])

model.layers[0].freeze()
fit(model, points[:384], 1 - labels[:384])
print(f"accuracy {mx.mean(model(points[384:]).argmax(-1) == 1 - labels[384:]).item():.2f}")
