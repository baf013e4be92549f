"""Recurrent layers over ``(N, L, D)`` or ``(L, D)``. Each returns its state at every step."""

from collections.abc import Callable

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module


class _Recurrent(Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size

    def _sample(self, *shape: int) -> mx.array:
        return _nn.fan_uniform(shape, self.hidden_size)

    def _describe(self, input_weight: mx.array, bias: mx.array | None) -> str:
        sizes = f"input_dims={input_weight.shape[1]}, hidden_size={self.hidden_size}"
        return f"{sizes}, bias={bias is not None}"


class RNN(_Recurrent):
    """The Elman network ``h = nonlinearity(Wxh x + Whh h + bias)``, by default with tanh."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[mx.array], mx.array] | None = None,
    ) -> None:
        super().__init__(hidden_size)
        if nonlinearity is not None and not callable(nonlinearity):
            raise ValueError(f"[RNN] nonlinearity must be callable, not {nonlinearity!r}")
        self.nonlinearity = mx.tanh if nonlinearity is None else nonlinearity
        self.Wxh = self._sample(hidden_size, input_size)
        self.Whh = self._sample(hidden_size, hidden_size)
        self.bias = self._sample(hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return self._describe(self.Wxh, self.bias)

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        states: mx.array = _nn.rnn(x, hidden, self.Wxh, self.Whh, self.bias, self.nonlinearity)
        return states


class GRU(_Recurrent):
    """A gated recurrent unit. The weights stack the reset, update and candidate rows."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(hidden_size)
        self.Wx = self._sample(3 * hidden_size, input_size)
        self.Wh = self._sample(3 * hidden_size, hidden_size)
        self.b = self._sample(3 * hidden_size) if bias else None
        self.bhn = self._sample(hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return self._describe(self.Wx, self.b)

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        return _nn.gru(x, hidden, self.Wx, self.Wh, self.b, self.bhn)


class LSTM(_Recurrent):
    """A long short-term memory, which returns the hidden states and the cell states.

    The weights stack the input, forget, candidate and output rows.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(hidden_size)
        self.Wx = self._sample(4 * hidden_size, input_size)
        self.Wh = self._sample(4 * hidden_size, hidden_size)
        self.bias = self._sample(4 * hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return self._describe(self.Wx, self.bias)

    def __call__(
        self, x: mx.array, hidden: mx.array | None = None, cell: mx.array | None = None
    ) -> tuple[mx.array, mx.array]:
        return _nn.lstm(x, hidden, cell, self.Wx, self.Wh, self.bias)
