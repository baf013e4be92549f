"""Train through rounding, whose true gradient is zero, by giving it a derivative of our own."""

import mlx_spark.core as mx


@mx.custom_function
def snap(x: mx.array) -> mx.array:
    return mx.round(x)


@snap.vjp
def pass_straight_through(x: mx.array, cotangent: mx.array, output: mx.array) -> mx.array:
    return cotangent


target = mx.array([3.0, -2.0, 5.0])
gradient = mx.grad(lambda weights: mx.sum(mx.square(snap(weights) - target)))
weights = mx.zeros(3)
for _ in range(40):
    weights = weights - 0.1 * gradient(weights)
    mx.eval(weights)

print(f"largest error {mx.abs(snap(weights) - target).max().item():.4f}")
