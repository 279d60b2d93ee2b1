import math

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, is_static
from compiler_core.ops.compose import slice_axes, transpose
from compiler_core.passes.analysis.matching import is_float, producer
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 6
# The chain is traced on the elements' positions, which must not take long.
_MOST_ELEMENTS = 1 << 20


@rule(ops.Gather)
def convert_shuffle_to_slice(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise the channel shuffle of ShuffleNet as a slice with a stride, through which
    transposes can move.

        reshape(transpose(reshape(x, [c/2, 2, h·w])), [2, n, c/2, h, w])[k]  →  x[:, k::2]
    """
    x, index = node.inputs
    chain: list[Node] = []
    while len(chain) < _REACH and (link := producer(x, ops.Reshape, ops.Transpose)):
        chain.insert(0, link)
        x = link.inputs[0]
    if index.data is None or index.rank or x.rank != node.output.rank or not is_float(x):
        return None
    if not any(isinstance(link.op, ops.Transpose) for link in chain):
        return None
    settings = [value.data for link in chain for value in link.inputs[1:]]
    if not is_static(x.shape) or any(data is None for data in settings):
        return Declined("a size is open")
    if not 0 < math.prod(x.shape) <= _MOST_ELEMENTS:
        return Declined("the tensor is too large to trace")

    positions = picked = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    for link in [*chain, node]:
        if (results := _evaluated(link, picked)) is None:
            return Declined("the index is out of range")
        picked = results
    found = _as_slice(picked, x.shape)
    if found is None or not np.array_equal(positions[found[0]].transpose(found[1]), picked):
        return Declined("the elements picked are no slice of the input")
    cuts = {axis: cut for axis, cut in enumerate(found[0]) if cut != slice(0, None, 1)}
    edit.replace(node.output, transpose(edit, slice_axes(edit, x, cuts), found[1]))
    return None


def _evaluated(node: Node, x: Array) -> Array | None:
    try:
        return np.asarray(node.op.evaluate(x, *(value.data for value in node.inputs[1:])))
    except IndexError:
        return None


def _as_slice(picked: Array, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], list[int]] | None:
    """A guess from the first step along each axis: the slice, and the transpose after it."""
    start = np.array(np.unravel_index(picked.flat[0], shape))
    steps, sources = [1] * len(shape), {}
    for axis in (axis for axis, size in enumerate(picked.shape) if size > 1):
        moved = np.unravel_index(picked.take(1, axis).flat[0], shape) - start
        source = sources[axis] = int(moved.argmax())
        steps[source] = max(1, int(moved[source]))
    spare = [axis for axis in range(len(shape)) if axis not in sources.values()]
    if len(spare) + len(sources) != len(shape):
        return None
    perm = [sources[axis] if axis in sources else spare.pop(0) for axis in range(len(shape))]
    return tuple(slice(int(a), None, step) for a, step in zip(start, steps, strict=True)), perm
