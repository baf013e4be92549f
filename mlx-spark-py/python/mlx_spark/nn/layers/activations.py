"""Activation functions, and modules that apply them."""

from collections.abc import Callable

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module

celu = _nn.celu
elu = _nn.elu
gelu = _nn.gelu
gelu_approx = _nn.gelu_approx
gelu_fast_approx = _nn.gelu_fast_approx
glu = _nn.glu
hard_shrink = _nn.hard_shrink
hard_tanh = _nn.hard_tanh
hardswish = _nn.hardswish
leaky_relu = _nn.leaky_relu
log_sigmoid = _nn.log_sigmoid
log_softmax = _nn.log_softmax
mish = _nn.mish
prelu = _nn.prelu
relu = _nn.relu
relu2 = _nn.relu2
relu6 = _nn.relu6
selu = _nn.selu
sigmoid = _nn.sigmoid
silu = _nn.silu
softmax = _nn.softmax
softmin = _nn.softmin
softplus = _nn.softplus
softshrink = _nn.softshrink
softsign = _nn.softsign
step = _nn.step
tanh = _nn.tanh


class _Activation(Module):
    _function: Callable[..., mx.array]

    def __call__(self, x: mx.array) -> mx.array:
        return self._function(x)


class HardTanh(_Activation):
    """Applies :func:`hard_tanh`."""

    _function = staticmethod(hard_tanh)


class Hardswish(_Activation):
    """Applies :func:`hardswish`."""

    _function = staticmethod(hardswish)


class LogSigmoid(_Activation):
    """Applies :func:`log_sigmoid`."""

    _function = staticmethod(log_sigmoid)


class LogSoftmax(_Activation):
    """Applies :func:`log_softmax`."""

    _function = staticmethod(log_softmax)


class Mish(_Activation):
    """Applies :func:`mish`."""

    _function = staticmethod(mish)


class ReLU(_Activation):
    """Applies :func:`relu`."""

    _function = staticmethod(relu)


class ReLU2(_Activation):
    """Applies :func:`relu2`."""

    _function = staticmethod(relu2)


class ReLU6(_Activation):
    """Applies :func:`relu6`."""

    _function = staticmethod(relu6)


class SELU(_Activation):
    """Applies :func:`selu`."""

    _function = staticmethod(selu)


class Sigmoid(_Activation):
    """Applies :func:`sigmoid`."""

    _function = staticmethod(sigmoid)


class SiLU(_Activation):
    """Applies :func:`silu`."""

    _function = staticmethod(silu)


class Softmax(_Activation):
    """Applies :func:`softmax`."""

    _function = staticmethod(softmax)


class Softmin(_Activation):
    """Applies :func:`softmin`."""

    _function = staticmethod(softmin)


class Softplus(_Activation):
    """Applies :func:`softplus`."""

    _function = staticmethod(softplus)


class Softsign(_Activation):
    """Applies :func:`softsign`."""

    _function = staticmethod(softsign)


class Tanh(_Activation):
    """Applies :func:`tanh`."""

    _function = staticmethod(tanh)


class CELU(Module):
    """Applies :func:`celu` with a fixed ``alpha``."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return celu(x, self._alpha)


class ELU(Module):
    """Applies :func:`elu` with a fixed ``alpha``."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return elu(x, self._alpha)


class GLU(Module):
    """Applies :func:`glu` with a fixed ``axis``."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: mx.array) -> mx.array:
        return glu(x, self.axis)


class HardShrink(Module):
    """Applies :func:`hard_shrink` with a fixed ``lambd``."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return hard_shrink(x, self.lambd)


class LeakyReLU(Module):
    """Applies :func:`leaky_relu` with a fixed ``negative_slope``."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def __call__(self, x: mx.array) -> mx.array:
        return leaky_relu(x, self._negative_slope)


class Softshrink(Module):
    """Applies :func:`softshrink` with a fixed ``lambd``."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return softshrink(x, self.lambd)


class Step(Module):
    """Applies :func:`step` with a fixed ``threshold``."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: mx.array) -> mx.array:
        return step(x, self.threshold)


_GELU_FORMS = {"none": gelu, "precise": gelu_approx, "tanh": gelu_approx, "fast": gelu_fast_approx}


class GELU(Module):
    """Applies :func:`gelu` or one of its approximations.

    ``"precise"`` and ``"tanh"`` choose :func:`gelu_approx`; ``"fast"`` chooses
    :func:`gelu_fast_approx`.
    """

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        if approx not in _GELU_FORMS:
            raise ValueError(f"[GELU] approx must be one of {list(_GELU_FORMS)}, not {approx!r}")
        self._approx = approx

    def __call__(self, x: mx.array) -> mx.array:
        return _GELU_FORMS[self._approx](x)


class PReLU(Module):
    """Applies :func:`prelu` with ``num_parameters`` learned slopes that start at ``init``."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = mx.full((num_parameters,), init, mx.float32)

    def __call__(self, x: mx.array) -> mx.array:
        return prelu(x, self.weight)
