"""Tell horizontal lines from vertical ones in noisy images."""

import mlx_spark.core as mx
from mlx_spark import nn, optimizers


def batch(count: int) -> tuple[mx.array, mx.array]:
    vertical = mx.random.randint(0, 2, (count,))
    line = mx.arange(8) == mx.random.randint(0, 8, (count, 1))
    images = mx.where(vertical[:, None, None], line[:, None, :], line[:, :, None])
    return images[..., None] + 0.2 * mx.random.normal((count, 8, 8, 1)), vertical


def loss(images: mx.array, labels: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(images), labels, reduction="mean")


mx.random.seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding=1),
    nn.BatchNorm(8),
    nn.ReLU(),
    nn.MaxPool2d(8),
    lambda features: features.flatten(1),
    nn.Linear(8, 2),
)
optimizer = optimizers.SGD(0.05, momentum=0.9)
for _ in range(60):
    _, gradients = nn.value_and_grad(model, loss)(*batch(32))
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)

# From here on the batch norm uses the statistics that it gathered.
model.eval()
images, labels = batch(200)
print(f"accuracy {mx.mean(model(images).argmax(-1) == labels).item():.2f}")
