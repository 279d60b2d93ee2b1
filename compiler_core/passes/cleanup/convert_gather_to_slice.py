import numpy as np

from compiler_core import ops
from compiler_core.ir import Dims, Node, Value, is_static
from compiler_core.ops.bounds import Bounds, bounds_of
from compiler_core.ops.counting import counting_axis
from compiler_core.passes.analysis.matching import producer, same_scale
from compiler_core.passes.analysis.open_sizes import follow_from_inputs, size_vector
from compiler_core.passes.analysis.reshaping import can_reshape_to, reshaped
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Gather, ops.GatherNd)
def convert_gather_to_slice(node: Node, edit: Rewriter) -> Declined | None:
    """Drop a lookup that only reads the elements in order. Transformers widen their padding mask
    that way. A slice stays where the tensor may be longer than what is read.

        mask[range(b)[:, None, None, None], range(n)]  →  reshape(mask[:b, :n], [b, 1, 1, n])
    """
    x, indices = node.inputs
    if x.data is not None or (read := _shape_read(node, x, indices)) is None:
        return None
    if not same_scale(x, node.output):
        return Declined("the scale changes")
    can_slice = read == x.shape or follow_from_inputs(edit.graph, read)
    if not (can_slice and can_reshape_to(edit.graph, node.output.shape)):
        return Declined("its open sizes do not follow from those of the inputs")

    if read != x.shape:
        x = edit(ops.Slice(), x, edit.ints([0] * x.rank), size_vector(edit, read))
    edit.replace(node.output, reshaped(edit, x, node.output.shape))
    return None


def _shape_read(node: Node, x: Value, indices: Value) -> Dims | None:
    """The shape of the corner of x that the result holds, if it holds one."""
    if isinstance(op := node.op, ops.Gather):
        is_whole = not op.batch_dims and _lists_all(indices, (x.shape[op.axis],))
        return x.shape if is_whole else None
    depth = indices.shape[-1]
    assert isinstance(depth, int)
    if _lists_all(indices, x.shape[:depth]):
        return x.shape
    if (counts := _counts(indices)) is None:
        return None
    pairs = zip(counts, x.shape, strict=False)
    if any(is_static((count, size)) and count != size for count, size in pairs):
        return None
    return (*counts, *x.shape[depth:])


def _lists_all(indices: Value, sizes: Dims) -> bool:
    """Whether these constants are all coordinates in that shape, in order."""
    if indices.known is None or not is_static(sizes) or not sizes:
        return False
    if indices.known.size != np.prod(sizes) * len(sizes):
        return False
    return np.array_equal(indices.known.ravel(), np.moveaxis(np.indices(sizes), 0, -1).ravel())


def _counts(indices: Value) -> Dims | None:
    """How far each coordinate counts, if they are joined from ranges that run in order."""
    if (widening := producer(indices, ops.Cast)) and indices.dtype.numpy.itemsize >= 4:
        indices = widening.inputs[0]
    join, last = indices.producer, indices.rank - 1
    if join is None or join.op not in (ops.Concat(last), ops.Pack(last)):
        return None
    long_axes = [axis for axis in range(last) if indices.shape[axis] != 1]
    counts = []
    for part in join.inputs:
        if long_axes and counting_axis(part) == long_axes[0]:
            counts.append(indices.shape[long_axes.pop(0)])
        elif bounds_of(part) == Bounds(0, 0):
            counts.append(1)
    is_complete = not long_axes and len(counts) == len(join.inputs) == indices.shape[last]
    return tuple(counts) if is_complete else None
