"""The families that are not matrix products. Shapes were fixed before any kernel was tuned."""

from collections.abc import Iterator
from functools import partial
from operator import add, mul

import numpy as np
import torch
import torch.nn.functional as F
from harness import Case, Shape, family, indices, normal, operand

import mlx_spark.core as mx

F32, BF16 = "float32", "bfloat16"
# In the second-level cache, in the third, and in neither.
SMALL, MEDIUM, LARGE = (61, 257), (509, 1031), (2048, 4096)
SIZES = [(SMALL, F32), (MEDIUM, F32), (LARGE, F32), (MEDIUM, BF16)]


def label(name: str, shape: Shape, dtype: str = F32) -> str:
    return f"{name} {'x'.join(map(str, shape))} {dtype}"


@family
def tiny() -> Iterator[Case]:
    x, y = normal((8,)), normal((8,))
    yield Case("add", [x, y], add, add)
    yield Case("times a number", [x], lambda a: a * 2.0, lambda a: a * 2.0)
    yield Case("exp", [x], mx.exp, torch.exp)
    yield Case("sum", [x], mx.sum, torch.sum)
    yield Case("softmax", [x], mx.softmax, lambda a: torch.softmax(a, 0))
    yield Case("four ops", [x, y], *[lambda a, b: (a + b) * a - b / 3.0] * 2)


@family
def elementwise() -> Iterator[Case]:
    for shape, dtype in SIZES:
        x, y = normal(shape, dtype), normal(shape, dtype)
        yield Case(label("add", shape, dtype), [x, y], add, add)
        yield Case(label("exp", shape, dtype), [x], mx.exp, torch.exp)
        yield Case(label("times a row", shape, dtype), [x, normal(shape[1:], dtype)], mul, mul)
    x, y = normal(MEDIUM), normal(MEDIUM)
    for name in ("tanh", "sigmoid", "erf", "sin"):
        yield Case(label(name, MEDIUM), [x], getattr(mx, name), getattr(torch, name))
    positive = operand(np.abs(np.array(x[0])) + 0.1)
    for name in ("log", "sqrt", "rsqrt"):
        yield Case(label(name, MEDIUM), [positive], getattr(mx, name), getattr(torch, name))
    yield Case(label("power", MEDIUM), [positive], *[lambda a: a**1.7] * 2)
    yield Case(label("square", MEDIUM), [x], *[lambda a: a**2] * 2)
    yield Case(label("relu", MEDIUM), [x], lambda a: mx.maximum(a, 0), torch.relu)
    yield Case(label("less", MEDIUM), [x, y], *[lambda a, b: a < b] * 2)
    yield Case(label("plus a column", MEDIUM), [x, normal((MEDIUM[0], 1))], add, add)
    yield Case(
        label("plus a transpose", MEDIUM), [x, normal(MEDIUM[::-1])], *[lambda a, b: a + b.T] * 2
    )
    yield Case(label("every other", MEDIUM), [x], *[lambda a: a[:, ::2] * 2.0] * 2)
    yield Case(label("times a row", (170_000, 3)), [normal((170_000, 3)), normal((3,))], mul, mul)
    yield Case(label("add", MEDIUM, "int32"), [normal(MEDIUM, "int32")] * 2, add, add)


@family
def fused() -> Iterator[Case]:
    for shape, dtype in SIZES:
        x, y = normal(shape, dtype), normal(shape, dtype)
        yield Case(
            label("swiglu", shape, dtype),
            [x, y],
            lambda a, b: a * mx.sigmoid(a) * b,
            lambda a, b: F.silu(a) * b,
        )
        yield Case(
            label("gelu", shape, dtype), [x], lambda a: a * (1 + mx.erf(a / 2**0.5)) / 2, F.gelu
        )
        yield Case(
            label("polynomial", shape, dtype),
            [x, y],
            *[lambda a, b: (a * a + b) * a - 3 * b + 1] * 2,
        )
        yield Case(
            label("where", shape, dtype),
            [x, y],
            lambda a, b: mx.where(a > 0, a, b),
            lambda a, b: torch.where(a > 0, a, b),
        )


@family
def reductions() -> Iterator[Case]:
    for shape, dtype in [*SIZES, ((100_000, 5), F32), ((10_000, 50), F32)]:
        x = normal(shape, dtype)
        yield Case(label("sum", shape, dtype), [x], mx.sum, torch.sum)
        for axis in (0, 1):
            yield Case(
                label(f"sum on {axis}", shape, dtype),
                [x],
                partial(mx.sum, axis=axis),
                partial(torch.sum, dim=axis),
            )
    x = normal(MEDIUM)
    for axis in (0, 1):
        yield Case(
            label(f"max on {axis}", MEDIUM),
            [x],
            partial(mx.max, axis=axis),
            partial(torch.amax, dim=axis),
        )
        yield Case(
            label(f"argmax on {axis}", MEDIUM),
            [x],
            partial(mx.argmax, axis=axis),
            partial(torch.argmax, dim=axis),
        )
        yield Case(
            label(f"var on {axis}", MEDIUM),
            [x],
            partial(mx.var, axis=axis),
            partial(torch.var, dim=axis, correction=0),
        )
    for axes in ((0, 1, 2), (1, 2), (0, 3)):
        shape = (16, 28, 28, 48)
        yield Case(
            label(f"mean on {axes}", shape),
            [normal(shape)],
            partial(mx.mean, axis=axes),
            partial(torch.mean, dim=axes),
        )


@family
def softmax_and_norms() -> Iterator[Case]:
    for shape, dtype in [*SIZES, ((20_000, 24), F32), ((1, 248_320), F32)]:
        x, w, b = normal(shape, dtype), normal(shape[1:], dtype), normal(shape[1:], dtype)
        yield Case(
            label("softmax", shape, dtype),
            [x],
            partial(mx.softmax, axis=-1),
            partial(torch.softmax, dim=-1),
        )
        yield Case(
            label("rms norm", shape, dtype),
            [x, w],
            partial(mx.fast.rms_norm, eps=1e-5),
            lambda a, g: F.rms_norm(a, g.shape, g, 1e-5),
        )
        yield Case(
            label("layer norm", shape, dtype),
            [x, w, b],
            partial(mx.fast.layer_norm, eps=1e-5),
            lambda a, g, s: F.layer_norm(a, g.shape, g, s),
        )
    x = normal(MEDIUM)
    yield Case(
        label("softmax on 0", MEDIUM),
        [x],
        partial(mx.softmax, axis=0),
        partial(torch.softmax, dim=0),
    )
    yield Case(
        label("logsumexp", MEDIUM),
        [x],
        partial(mx.logsumexp, axis=1),
        partial(torch.logsumexp, dim=1),
    )


@family
def scans() -> Iterator[Case]:
    for shape, dtype in [*SIZES, ((1, 1_000_000), F32)]:
        x = normal(shape, dtype)
        for axis in (0, 1) if shape[0] > 1 else (1,):
            yield Case(
                label(f"cumsum on {axis}", shape, dtype),
                [x],
                partial(mx.cumsum, axis=axis),
                partial(torch.cumsum, dim=axis),
            )
    yield Case(
        label("cummax", MEDIUM),
        [normal(MEDIUM)],
        partial(mx.cummax, axis=1),
        lambda a: torch.cummax(a, 1).values,
    )


@family
def sorting() -> Iterator[Case]:
    for shape, dtype in [
        (SMALL, F32),
        (MEDIUM, F32),
        ((10_000, 16), F32),
        ((300_000,), F32),
        (MEDIUM, BF16),
    ]:
        x = normal(shape, dtype)
        yield Case(label("sort", shape, dtype), [x], mx.sort, lambda a: torch.sort(a).values)
        yield Case(
            label("argsort", shape, dtype), [x], mx.argsort, partial(torch.argsort, stable=True)
        )
    for shape in (MEDIUM, (1, 248_320)):
        yield Case(
            label("top 40", shape),
            [normal(shape)],
            partial(mx.topk, k=40),
            partial(torch.topk, k=40, sorted=False),
            check=False,
        )


@family
def copies() -> Iterator[Case]:
    for shape, dtype in SIZES:
        x = normal(shape, dtype)
        yield Case(
            label("transpose", shape, dtype),
            [x],
            lambda a: mx.contiguous(a.T),
            lambda a: a.T.contiguous(),
        )
        yield Case(
            label("concatenate", shape, dtype),
            [x, x],
            lambda a, b: mx.concatenate([a, b], 1),
            lambda a, b: torch.cat([a, b], 1),
        )
    for shape, order in [((8, 128, 12, 64), (0, 2, 1, 3)), ((8, 3, 150, 150), (0, 2, 3, 1))]:
        yield Case(
            label(f"permute {order}", shape),
            [normal(shape)],
            lambda a, order=order: mx.contiguous(a.transpose(order)),
            lambda a, order=order: a.permute(order).contiguous(),
        )
    x = normal(MEDIUM)
    yield Case(
        label("to bfloat16", MEDIUM), [x], lambda a: a.astype(mx.bfloat16), torch.Tensor.bfloat16
    )
    yield Case(label("to float16", MEDIUM), [x], lambda a: a.astype(mx.float16), torch.Tensor.half)
    yield Case(label("pad", MEDIUM), [x], lambda a: mx.pad(a, 2), lambda a: F.pad(a, (2, 2, 2, 2)))
    yield Case(label("flip", MEDIUM), [x], lambda a: mx.contiguous(a[:, ::-1]), lambda a: a.flip(1))


@family
def gather_and_scatter() -> Iterator[Case]:
    for shape, dtype, count in [
        ((1000, 64), F32, 200),
        ((20_000, 768), F32, 2048),
        ((20_000, 768), BF16, 2048),
        ((1_000_000,), F32, 300_000),
    ]:
        table, at, rows = (
            normal(shape, dtype),
            indices(shape[0], (count,)),
            normal((count, *shape[1:]), dtype),
        )
        yield Case(
            label("take from", shape, dtype),
            [table, at],
            lambda a, i: a[i],
            lambda a, i: a.index_select(0, i),
        )
        yield Case(
            label("add into", shape, dtype),
            [table, at, rows],
            lambda a, i, r: a.at[i].add(r),
            lambda a, i, r: a.index_add(0, i, r),
        )
    x = normal(MEDIUM)
    yield Case(
        label("take columns", MEDIUM),
        [x, indices(MEDIUM[1], (500,))],
        lambda a, i: a[:, i],
        lambda a, i: a.index_select(1, i),
    )
    for axis in (0, 1):
        yield Case(
            label(f"take along {axis}", MEDIUM),
            [x, indices(MEDIUM[axis], MEDIUM)],
            partial(mx.take_along_axis, axis=axis),
            lambda a, i, axis=axis: torch.gather(a, axis, i),
        )


@family
def random() -> Iterator[Case]:
    for shape in (SMALL, MEDIUM):
        draws = {
            "uniform": (partial(mx.random.uniform, shape=shape), partial(torch.rand, shape)),
            "normal": (partial(mx.random.normal, shape), partial(torch.randn, shape)),
            "integers": (
                partial(mx.random.randint, 0, 1000, shape),
                partial(torch.randint, 1000, shape),
            ),
        }
        for name, (ours, theirs) in draws.items():
            yield Case(label(name, shape), [], ours, theirs, check=False)


@family
def fft() -> Iterator[Case]:
    for shape in ((256,), (256, 1024), (300, 1000), (64, 1031), (262_144,)):
        yield Case(
            label("fft", shape, "complex64"),
            [normal(shape, "complex64")],
            mx.fft.fft,
            torch.fft.fft,
        )
        yield Case(label("rfft", shape), [normal(shape)], mx.fft.rfft, torch.fft.rfft)
    yield Case(
        label("fft2", (512, 512), "complex64"),
        [normal((512, 512), "complex64")],
        mx.fft.fft2,
        torch.fft.fft2,
    )


@family
def linalg() -> Iterator[Case]:
    for shape in ((500, 8, 8), (100, 100), (512, 512)):
        a = np.array(normal(shape)[0])
        x, positive = normal(shape), operand(a @ a.swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1]))
        for name in ("inv", "cholesky"):
            yield Case(
                label(name, shape),
                [positive],
                getattr(mx.linalg, name),
                getattr(torch.linalg, name),
            )
        yield Case(
            label("solve", shape),
            [positive, normal((*shape[:-1], 4))],
            mx.linalg.solve,
            torch.linalg.solve,
        )
        for name in ("qr", "eigh", "svd"):
            yield Case(
                label(name, shape),
                [positive if name == "eigh" else x],
                getattr(mx.linalg, name),
                getattr(torch.linalg, name),
                check=False,
            )
