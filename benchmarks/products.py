"""The families made of matrix products. The kernels were tuned on other shapes."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import torch
import torch.nn.functional as F
from harness import Case, family, normal

import mlx_spark.core as mx

F32, BF16 = "float32", "bfloat16"


@family
def matmuls() -> Iterator[Case]:
    layers = [(1, 2048, 3072), (6, 1536, 1536), (50, 576, 1536), (500, 256, 768), (900, 1100, 1300)]
    for (rows, depth, cols), dtype in [
        *((size, F32) for size in layers),
        (layers[0], BF16),
        (layers[3], BF16),
    ]:
        x, w = normal((rows, depth), dtype), normal((cols, depth), dtype)
        yield Case(f"x @ w.T {rows}x{depth}x{cols} {dtype}", [x, w], *[lambda a, b: a @ b.T] * 2)
    yield Case(
        "x.T @ y 300x500x700", [normal((500, 300)), normal((500, 700))], *[lambda a, b: a.T @ b] * 2
    )
    plain = [(1, 1, 3000, 2000), (1, 97, 101, 103), (1, 384, 384, 384), (1, 20000, 24, 10)]
    for count, rows, depth, cols in [
        *plain,
        (48, 100, 40, 100),
        (500, 24, 24, 24),
        (5000, 6, 6, 6),
    ]:
        a, b = normal((count, rows, depth)), normal((count, depth, cols))
        yield Case(f"{count} of {rows}x{depth}x{cols}", [a, b], matmul, matmul)


@family
def attention() -> Iterator[Case]:
    sizes = [
        (1, 9, 3, 1, 700, 64, F32),
        (1, 16, 4, 1, 3000, 128, BF16),
        (8, 4, 4, 64, 64, 64, F32),
        (1, 9, 3, 600, 600, 64, F32),
        (2, 6, 6, 197, 197, 72, F32),
    ]
    for batch, heads, key_heads, queries, keys, width, dtype in sizes:
        q = normal((batch, heads, queries, width), dtype)
        k, v = (normal((batch, key_heads, keys, width), dtype) for _ in range(2))
        causal = queries > 1 and width == 64
        yield Case(
            f"{batch}x{heads} heads of {width}, {queries} on {keys} {dtype}",
            [q, k, v],
            partial(
                mx.fast.scaled_dot_product_attention,
                scale=width**-0.5,
                mask="causal" if causal else None,
            ),
            partial(F.scaled_dot_product_attention, is_causal=causal, enable_gqa=True),
        )


def torch_conv2d(x: torch.Tensor, w: torch.Tensor, **options: int) -> torch.Tensor:
    """PyTorch's convolution on channels-last memory, as ours is."""
    return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), **options).permute(0, 2, 3, 1)


@family
def convolution() -> Iterator[Case]:
    sizes = [
        (4, 112, 3, 48, 7, 2, 1, F32),
        (16, 20, 32, 48, 3, 1, 1, F32),
        (4, 14, 192, 192, 3, 1, 1, F32),
        (4, 40, 96, 96, 3, 1, 96, F32),
        (4, 30, 80, 160, 1, 1, 1, F32),
        (4, 20, 32, 48, 3, 1, 1, BF16),
    ]
    for batch, side, channels, filters, taps, stride, groups, dtype in sizes:
        x = normal((batch, side, side, channels), dtype)
        w = normal((filters, taps, taps, channels // groups), dtype)
        options = {"stride": stride, "padding": taps // 2, "groups": groups}
        name = (
            f"{batch}x{side}x{side}x{channels} to {filters}, {taps} taps, {groups} groups {dtype}"
        )
        yield Case(name, [x, w], partial(mx.conv2d, **options), partial(torch_conv2d, **options))
