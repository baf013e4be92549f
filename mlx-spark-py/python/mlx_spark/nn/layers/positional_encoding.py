"""Ways to tell a model where in a sequence each token is."""

import mlx_spark.core as mx
from mlx_spark.core import _nn
from mlx_spark.nn.layers.base import Module


class RoPE(Module):
    """Rotates pairs of features by an angle that grows with the position.

    Args:
        dims: How many leading features to rotate.
        traditional: Pair neighbours, not features ``dims / 2`` apart.
        base: Pair ``i`` has wavelength ``base ** (2 * i / dims)``.
        scale: Multiplies the positions.
        freqs: The ``dims / 2`` wavelengths, in place of those from ``base``.
        partial_rotary_factor: The fraction of the pairs that rotate; the rest stay as they are.
    """

    def __init__(
        self,
        dims: int,
        traditional: bool = False,
        base: float = 10000,
        scale: float = 1.0,
        freqs: mx.array | None = None,
        partial_rotary_factor: float | None = None,
    ) -> None:
        super().__init__()
        self.dims = dims
        self.traditional = traditional
        self.base = base
        self.scale = scale
        self._partial_rotary_factor = partial_rotary_factor
        if partial_rotary_factor is not None:
            if freqs is not None:
                raise ValueError("[RoPE] give freqs or partial_rotary_factor, not both")
            freqs = _nn.partial_wavelengths(dims, base, partial_rotary_factor)
        self._freqs = freqs

    def _extra_repr(self) -> str:
        factor = self._partial_rotary_factor
        partial = "" if factor is None else f", partial_rotary_factor={factor}"
        return f"{self.dims}, traditional={self.traditional}{partial}"

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> mx.array:
        freqs = self._freqs
        return mx.fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base if freqs is None else None,
            scale=self.scale,
            offset=offset,
            freqs=freqs,
        )


class SinusoidalPositionalEncoding(Module):
    """Maps each position to ``dims`` sines and cosines.

    Args:
        dims: The size of an encoding; even.
        min_freq: The lowest of the geometrically spaced frequencies.
        max_freq: The highest.
        scale: Multiplies the result; by default ``sqrt(2 / dims)``, which gives unit vectors.
        cos_first: Put the cosines before the sines.
        full_turns: The frequencies are in turns, not radians.
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        self._sigmas = _nn.sinusoidal_frequencies(dims, min_freq, max_freq, full_turns)
        self.scale = (2 / dims) ** 0.5 if scale is None else scale
        self.cos_first = cos_first

    def __call__(self, x: mx.array) -> mx.array:
        return _nn.sinusoidal(x, self._sigmas, self.scale, self.cos_first)


class ALiBi(Module):
    """Lowers attention scores ``(N, heads, queries, keys)`` in proportion to distance."""

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """Each head's penalty for one position of distance, as ``(num_heads, 1, 1)``."""
        return _nn.alibi_slopes(num_heads, dtype)

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int,
        k_sequence_length: int,
        num_heads: int,
        offset: int = 0,
        dtype: mx.Dtype = mx.float32,
    ) -> mx.array:
        """The bias for the queries at positions ``offset`` to ``q_sequence_length``."""
        return _nn.alibi_bias(q_sequence_length, k_sequence_length, num_heads, offset, dtype)

    def __call__(
        self, attention_scores: mx.array, offset: int = 0, mask: mx.array | None = None
    ) -> mx.array:
        return _nn.alibi(attention_scores, offset, mask)
