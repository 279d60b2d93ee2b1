"""Whether two tensors agree."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler_core.ir import Array

# An element may be off by this share of the largest magnitude in its slice.
TOLERANCE = 1e-3
# Rounding comes from the sums before a slice, so a slice that is almost zero still gets this
# share of the whole tensor's peak. A slice of a few elements may be small by chance, and gets more.
_FLOOR, _FLOOR_OF_FEW, _FEW = 1e-6, 1e-5, 16
# An output that moves little around a large offset may be off by this share of its movement,
# though never by less than this share of its peak.
_OF_RESPONSE, _RESPONSE_FLOOR = 0.02, 3e-5
# Our rounding may exceed by this much what the source's own does when its inputs move by an ulp.
_NOISE_MARGIN = 16
# Kernels flush results near the smallest float32 to 0.
_FLUSHED = 1e-37
# Masked positions hold numbers such as -1e9: at least this large, and this many times the rest.
_MASK_SIZE, _MASK_GAP = 1e3, 100


@dataclass(frozen=True)
class Difference:
    # The largest error, as a share of the expected tensor's largest magnitude.
    error: float
    # Why they do not agree; None if they do.
    fault: str | None = None


def compare(
    expected: Array,
    actual: Array,
    noise: Array | None = None,
    response: float | None = None,
    floor: float = 0.0,
    usual_size: float = 0.0,
) -> Difference:
    """Floats agree within tolerance, and all else exactly.

    `noise` widens each slice's bound. `response`, how far the inputs move the tensor, narrows it.
    An error of `floor` is always allowed. `usual_size` is that of an element in other cases: its
    rounding stays where all elements happen to be near 0.
    """
    if (expected.dtype.kind, expected.shape) != (actual.dtype.kind, actual.shape) or (
        expected.dtype != actual.dtype and expected.dtype.kind in "biufc"
    ):
        return Difference(
            np.inf, f"it is {_spell(actual)}, but the source gives {_spell(expected)}"
        )
    if np.array_equal(expected, actual):
        return Difference(0.0)
    if expected.dtype.kind not in "fc":
        return _mismatch(expected, actual, np.asarray(expected != actual), np.inf)

    errors = _errors(expected, actual)
    magnitudes = np.where(np.isfinite(expected), np.abs(expected), 0)
    precision = np.finfo(expected.dtype)
    share = max(TOLERANCE, 2 * float(precision.eps))
    # A masked position is held to its own size, which says nothing about the range of the rest.
    is_masked = _masked(expected, magnitudes)
    errors = np.where(is_masked & (errors <= share * magnitudes), 0, errors)
    magnitudes = np.where(is_masked, 0, magnitudes)
    peak = float(magnitudes.max())
    reach = max(peak, usual_size)
    allowed = np.asarray(max(share * peak, _FLOOR_OF_FEW * reach))
    for peaks in _slice_peaks(magnitudes):
        least = reach * (_FLOOR if expected.size >= _FEW * peaks.size else _FLOOR_OF_FEW)
        allowed = np.minimum(allowed, np.maximum(share * peaks, least))
    if response is not None:
        least = peak * max(_RESPONSE_FLOOR, 2 * float(precision.eps))
        allowed = np.minimum(allowed, max(_OF_RESPONSE * response, least))
    allowed = np.maximum(allowed, max(floor, float(precision.tiny), _FLUSHED))
    if noise is not None:
        noise = np.where(is_masked, 0, noise)
        allowed = allowed + _NOISE_MARGIN * reduce(np.minimum, _slice_peaks(noise), noise.max())
    worst = float(errors.max()) / peak if peak else float(errors.max())
    if (errors <= allowed).all():
        return Difference(worst)
    return _mismatch(expected, actual, np.where(errors > allowed, errors, 0), worst)


def compare_whole(expected: Array, actual: Array, noise: Array | None = None) -> Difference:
    """As `compare`, but quick for a large tensor that is within tolerance of its overall peak."""
    if expected.dtype == actual.dtype == np.float32 and expected.shape == actual.shape:
        with np.errstate(all="ignore"):
            gaps = expected - actual
            peak, error = (max(a.max(initial=0), -a.min(initial=0)) for a in (expected, gaps))
        if 0 < peak < _MASK_SIZE and error <= TOLERANCE * peak:
            return Difference(float(error / peak))
    return compare(expected, actual, noise)


def spread(first: Array, second: Array) -> Array | None:
    """How far apart two results of the source are, if they are floats of one shape."""
    if first.shape != second.shape or first.dtype.kind not in "fc":
        return None
    return np.nan_to_num(_errors(first, second), posinf=0)


def _masked(expected: Array, magnitudes: Array) -> Array:
    """The elements above the first wide gap in magnitude, if they are as large as masks are."""
    is_largest_float = np.asarray(magnitudes >= np.finfo(expected.dtype).max / 2)
    large = np.sort(magnitudes[magnitudes >= _MASK_SIZE], axis=None)
    if not large.size:
        return is_largest_float
    rest = magnitudes[magnitudes < _MASK_SIZE]
    below = np.concatenate([[rest.max() if rest.size else np.inf], large[:-1]])
    if not (starts := large[large / _MASK_GAP >= below]).size:
        return is_largest_float
    is_above = np.asarray(magnitudes >= starts[0])
    # Beside nothing but zeros, positive numbers may just be a ReLU's results.
    is_rectified = not magnitudes[~is_above].any() and (expected[is_above].real > 0).any()
    return is_largest_float if is_rectified else is_above


def _errors(expected: Array, actual: Array) -> Array:
    with np.errstate(all="ignore"):
        # Kernels may store an infinity as the largest float.
        errors = np.abs(_saturated(expected) - _saturated(actual))
    # Where the source gives NaN, kernels disagree on what follows, and no answer is wrong.
    return np.where(np.isnan(expected), 0, np.where(np.isnan(errors), np.inf, errors))


def _saturated(array: Array) -> Array:
    return np.asarray(np.nan_to_num(array, nan=np.nan))


def _slice_peaks(magnitudes: Array) -> list[Array]:
    """For each axis, the peak of every slice across it, shaped to broadcast."""
    axes = range(magnitudes.ndim)
    return [magnitudes.max(tuple(a for a in axes if a != axis), keepdims=True) for axis in axes]


def _mismatch(expected: Array, actual: Array, excess: Array, error: float) -> Difference:
    at = np.unravel_index(excess.argmax(), excess.shape)
    return Difference(
        error,
        f"{np.count_nonzero(excess)} of {excess.size} elements differ; at {[int(i) for i in at]} "
        f"it is {_number(actual[at])}, but the source gives {_number(expected[at])}",
    )


def _number(element: object) -> str:
    return f"{element:.7g}" if isinstance(element, np.inexact | np.integer) else ascii(str(element))


def _spell(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
