"""What calibration keeps of the tensors that stream past. Its size is fixed by the model."""

import math

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.quantize.encoding import Range
from compiler_core.quantize.visibility import Bounds, clamp_of

# A float's sign, exponent and first 4 fraction bits are its bin, so no range is needed beforehand.
_SHIFT, _BINS = 19, 2**13
_BINNED_PER_SAMPLE = 2**15
_MAX_CHANNELS = 2**14
_ENOUGH_FOR_TAILS = 20_000
# A channel is expected to go at most this many times further than any sample drove it.
_MOST_ROOM = 3
# With fewer rows than this, a channel's range is a guess.
WELL_OBSERVED = 1000
_SHRINKS = 2 ** -np.arange(0, 5, 0.125)

# Rounding errors are traded within blocks of this many weights, which keeps the cost linear.
BLOCK = 128
_PATCHES_PER_SAMPLE, _ENOUGH_PATCHES = 64, 4096


class Spread:
    """One tensor's extremes by channel, and its histogram, within what its consumers see."""

    def __init__(self, value: Value, visible: Bounds) -> None:
        last = value.shape[-1] if value.rank else 1
        self._channels = last if isinstance(last, int) and 0 < last <= _MAX_CHANNELS else 1
        self._has_each_channel = self._channels == last
        # Nothing lies beyond the bounds of the clamp that made it, either.
        floor, ceiling = clamp_of(value)
        low, high = np.clip(visible[0], floor, ceiling), np.clip(visible[1], floor, ceiling)
        if self._channels == 1:
            low, high = np.min(low), np.max(high)
        self._visible = np.asarray(low, np.float32), np.asarray(high, np.float32)
        self.low, self.high = np.zeros((2, self._channels), np.float32)
        self.rows = 0
        # The number of samples, and the sums of their extremes.
        self._samples, self._extremes = 0, np.zeros((2, self._channels))
        self.is_finite = True
        self._counts = np.zeros(_BINS, np.int64)
        # Of the rows in the histogram: their number, and each channel's sum and sum of squares.
        self._binned, self._sums = 0, np.zeros((2, self._channels))

    def add(self, array: Array, random: np.random.Generator) -> None:
        if not array.size:
            return
        rows = array.reshape(-1, self._channels)
        # NumPy reduces long rows much faster than short ones.
        folded = rows.reshape(-1, self._channels * math.gcd(len(rows), 16))
        low = np.maximum(folded.min(0).reshape(-1, self._channels).min(0), self._visible[0])
        high = np.minimum(folded.max(0).reshape(-1, self._channels).max(0), self._visible[1])
        self.is_finite &= bool(np.isfinite(low).all() and np.isfinite(high).all())
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.rows += len(rows)
        self._samples += 1
        self._extremes += np.minimum(low, 0), np.maximum(high, 0)
        if rows.size > _BINNED_PER_SAMPLE:
            rows = rows[random.integers(len(rows), size=_BINNED_PER_SAMPLE // self._channels)]
        rows = np.clip(rows, *self._visible)
        self._counts += np.bincount(rows.view(np.uint32).ravel() >> _SHIFT, minlength=_BINS)
        self._binned += len(rows)
        self._sums += np.ones(len(rows), np.float32) @ rows, np.einsum("ij,ij->j", rows, rows)

    def include(self, array: Array) -> None:
        """Widens the extremes to these numbers, whatever bounds the tensor itself has."""
        self.is_finite &= bool(np.isfinite(array).all())
        self.low = np.minimum(self.low, array.min(initial=0))
        self.high = np.maximum(self.high, array.max(initial=0))

    @property
    def is_by_channel(self) -> bool:
        """Whether each channel has a finite range of its own."""
        return self._has_each_channel and self.is_finite

    @property
    def reach(self) -> Array:
        """The width of each channel's range."""
        return (self.high - self.low).astype(float)

    @property
    def expected_extremes(self) -> tuple[Array, Array]:
        """Each channel's, with room for other inputs. A channel that few samples drive has not
        shown how far it goes, so the room grows with the extreme's lead over the usual sample."""
        extremes, usual = np.array([self.low, self.high]), self._extremes / max(self._samples, 1)
        leads = np.divide(extremes, usual, np.ones_like(usual), where=usual != 0)
        low, high = extremes * np.sqrt(np.clip(leads, 1, _MOST_ROOM**2))
        return low, high

    @property
    def weight_of_noise(self) -> Array:
        """How much a unit of noise in each channel counts, if all channels matter alike."""
        reach = self.reach
        return np.asarray((reach > 0) / (reach + 0.1 * reach.mean() + 1e-15) ** 2 / len(reach))

    @property
    def means(self) -> Array:
        return np.asarray(self._sums[0] / max(self._binned, 1))

    @property
    def variances(self) -> Array:
        return np.asarray(np.maximum(self._sums[1] / max(self._binned, 1) - self.means**2, 0))

    @property
    def extremes(self) -> Range:
        return float(self.low.min()), float(self.high.max())

    @property
    def likely_range(self) -> Range:
        """The extremes, with room for what few samples have not shown."""
        (bins,) = self._counts.nonzero()
        room = 1 + min(0.5, 5 / math.sqrt(max(1, self._counts.sum())))

        def widened(extreme: float, side: Array) -> float:
            is_clamped = side.size and self._counts[side[-1]] > 2 + self._counts[side].sum() / 50
            return extreme if is_clamped else extreme * room

        low, high = self.extremes
        return (
            max(widened(low, bins[bins >= _BINS // 2]), min(low, float(self._visible[0].min()))),
            min(widened(high, bins[bins < _BINS // 2]), max(high, float(self._visible[1].max()))),
        )

    def least_error_range(self, clipping_cost: float, sensitivities: Array | None = None) -> Range:
        """The range in which 256 steps give the least error from rounding and clipping. Rounding
        meets all channels, and clipping only the widest, which count by their `sensitivities`."""
        (bins,) = self._counts.nonzero()
        low, high = self.likely_range
        if self._counts.sum() < _ENOUGH_FOR_TAILS:
            return low, high
        # Each bin counts at its outer edge, so values piled on a clamp's bound are never cut.
        edges = (((bins + 1) << _SHIFT) - 1).astype(np.uint32).view(np.float32).astype(float)
        edges, counts = np.clip(edges, low, high), self._counts[bins]
        lows, highs = low * _SHRINKS, high * _SHRINKS
        below = np.minimum(edges - lows[:, None], 0) ** 2 @ counts
        above = np.maximum(edges - highs[:, None], 0) ** 2 @ counts
        if sensitivities is not None:
            below *= _weight_of_clipped(lows[:, None] - self.low, sensitivities)
            above *= _weight_of_clipped(self.high - highs[:, None], sensitivities)
        rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts[bins > 0].sum()
        errors = rounding + clipping_cost * (below[:, None] + above)
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[i]), float(highs[j])


def _weight_of_clipped(excess: Array, sensitivities: Array) -> Array:
    """For each limit: how much the channels beyond it count, as a share of the average channel.
    `excess` is [limits, channels]."""
    clipped = np.maximum(excess, 0) ** 2 + 1e-30
    return np.asarray(clipped @ sensitivities / clipped.sum(1) / sensitivities.mean())


class Moments:
    """The mean and covariance of the patches that a layer multiplies by its weights."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.count = 0
        self._origin = self._sum = self._products = np.zeros((), np.float32)

    @staticmethod
    def suit(node: Node) -> bool:
        if isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D):
            return node.inputs[0].shape[3] == node.inputs[1].shape[3]
        return isinstance(node.op, ops.FullyConnected)

    def add(self, x: Array, random: np.random.Generator) -> None:
        if self.count >= _ENOUGH_PATCHES or not x.size:
            return
        patches = in_blocks(self._patches(x, random))
        if not self.count:  # Sums about a nearby point keep their digits.
            self._origin = patches.mean(1, keepdims=True)
        patches = patches - self._origin
        self.count += patches.shape[1]
        self._sum = self._sum + patches.sum(1, keepdims=True)
        self._products = self._products + patches.mT @ patches

    @property
    def mean(self) -> Array:
        """[blocks, 1, block]"""
        return self._origin + self._sum / self.count

    @property
    def covariance(self) -> Array:
        """[blocks, block, block]"""
        offset = self._sum.astype(float) / self.count
        return np.asarray(self._products / self.count - offset.mT @ offset)

    def _patches(self, x: Array, random: np.random.Generator) -> Array:
        """[groups, patches, inputs of one output channel]"""
        op, weights = self._node.op, self._node.inputs[1].data
        assert weights is not None
        if not isinstance(op, ops.Convolution):
            rows = x.reshape(-1, weights.shape[1])
            return np.asarray(rows[random.permutation(len(rows))[:_PATCHES_PER_SAMPLE]][None])
        rows, columns = (window_indices(op, axis, x.shape[axis + 1], weights) for axis in (0, 1))
        grid = len(x), len(rows), len(columns)
        chosen = random.permutation(math.prod(grid))[:_PATCHES_PER_SAMPLE]
        image, row, column = np.unravel_index(chosen, grid)
        y, z = rows[row][:, :, None], columns[column][:, None, :]
        patches = x[image[:, None, None], y % x.shape[1], z % x.shape[2]]
        patches[(y < 0) | (y >= x.shape[1]) | (z < 0) | (z >= x.shape[2])] = 0
        if isinstance(op, ops.DepthwiseConv2D):
            by_channel = patches.reshape(len(chosen), -1, x.shape[3]).transpose(2, 0, 1)
            return np.ascontiguousarray(by_channel)
        return np.asarray(patches.reshape(1, len(chosen), -1))


def window_indices(op: ops.Convolution, axis: int, size: int, weights: Array) -> Array:
    """[positions, window]: the indices that each position reads, those of the padding included."""
    window, stride = np.arange(weights.shape[axis + 1]) * op.dilation[axis], op.stride[axis]
    if op.padding is ops.Padding.VALID:
        return np.asarray(np.arange(0, size - window[-1], stride)[:, None] + window)
    starts = np.arange(0, size, stride)
    return np.asarray(starts[:, None] + window - max(starts[-1] + window[-1] + 1 - size, 0) // 2)


def channel_sums(array: Array) -> Array:
    """The sum of each channel, and last the number of rows summed."""
    rows = array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)
    return np.append(np.ones(len(rows), np.float32) @ rows, float(len(rows))).astype(float)


def in_blocks(matrices: Array) -> Array:
    """[groups, rows, columns] as [groups · blocks, rows, block], padded with zeros."""
    groups, rows, columns = matrices.shape
    blocks = -(-columns // BLOCK)
    if blocks == 1:
        return matrices
    padded = np.pad(matrices, [(0, 0), (0, 0), (0, -columns % blocks)])
    return (
        padded.reshape(groups, rows, blocks, -1).swapaxes(1, 2).reshape(groups * blocks, rows, -1)
    )


def from_blocks(blocks: Array, shape: tuple[int, ...]) -> Array:
    groups, rows, columns = shape
    joined = blocks.reshape(groups, -1, rows, blocks.shape[2]).swapaxes(1, 2)
    return joined.reshape(groups, rows, -1)[..., :columns]
