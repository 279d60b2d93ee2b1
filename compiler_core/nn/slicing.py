"""Slices and parts, whose bounds may be computed at run time."""

from collections.abc import Mapping, Sequence

from compiler_core import ops
from compiler_core.ir import Builder, Dim, ShapeError, Value
from compiler_core.nn.sizes import from_front, items_of
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

# No axis is this long, and the kernels can add a size to it without overflow.
_FAR = 2**30


def sliced(build: Builder, x: Value, cuts: Mapping[int, slice]) -> Value:
    """x with a slice on each of these axes. Negative axes and bounds count from the end.

    A bound is None, a number of any size, or an int32 scalar such as `slice_bounds` gives. It is
    clamped to the axis: unlike Python's, a backward slice from before the start has the first
    element.
    """
    simple = {from_front(a, x.rank): _simplified(x.shape[a], cut) for a, cut in cuts.items()}
    return compose.slice_axes(build, x, simple)


def slice_bounds(build: Builder, bounds: Value) -> list[Size]:
    """A tensor's elements as bounds. The largest int64 means the end, and must not wrap around."""
    if bounds.content is None:
        bounds = build(ops.Maximum(), build(ops.Minimum(), bounds, _FAR), -_FAR)
    return items_of(build, bounds)


def split(build: Builder, x: Value, axis: int, lengths: Sequence[Size]) -> Sequence[Value]:
    """Parts of these lengths, which add up to the axis."""
    if len(lengths) == 1:
        return [x]
    axis, sizes = from_front(axis, x.rank), compose.vector(build, lengths)
    if sizes.known is not None and len(set(sizes.known.tolist())) == 1:
        return build.node(ops.Split(axis, len(lengths)), [x]).outputs
    return build.node(ops.SplitV(axis, len(lengths)), [x, sizes]).outputs


def chunks(build: Builder, x: Value, axis: int, count: int) -> Sequence[Value]:
    """All parts but the last have the axis's length over `count`, rounded up."""
    total = compose.scalar(build, compose.size_of(build, x, axis))
    most = build(ops.FloorDiv(), build(ops.Add(), total, count - 1), count)
    last = build(ops.Sub(), total, build(ops.Mul(), most, count - 1))
    return split(build, x, axis, [most] * (count - 1) + [last])


def concat(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    """Empty parts are left out, as exporters join some whose other sizes do not match."""
    filled = [part for part in parts if part.shape[from_front(axis, part.rank)] != 0] or parts[:1]
    return build(ops.Concat(axis), *filled) if len(filled) > 1 else filled[0]


def _simplified(size: Dim, cut: slice) -> slice:
    """With None for a bound that is sure to reach the end of the axis."""
    first, last, step = (
        min(max(bound, -_FAR), _FAR) if isinstance(bound, int) else bound
        for bound in (cut.start, cut.stop, 1 if cut.step is None else cut.step)
    )
    if step == 0:
        raise ShapeError("a step is 0")
    if not isinstance(step, int):
        return slice(first, last, step)
    length = size if isinstance(size, int) else _FAR
    if step > 0:
        from_start = isinstance(first, int) and (first == 0 or first <= -length)
        to_end = isinstance(last, int) and last >= length
    else:
        first = max(first, -length) if isinstance(first, int) else first
        from_start = isinstance(first, int) and (first == -1 or first >= length - 1)
        to_end = isinstance(last, int) and last < -min(length, _FAR - 1)
    return slice(None if from_start else first, None if to_end else last, step)
