"""Slices without strides, whichever operator spells them."""

from compiler_core import ops
from compiler_core.ir import Builder, Node, Value

# For each axis that is cut, the indices that are kept. The other axes stay whole.
Box = dict[int, range]


def box_of(node: Node | None) -> Box | None:
    """None unless the node is a slice that keeps its rank, and cuts only axes of fixed size."""
    box = indices_kept(node)
    return box if node and box is not None and node.output.rank == node.inputs[0].rank else None


def indices_kept(node: Node | None) -> Box | None:
    """As `box_of`, for a slice that may also drop axes of which it keeps one index."""
    if node is None or not isinstance(node.op, ops.Slice | ops.StridedSlice):
        return None
    op, x = node.op, node.inputs[0]
    bounds = [value.known.tolist() for value in node.inputs[1:] if value.known is not None]
    if len(bounds) < len(node.inputs) - 1:
        return None
    if x.type.quantization != node.output.type.quantization:
        return None
    box = {}
    for axis, (size, first, second, *stride) in enumerate(zip(x.shape, *bounds, strict=True)):
        if isinstance(op, ops.StridedSlice) and op.shrink_axis_mask >> axis & 1:
            if not isinstance(size, int):
                return None
            cut = slice(first, first + 1 or None, 1)
        elif isinstance(op, ops.StridedSlice):
            cut = op.slice_of(axis, first, second, *stride)
        else:
            cut = slice(first, None if second == -1 else first + second, 1)
        is_whole = not cut.start and cut.stop is None
        if cut.step != 1 or not (isinstance(size, int) or is_whole):
            return None
        if isinstance(size, int):
            kept = range(size)[cut]
            if len(kept) != size:
                box[axis] = kept
    return box if all(box.values()) else None


def sliced(build: Builder, x: Value, box: Box) -> Value:
    """In the form that XNNPACK takes even when other axes are open."""
    box = {axis: kept for axis, kept in box.items() if len(kept) != x.shape[axis]}
    if not box:
        return x
    whole = sum(1 << axis for axis in range(x.rank) if axis not in box)
    cuts = [box.get(axis, range(0)) for axis in range(x.rank)]
    bounds = [cut.start for cut in cuts], [cut.stop for cut in cuts], [1] * x.rank
    return build(ops.StridedSlice(whole, whole), x, *map(build.ints, bounds))
