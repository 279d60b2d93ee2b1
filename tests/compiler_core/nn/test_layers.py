"""What the importers' tests do not reach, against NumPy."""

import math

import numpy as np
import pytest

from compiler_core.ir import ShapeError, Symbol
from compiler_core.nn.adaptive_pool import adaptive_average_pool, adaptive_max_pool
from compiler_core.nn.arithmetic import truncated_remainder
from compiler_core.nn.batch_norm import batch_norm
from compiler_core.nn.complex_parts import Parts
from compiler_core.nn.dft import MAX_MATRIX_LENGTH, Fourier, frames
from compiler_core.nn.padding import pad
from compiler_core.nn.pool import max_pool, max_pool_indices
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.resize import Grid, Resampling, axis_by_scale, resize
from compiler_core.nn.slicing import sliced
from compiler_core.nn.windows import windows_over
from tests.helpers.compiling import assert_close, normal
from tests.helpers.nets import Net, run_module


def computed(layer, array, open_axes=()):
    """What LiteRT makes of the array. A layer with several results gives a list."""
    net = Net()
    shape = [Symbol.named(f"n{a}") if a in open_axes else n for a, n in enumerate(array.shape)]
    x = net.input(*shape, dtype=net.constant(array).dtype)
    results = layer(net, x)
    several = isinstance(results, tuple | list)
    outputs = run_module(net.module(*(results if several else [results])), {x.name: array})
    return [outputs[name] for name in sorted(outputs)] if several else outputs["y0"]


def adaptively_pooled(x, sizes, combine):
    for axis, count in enumerate(sizes, 2):
        size = x.shape[axis]
        spans = [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
        x = np.stack([combine(x.take(span, axis), axis) for span in spans], axis)
    return x


@pytest.mark.parametrize("open_axes", [(), (0, 2)])
@pytest.mark.parametrize(
    ("space", "sizes"),
    [
        ((6, 4), (1, 1)),
        ((6, 8), (3, 2)),
        ((7, 5), (3, 5)),
        ((10, 7), (4, 4)),
        ((2, 1), (5, 3)),
        ((11,), (4,)),
        ((4, 6, 2), (2, 3, 1)),
        ((5, 3, 7), (3, 2, 4)),
    ],
)
def test_adaptive_pools(space, sizes, open_axes):
    x = normal(2, 3, *space)

    def both(net, value):
        return adaptive_average_pool(net, value, sizes), adaptive_max_pool(net, value, sizes)

    mean, largest = computed(both, x, open_axes)
    assert_close(mean, adaptively_pooled(x, sizes, np.mean))
    assert_close(largest, adaptively_pooled(x, sizes, np.max))


def test_nan_stays_in_its_adaptive_window():
    x = normal(1, 1, 10)
    x[0, 0, 3] = np.nan
    actual = computed(lambda net, value: adaptive_average_pool(net, value, [6]), x)
    np.testing.assert_allclose(actual, adaptively_pooled(x, [6], np.mean), atol=1e-6)


@pytest.mark.parametrize("sizes", [(2,), (2, 0)])
def test_an_adaptive_size_that_does_not_suit(sizes):
    net = Net()
    with pytest.raises(ShapeError, match="does not suit"):
        adaptive_max_pool(net, net.input(1, 2, 4, 4), sizes)


def test_indices_into_each_plane():
    def pooled(net, value):
        windows = windows_over(value, [3, 2], strides=[2, 2], before=[1, 0], after=[1, 0])
        indices = max_pool_indices(net, value, windows, ceil_mode=True, per_plane=True)
        return max_pool(net, value, windows, ceil_mode=True), indices

    x = normal(2, 3, 6, 5)
    largest, indices = computed(pooled, x)
    assert largest.shape == (2, 3, 4, 3)
    found = np.take_along_axis(x.reshape(2, 3, -1), indices.reshape(2, 3, -1), 2)
    np.testing.assert_array_equal(found.reshape(largest.shape), largest)


@pytest.mark.parametrize("open_axes", [(), (1,)])
@pytest.mark.parametrize("margin", [(1, 2), (7, 4)])
@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_padding(mode, margin, open_axes):
    x = normal(4, 3)
    actual = computed(lambda net, v: pad(net, v, {0: (-1, 0), 1: margin}, mode), x, open_axes)
    np.testing.assert_array_equal(actual, np.pad(x[1:], [(0, 0), margin], mode))


@pytest.mark.parametrize("cut", [np.s_[1:], np.s_[: 2**63 - 1 : 2], np.s_[::-1], np.s_[-99:-1]])
def test_slices(cut):
    x = normal(2, 5)
    np.testing.assert_array_equal(computed(lambda n, v: sliced(n, v, {-1: cut}), x, [1]), x[:, cut])


@pytest.mark.parametrize("scale", [2, 3, 1.5])
def test_the_pixel_under_each_centre(scale):
    def resized(net, value):
        axes = [axis_by_scale(net, value, 3, scale)]
        return resize(net, value, axes, Resampling("nearest", Grid.CENTRES))

    x = normal(1, 2, 3, 4)
    columns = ((np.arange(4 * scale) + 0.5) / scale).astype(int)
    np.testing.assert_array_equal(computed(resized, x), x[..., columns])


def test_batch_norm_needs_statistics_for_each_channel():
    net = Net()
    statistics = [net.constant(np.ones(3, np.float32))] * 4
    with pytest.raises(ShapeError, match="3 elements"):
        batch_norm(net, net.input(1, 4, 3), *statistics, 1e-5, axis=1)


def test_the_remainder_of_the_lowest_integer():
    x = np.array([-(2**31), -7, 0, 7], np.int32)
    for divisor in (3, -3):
        actual = computed(lambda net, v, d=divisor: truncated_remainder(net, v, net.ints(d)), x)
        np.testing.assert_array_equal(actual, np.fmod(x, divisor))


@pytest.mark.parametrize("prefers_matrix", [False, True])
@pytest.mark.parametrize("length", [1, 5, 6, 8, 2 * MAX_MATRIX_LENGTH])
def test_fourier_transforms(length, prefers_matrix):
    def transforms(net, value):
        fourier, z = Fourier(net, prefers_matrix), Parts(value, net.constant(imag))
        whole, inverse = fourier.whole_rfft(value, length), fourier.ifft(z, length, axis=0)
        return [*whole, *inverse, fourier.irfft(z, length)]

    real, imag = normal(3, 6), normal(3, 6, seed=1)
    z = real + 1j * imag
    whole, inverse = np.fft.fft(real, length), np.fft.ifft(z, length, axis=0)
    expected = [whole.real, whole.imag, inverse.real, inverse.imag, np.fft.irfft(z, length)]
    for actual, array in zip(computed(transforms, real), expected, strict=True):
        assert_close(actual, array.astype(np.float32))


def test_a_long_transform_must_be_a_power_of_two():
    net = Net()
    with pytest.raises(Unsupported, match="power of 2"):
        Fourier(net).rfft(net.input(4), MAX_MATRIX_LENGTH + 1)


@pytest.mark.parametrize("size", [4, 9, 10])
def test_frames(size):
    x = normal(2, size)
    expected = np.lib.stride_tricks.sliding_window_view(x, 4, axis=1)[:, ::3]
    np.testing.assert_array_equal(computed(lambda n, v: frames(n, v, 1, 4, 3), x, [1]), expected)
