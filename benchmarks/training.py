"""Whole training steps: forward, backward and AdamW, compiled on our side and eager in PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from harness import Case, Operand, family, normal

import mlx_spark.core as mx
from mlx_spark import nn, optimizers


def our_step(forward: Callable[[Any], Any], model: nn.Module) -> Callable[..., Any]:
    optimizer = optimizers.AdamW(1e-4)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    @partial(mx.compile, inputs=state, outputs=state)
    def step(x: mx.array) -> Any:
        loss, gradients = nn.value_and_grad(model, lambda: mx.mean((forward(x) - x) ** 2))()
        optimizer.update(model, gradients)
        return loss

    return step


def torch_step(model: torch.nn.Module) -> Callable[..., Any]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step(x: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            optimizer.zero_grad()
            loss = torch.mean((model(x) - x) ** 2)
            loss.backward()
        optimizer.step()
        return loss

    return step


def case(name: str, x: Operand, ours: Callable[..., Any], theirs: torch.nn.Module) -> Case:
    # The two sides draw their own weights, so their losses differ.
    return Case(name, [x], ours, torch_step(theirs), check=False)


@family
def training() -> Iterator[Case]:
    for batch, width in [(32, 128), (500, 256)]:
        wide = 4 * width
        mlp = nn.Sequential(nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width))
        peer = torch.nn.Sequential(
            torch.nn.Linear(width, wide), torch.nn.GELU(), torch.nn.Linear(wide, width)
        )
        yield case(f"MLP {batch}x{width}", normal((batch, width)), our_step(mlp, mlp), peer)

    layer = nn.TransformerEncoderLayer(256, 4, 1024)
    peer_layer = torch.nn.TransformerEncoderLayer(
        256, 4, 1024, dropout=0.0, batch_first=True, norm_first=True
    )
    ours = our_step(lambda x: layer(x, None), layer)
    yield case("transformer layer 4x128x256", normal((4, 128, 256)), ours, peer_layer)
