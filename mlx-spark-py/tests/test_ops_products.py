"""Products, convolutions, linear algebra and Fourier transforms against NumPy."""

import itertools

import numpy as np
import pytest
from numpy_cases import FLOATS, INEXACT, LAYOUTS, assert_matches, host, sample, samples

import mlx_spark.core as mx

FACTORED = ["float32", "float64", "complex64"]


def operands(shapes, dtypes):
    rng = np.random.default_rng(0)
    for dtype, layout in itertools.product(dtypes, LAYOUTS):
        yield [sample(rng, shape, dtype, layout) for shape in shapes]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(5,), (5,)]),
        ("matmul", [(5,), (2, 5, 3)]),
        ("matmul", [(2, 1, 3, 5), (4, 5, 2)]),
        ("matmul", [(3, 0), (0, 2)]),
        ("matmul", [(0, 3, 5), (5,)]),
        ("inner", [(2, 3, 4), (5, 4)]),
        ("outer", [(2, 3), (4,)]),
        ("vecdot", [(2, 1, 4), (3, 4)]),
        ("kron", [(2, 3), (2, 1, 2)]),
        ("tensordot", [(2, 3, 4), (3, 4, 5)]),
    ],
    ids=str,
)
def test_products(name, shapes):
    for a, b in operands(shapes, INEXACT):
        assert_matches(getattr(mx, name)(a, b), getattr(np, name)(host(a), host(b)))


@pytest.mark.parametrize(
    "subscripts",
    ["ab,bc", "aab,cb->ca", "a,b,c->cab", "ab,bc,cd,da->", "abz,bc", "aBa->B", "ab,ab,ac->ac"],
)
def test_einsum(subscripts):
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5, "B": 3, "z": 0}
    shapes = [[sizes[label] for label in term] for term in subscripts.split("->")[0].split(",")]
    for arrays in operands(shapes, [*FACTORED, "int32"]):
        want = np.einsum(subscripts, *map(host, arrays))
        assert_matches(mx.einsum(subscripts, *arrays), want, scale=4)


def correlate(x, w, stride, padding, dilation, groups):
    """A two-dimensional convolution by its formula."""
    x = np.pad(x, [(0, 0), *[(p, p) for p in padding], (0, 0)])
    span = [(taps - 1) * d + 1 for taps, d in zip(w.shape[1:3], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, 3), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nhwcij,oijc->nhwo", *pair) for pair in pairs], -1)


@pytest.mark.parametrize("groups", [1, 2])
def test_conv2d_and_its_transpose(groups):
    settings = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": groups}
    for x, w in operands([(2, 6, 5, 4), (6, 3, 2, 4 // groups)], FLOATS):
        y = mx.conv2d(x, w, **settings)
        assert_matches(y, correlate(host(x), host(w), **settings))
        if x.dtype == mx.float64:
            # The transpose is the adjoint: <conv(x), y> = <x, conv_transpose(y)>.
            adjoint = mx.concatenate([part.swapaxes(0, 3) for part in mx.split(w, groups)])
            back = mx.conv_transpose2d(y, adjoint, output_padding=(1, 0), **settings)
            assert_matches((x * back).sum(), (host(y) ** 2).sum())


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve(mode):
    for shapes in ([(9,), (4,)], [(3,), (8,)]):
        for a, v in operands(shapes, FLOATS):
            assert_matches(mx.convolve(a, v, mode), np.convolve(host(a), host(v), mode))


def test_segments_and_block_masks():
    a, b = next(operands([(40, 70), (70, 33)], ["float64"]))
    segments = [[0, 9], [9, 9], [5, 70]]
    want = [host(a)[:, i:j] @ host(b)[i:j] for i, j in segments]
    assert_matches(mx.segmented_mm(a, b, mx.array(segments)), want)
    mask = np.array([[True, False, True], [False, True, True]])
    want = (host(a) * np.kron(mask, np.ones((32, 32)))[:40, :70]) @ host(b)
    assert_matches(mx.block_masked_mm(a, b, 32, mask_lhs=mx.array(mask)), want)


@pytest.mark.parametrize("length", [1, 2, 256, 12, 40, 28 * 128])
def test_hadamard_transform_is_orthonormal(length):
    rows = host(mx.hadamard_transform(mx.eye(min(length, 64), length, dtype=mx.float64)))
    np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-12)
    np.testing.assert_allclose(abs(rows), length**-0.5)


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 3), (0, 2, 2), (2, 0, 0)], ids=str)
def test_square_systems(shape):
    n = shape[-1]
    for a, b in operands([shape, (n, 2)], FACTORED):
        a = a + 6 * mx.eye(n, dtype=a.dtype)[::-1]
        assert_matches(mx.linalg.inv(a), np.linalg.inv(host(a)))
        assert_matches(mx.linalg.solve(a, b), np.linalg.solve(host(a), host(b)))
        assert_matches(mx.linalg.solve(a, b[:, 0]), np.linalg.solve(host(a), host(b)[:, 0]))
        gram = a @ mx.conj(a).swapaxes(-1, -2)
        for upper in (False, True):
            factor = mx.linalg.cholesky(gram, upper)
            assert_matches(factor, np.linalg.cholesky(host(gram), upper=upper))
            assert_matches(mx.linalg.cholesky_inv(factor, upper), np.linalg.inv(host(gram)))
        assert_matches(mx.linalg.eigvalsh(gram, "U"), np.linalg.eigvalsh(host(gram)))
        if a.dtype != mx.complex64:
            assert_matches(mx.linalg.det(a), np.linalg.det(host(a)))
            for got, want in zip(mx.linalg.slogdet(a), np.linalg.slogdet(host(a)), strict=True):
                assert_matches(got, want)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 5), (3, 3), (4, 0)], ids=str)
def test_rectangular_factors(shape):
    for (a,) in operands([shape], FACTORED):
        q, r = mx.linalg.qr(a)
        assert_matches(q @ r, host(a))
        rows, lower, upper = mx.linalg.lu(a)
        assert_matches(mx.take_along_axis(lower, rows[..., None], -2) @ upper, host(a))
        assert_matches(mx.linalg.svd(a, False), np.linalg.svdvals(host(a)))
        # Broadcast inputs have rank one, so the cutoff for small singular values matters.
        assert_matches(mx.linalg.pinv(a), np.linalg.pinv(host(a), 1e-6), scale=10)


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_norms(order):
    for a in samples(FACTORED, [(3, 2, 4), (2, 5, 2)]):
        for axis in [(2, 0)] if isinstance(order, str) else [1, (2, 0)]:
            assert_matches(mx.linalg.norm(a, order, axis), np.linalg.norm(host(a), order, axis))


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transforms(name, norm):
    dtypes = ["float32", "int8"] + ([] if name == "rfft" else ["complex64"])
    for a in samples(dtypes, [(4, 3, 6), (5, 0, 2), (3, 2, 7)]):
        for function, lengths, axes in [
            (name, None, 0),
            (name, 9, -1),
            (f"{name}n", (3, 5), (2, 0)),
        ]:
            want = getattr(np.fft, function)(host(a), lengths, axes, norm)
            assert_matches(getattr(mx.fft, function)(a, lengths, axes, norm), want, function)


def test_stft_has_the_frames_spectra_and_inverts():
    (x,) = next(operands([(2, 50)], ["float32"]))
    window = mx.hanning(12)
    spectra = mx.fft.stft(x, 12, 3, window=window)
    padded = np.pad(host(x), [(0, 0), (6, 6)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 12, -1)[:, ::3]
    assert_matches(spectra, np.fft.rfft(frames * host(window)).swapaxes(1, 2))
    assert_matches(mx.fft.istft(spectra, hop_length=3, window=window, length=50), host(x))
