"""Layer, RMS, group and instance normalization. The gain and the offset are optional."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.sizes import per_channel


def layer_norm(
    build: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    gain: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """The gain and the offset broadcast against x."""
    return _affine(build, build(ops.LayerNorm(epsilon, tuple(axes)), x), gain, offset)


def rms_norm(
    build: Builder, x: Value, axes: Sequence[int], epsilon: float, gain: Value | None = None
) -> Value:
    """The gain broadcasts against x."""
    return _affine(build, build(ops.RmsNorm(epsilon, tuple(axes)), x), gain, None)


def group_norm(
    build: Builder,
    x: Value,
    groups: int,
    channel_axis: int,
    epsilon: float,
    gain: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """The first axis is the batch. The gain and the offset have one number for each channel."""
    if groups == x.shape[channel_axis] and x.rank > 2:
        return instance_norm(build, x, channel_axis, epsilon, gain, offset)
    result = build(ops.GroupNorm(epsilon, groups, channel_axis), x)
    return _channel_affine(build, result, channel_axis, gain, offset)


def instance_norm(
    build: Builder,
    x: Value,
    channel_axis: int,
    epsilon: float,
    gain: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """`group_norm` with a group for each channel, which is a LayerNorm over the spatial axes."""
    spatial = [axis for axis in range(1, x.rank) if axis != channel_axis % x.rank]
    result = layer_norm(build, x, spatial, epsilon)
    return _channel_affine(build, result, channel_axis, gain, offset)


def _affine(build: Builder, x: Value, gain: Value | None, offset: Value | None) -> Value:
    scaled = x if gain is None else build(ops.Mul(), x, gain)
    return scaled if offset is None else build(ops.Add(), scaled, offset)


def _channel_affine(
    build: Builder, x: Value, axis: int, gain: Value | None, offset: Value | None
) -> Value:
    def along_channels(vector: Value | None) -> Value | None:
        return vector and per_channel(build, vector, x.rank, axis % x.rank)

    return _affine(build, x, along_channels(gain), along_channels(offset))
