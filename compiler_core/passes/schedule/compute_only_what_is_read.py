from dataclasses import dataclass, field

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Node, Trait, Use, Value
from compiler_core.ops.rules import dims_in, replaced
from compiler_core.passes.analysis.boxes import Box, indices_kept, sliced
from compiler_core.passes.analysis.matching import refusal_to_grow
from compiler_core.passes.analysis.narrowing import Narrowing
from compiler_core.passes.analysis.parts import Part
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.passes.analysis.work import work
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

_LEAST_SAVING = 0.01


@rule(ops.Slice, ops.StridedSlice, ops.Gather, ops.GatherNd, phase=Phase.RESTRUCTURE)
def compute_only_what_is_read(node: Node, edit: Rewriter) -> Declined | None:
    """Move a slice or a gather up through all that works position by position, if nothing reads the
    rest. It passes arithmetic, norms, layers, windows without padding, and an attention's queries,
    so the last block of a classifier runs on one token. Of a recurrent layer, the last step is read
    from the final state, and the first is computed alone.

        dense(x + attention(q, k, v))[:, :1]  →  dense(x[:, :1] + attention(q[:, :1], k, v))
    """
    x = node.inputs[0]
    if x.producer is None or x.content is not None or next(iter(x.uses)).node is not node:
        return None
    for axis in range(x.rank):
        if (reads := _reads(edit, x, axis)) is None:
            continue
        narrowing = Narrowing(edit, {use: read.part for use, read in reads.items()})
        if all(step.op.has(Trait.MOVES_DATA) for step in narrowing.steps):
            continue
        if not all(_has_known_count(read.part, x) for read in reads.values()):
            return Declined(
                "the number of indices is open: it may be 0, or more than the positions"
            )
        if refusal := refusal_to_grow(edit):
            return refusal
        narrowing.build()
        results = {
            use.node.output: read.result(edit, narrowing.part_of(x, read.part))
            for use, read in reads.items()
        }
        return edit.propose_all(results, _LEAST_SAVING, work)
    return None


def _has_known_count(part: Part, x: Value) -> bool:
    """XNNPACK fails on an attention without queries, as after a mask that picks nothing."""
    return isinstance(part.length, int) or (part.has_coordinates and part.length == x.shape[0])


@dataclass(frozen=True)
class _Read:
    part: Part
    # What the reader then does to the part.
    other_cuts: Box = field(default_factory=dict)
    dropped_axes: tuple[int, ...] = ()

    def result(self, build: Builder, part: Value) -> Value:
        kept = sliced(build, part, self.other_cuts)
        return build(ops.Squeeze(self.dropped_axes), kept) if self.dropped_axes else kept


def _reads(build: Builder, x: Value, axis: int) -> dict[Use, _Read] | None:
    """None unless every user reads only a part of this axis."""
    reads = {}
    for use in x.uses:
        op, read = use.node.op, None
        if use.position == 0 and isinstance(op, ops.Gather):
            read = _gathered(build, use.node, op, axis)
        elif use.position == 0 and isinstance(op, ops.GatherNd) and axis == 1:
            read = _one_of_each_sample(build, use.node)
        elif use.position == 0 and isinstance(op, ops.Slice | ops.StridedSlice):
            read = _cut(use.node, axis) or _one_of_open_axis(use.node, axis)
        if read is None:
            return None
        reads[use] = read
    return reads


def _gathered(build: Builder, node: Node, op: ops.Gather, axis: int) -> _Read | None:
    x, indices = node.inputs
    if op.axis != axis or op.batch_dims or indices.rank > 1:
        return None
    dropped = () if indices.rank else (axis,)
    if indices.known is not None and indices.known.size and isinstance(size := x.shape[axis], int):
        numbers = indices.known.ravel()
        run = range(size)[int(numbers[0]) :][: len(numbers)]
        if np.array_equal(numbers, run):
            return _Read(Part(axis, run), dropped_axes=dropped)
    vector = indices if indices.rank else reshaped(build, indices, (1,))
    return _Read(Part(axis, vector), dropped_axes=dropped)


def _one_of_each_sample(build: Builder, node: Node) -> _Read | None:
    """x[range(batch), last], or any other list of coordinates on the first two axes."""
    coordinates = node.inputs[1]
    if coordinates.shape[1:] != (2,):
        return None
    column = reshaped(build, coordinates, (coordinates.shape[0], 1, 2))
    return _Read(Part(1, column), dropped_axes=(1,))


def _cut(node: Node, axis: int) -> _Read | None:
    if (box := indices_kept(node)) is None or axis not in box:
        return None
    return _Read(Part(axis, box.pop(axis)), box, _dropped_axes(node))


def _one_of_open_axis(node: Node, axis: int) -> _Read | None:
    """x[:, 0], x[:, -1] or x[:, -1:], of any length."""
    (x, begin, *_), dropped = node.inputs, _dropped_axes(node)
    size, kept = x.shape[axis], () if dropped else (1,)
    if isinstance(size, int) or node.output.shape != replaced(x.shape, axis, *kept):
        return None
    if isinstance(node.op, ops.StridedSlice):
        strides = node.inputs[3].known
        if dropped != (axis,) or strides is None or (strides != 1).any():
            return None
    start = dims_in(begin, x.rank)[axis]
    index = start if isinstance(start, int) else start - size
    if not isinstance(index, int) or (index >= 0 and not isinstance(start, int)):
        return None
    return _Read(Part(axis, index), dropped_axes=dropped)


def _dropped_axes(node: Node) -> tuple[int, ...]:
    mask = node.op.shrink_axis_mask if isinstance(node.op, ops.StridedSlice) else 0
    return tuple(axis for axis in range(node.inputs[0].rank) if mask >> axis & 1)
