"""Fit a line with nothing but arrays and `grad`."""

import mlx_spark.core as mx

mx.random.seed(0)
true_weights = mx.array([2.0, -3.0, 0.5])
inputs = mx.random.normal((256, 3))
targets = inputs @ true_weights + 0.01 * mx.random.normal((256,))

gradient = mx.grad(lambda weights: mx.mean(mx.square(inputs @ weights - targets)))
weights = mx.zeros(3)
for _ in range(100):
    weights = weights - 0.1 * gradient(weights)
    mx.eval(weights)

print(f"largest error {mx.abs(weights - true_weights).max().item():.4f}")
