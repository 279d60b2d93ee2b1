"""Broadcasts, ranges, triangles, and moves between channels and pixels."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size
from compiler_core.ops.rules import holds_sizes


def expand(build: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """Unlike BROADCAST_TO, it broadcasts both ways: a size of 1 keeps the input's."""
    wanted = compose.vector(build, sizes)
    target = build(ops.BroadcastArgs(), compose.shape_of(build, x), wanted)
    if target.content is not None and tuple(target.content.tolist()) == x.shape:
        return x
    return build(ops.BroadcastTo(), x, target if target.known is None else target.known)


def arange(build: Builder, start: Value, limit: Value, step: Value) -> Value:
    """Of scalars. It is empty where the limit lies behind the start, on which RANGE fails."""
    if not (start.known == 0 and step.known == 1 and holds_sizes(limit)):
        ahead, behind = build(ops.Maximum(), limit, start), build(ops.Minimum(), limit, start)
        if step.known is not None:
            limit = ahead if step.known > 0 else behind
        else:
            limit = build(ops.Select(), build(ops.Greater(), step, 0), ahead, behind)
    return build(ops.Range(), start, limit, step)


def diagonal_numbers(build: Builder, x: Value) -> Value:
    """column - row, for each place in the last two axes."""
    rows, columns = (positions(build, compose.size_of(build, x, axis)) for axis in (-2, -1))
    return build(ops.Sub(), columns, build(ops.ExpandDims(1), rows))


def triangle(build: Builder, x: Value, diagonal: Size, upper: bool) -> Value:
    """NumPy's `triu` or `tril`."""
    keeps = ops.GreaterEqual() if upper else ops.LessEqual()
    return build(ops.Select(), build(keeps, diagonal_numbers(build, x), diagonal), x, 0)


def depth_to_space(build: Builder, x: Value, block: int, depth_first: bool) -> Value:
    """Of a channels-first image, whose channels are [block, block, depth]. With `depth_first` they
    are [depth, block, block], as in a pixel shuffle."""
    if depth_first:
        x = _regroup_channels(build, x, fixed(x.shape[1], "channels") // block**2)
    moved = build(ops.DepthToSpace(block), compose.to_channels_last(build, x))
    return compose.to_channels_first(build, moved)


def space_to_depth(build: Builder, x: Value, block: int, depth_first: bool) -> Value:
    """The inverse of `depth_to_space`."""
    moved = build(ops.SpaceToDepth(block), compose.to_channels_last(build, x))
    result = compose.to_channels_first(build, moved)
    return _regroup_channels(build, result, block**2) if depth_first else result


def _regroup_channels(build: Builder, x: Value, groups: int) -> Value:
    """Channels [groups, rest] to [rest, groups]."""
    order = np.arange(fixed(x.shape[1], "channels")).reshape(groups, -1).T.ravel()
    return x if (np.diff(order) == 1).all() else build(ops.Gather(1), x, build.ints(order))
