"""Weights as int8: symmetric, within ±127, and with one scale for each output channel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Quantization
from compiler_core.ir.storage import stored
from compiler_core.quantize.encoding import along, decode
from compiler_core.quantize.statistics import Moments, from_blocks, in_blocks

_SMALLEST_SCALE = 1e-12
# So few weights of a channel rule most step sizes out.
_FIRST_LOOK = 8


@dataclass(frozen=True)
class Rounded:
    steps: Array
    scales: Array
    axis: int
    # How far rounding moves the mean of each output channel.
    drift: Array | float = 0.0

    @cached_property
    def quantization(self) -> Quantization:
        axis = self.axis if len(self.scales) > 1 else 0
        return Quantization(tuple(self.scales.tolist()), (0,) * len(self.scales), axis)

    @property
    def real(self) -> Array:
        return decode(self.steps, self.quantization)

    def no_finer_than(self, least: Array) -> "Rounded":
        least = least if len(self.scales) > 1 else least.max(keepdims=True)
        if (self.scales >= least).all():
            return self
        scales = np.maximum(self.scales, least).astype(np.float32)
        steps = np.rint(self.steps * along(self.scales / scales, self.axis, self.steps.ndim))
        return Rounded(steps.astype(np.int8), scales, self.axis, self.drift)


def round_to_nearest(weights: Array, axis: int, per_channel: bool = True) -> Rounded:
    others = tuple(a for a in range(weights.ndim) if a != axis or not per_channel)
    return round_to_peaks(weights, axis, np.atleast_1d(np.abs(weights).max(others)))


def round_to_peaks(weights: Array, axis: int, peaks: Array) -> Rounded:
    """`peaks`, one or one for each channel, become 127."""
    # A channel of zeros may have any scale; a usual one keeps its bias precise.
    peaks = np.where(peaks > 0, peaks, peaks.max() or 1)
    scales = np.maximum(peaks / 127, _SMALLEST_SCALE).astype(np.float32)
    steps = weights / along(scales, axis, weights.ndim)
    return Rounded(stored(np.rint(steps, out=steps).astype(np.int8)), scales, axis)


def round_exactly(weights: Array, axis: int, known_scales: list[Array]) -> Rounded | None:
    """With the scales that the weights were trained for, if those are among the known ones."""
    for scales in known_scales:
        if len(scales) not in (1, weights.shape[axis]):
            continue
        aligned = along(scales, axis, weights.ndim)
        corner = tuple(slice(None if a == axis else 2) for a in range(weights.ndim))
        if not _whole(weights[corner] / aligned):  # Far quicker than all the weights.
            continue
        steps = weights / aligned
        if _whole(steps):
            return Rounded(np.rint(steps).astype(np.int8), scales, axis)
    return None


def round_to_own_grid(weights: Array, axis: int) -> Rounded | None:
    """Exactly, if each channel's weights are whole steps of some size. Trained weights stay so when
    a batch norm is folded into them, but their scales are then no longer the known ones."""
    rows = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
    peaks = np.abs(rows).max(1)
    shares = rows / np.where(peaks > 0, peaks, 1)[:, None]
    counts = np.zeros(len(rows))
    for count in range(127, 63, -1):  # A smaller number of steps divides one of these.
        open_rows = np.flatnonzero(counts == 0)
        for columns in (slice(_FIRST_LOOK), slice(None)):
            steps = shares[open_rows, columns] * count
            open_rows = open_rows[np.abs(steps - np.rint(steps)).max(1, initial=0) < 1e-3]
        counts[open_rows] = count
    if not counts.all():
        return None
    scales = np.where(peaks > 0, peaks, peaks.max() or 1) / counts
    scales = np.maximum(scales, _SMALLEST_SCALE).astype(np.float32)
    steps = np.rint(weights / along(scales, axis, weights.ndim))
    return Rounded(stored(steps.astype(np.int8)), scales, axis)


def _whole(steps: Array) -> bool:
    return bool(np.abs(steps - np.rint(steps)).max() < 1e-3 and 0.5 < np.abs(steps).max() < 127.5)


def round_for_inputs(node: Node, nearest: Rounded, moments: Moments, compensate: bool) -> Rounded:
    """Adds the drift on typical inputs; and if asked, rounds so that errors cancel on them."""
    weights = node.inputs[1].data
    assert weights is not None
    exact = _as_matrices(node, weights / along(nearest.scales, nearest.axis, weights.ndim))
    blocks = in_blocks(exact)
    steps = _compensated(blocks, moments) if compensate else np.rint(blocks)
    drift = from_blocks((steps - blocks) * moments.mean, exact.shape).sum(2).ravel()
    steps = from_blocks(steps, exact.shape).astype(np.int8)
    steps = steps[:, 0].T if isinstance(node.op, ops.DepthwiseConv2D) else steps
    return Rounded(
        steps.reshape(weights.shape), nearest.scales, nearest.axis, drift * nearest.scales
    )


def _as_matrices(node: Node, weights: Array) -> Array:
    """[groups, output channels of a group, inputs of one channel]"""
    if isinstance(node.op, ops.DepthwiseConv2D):
        return weights.reshape(-1, weights.shape[3]).T[:, None]
    return weights.reshape(1, len(weights), -1)


def _compensated(blocks: Array, moments: Moments) -> Array:
    """Round column by column, and let correlated later columns make up for each error.

    With covariance = U·Uᵀ and U upper triangular, the output's error is the sum over columns j of
    (errors · U[:, j])², and column j is the last that can still change that term.
    """
    covariance, size = moments.covariance, blocks.shape[2]
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    # The fewer the patches, the less their correlations are trusted.
    damping = (0.01 + size / moments.count) * variances + 0.01 * variances.mean(1, keepdims=True)
    damped = covariance + np.eye(size) * (damping[:, None] + 1e-30)
    try:
        upper = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:  # Inputs that are constant but for rounding.
        return np.asarray(np.rint(blocks))
    feedback = np.ascontiguousarray((upper / np.einsum("gii->gi", upper)[:, None]).mT, np.float32)
    exact = np.ascontiguousarray(blocks.mT)
    steps, errors = np.empty_like(exact), np.empty_like(exact)
    for column in range(size):
        correction = (feedback[:, column, None, :column] @ errors[:, :column])[:, 0]
        steps[:, column] = np.clip(np.rint(exact[:, column] + correction), -127, 127)
        errors[:, column] = exact[:, column] - steps[:, column]
    return steps.mT
