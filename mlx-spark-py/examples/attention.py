"""Learn to repeat a sequence, with causal attention and an output layer tied to the embedding."""

import mlx_spark.core as mx
from mlx_spark import nn, optimizers

HALF = 3


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, dims: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, dims)
        self.positions = nn.Embedding(2 * HALF, dims)
        self.blocks = nn.TransformerEncoder(1, dims, num_heads=2)

    def __call__(self, tokens: mx.array) -> mx.array:
        length = tokens.shape[1]
        x = self.embed(tokens) + self.positions(mx.arange(length))
        mask = nn.MultiHeadAttention.create_additive_causal_mask(length)
        return self.embed.as_linear(self.blocks(x, mask))


def predict_repeat(first: mx.array) -> mx.array:
    """The logits of the second copy of `first`, each from the tokens before it."""
    return model(mx.concatenate([first, first[:, :-1]], axis=1))[:, HALF - 1 :]


def loss(first: mx.array) -> mx.array:
    return nn.losses.cross_entropy(predict_repeat(first), first, reduction="mean")


mx.random.seed(0)
model = LanguageModel(vocabulary=8, dims=32)
optimizer = optimizers.AdamW(0.01, bias_correction=True)
for _ in range(80):
    _, gradients = nn.value_and_grad(model, loss)(mx.random.randint(0, 8, (32, HALF)))
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)

first = mx.random.randint(0, 8, (200, HALF))
print(f"accuracy {mx.mean(predict_repeat(first).argmax(-1) == first).item():.2f}")
