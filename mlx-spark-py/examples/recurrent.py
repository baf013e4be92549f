"""Recall the first token of a sequence at its end."""

import mlx_spark.core as mx
from mlx_spark import nn, optimizers


class Recall(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(4, 8)
        self.gru = nn.GRU(8, 24)
        self.head = nn.Linear(24, 4)

    def __call__(self, tokens: mx.array) -> mx.array:
        return self.head(self.gru(self.embed(tokens))[:, -1])


def loss(tokens: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(tokens), tokens[:, 0], reduction="mean")


mx.random.seed(0)
model = Recall()
optimizer = optimizers.Adam(0.02, bias_correction=True)
for _ in range(80):
    _, gradients = nn.value_and_grad(model, loss)(mx.random.randint(0, 4, (64, 5)))
    gradients, _ = optimizers.clip_grad_norm(gradients, 1.0)
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)

tokens = mx.random.randint(0, 4, (200, 5))
print(f"accuracy {mx.mean(model(tokens).argmax(-1) == tokens[:, 0]).item():.2f}")
