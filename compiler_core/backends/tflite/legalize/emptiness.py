"""Tensors without elements, on which several kernels fail or give the wrong shape."""

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.movement import unpack_by_gathering
from compiler_core.ir import DType, Graph, Node, Value, is_static
from compiler_core.ops import compose
from compiler_core.rewrite import Declined, Rewriter, rule

_SELECTIONS = (ops.Where, ops.NonMaxSuppression, ops.SoftNonMaxSuppression)
_ON_BATCHES = (ops.Conv2D, ops.DepthwiseConv2D, ops.Pool2D, ops.DepthToSpace, ops.SpaceToDepth)


@rule(ops.Slice, ops.StridedSlice, ops.Split, ops.SplitV, ops.Reshape)
def fill_empty_results(node: Node, edit: Rewriter) -> Declined | None:
    """A result that is known to be empty needs no computing."""
    for result in node.outputs:
        if 0 not in result.shape or not result.uses or result.type.quantization:
            continue
        if (sizes := _sizes_from_input(edit, node, result)) is not None:
            edit.replace(
                result, edit(ops.Fill(), compose.vector(edit, sizes), edit.like(result, 0))
            )
    return None


def _sizes_from_input(edit: Rewriter, node: Node, result: Value) -> list[compose.Size] | None:
    x = node.inputs[0]
    if not result.dtype.in_numpy or any(
        not is_static((n,)) and n not in x.shape for n in result.shape
    ):
        return None
    return [
        dim if isinstance(dim, int) else compose.size_of(edit, x, x.shape.index(dim))
        for dim in result.shape
    ]


@rule(ops.Unpack)
def gather_from_selection(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel refuses an empty tensor, such as the boxes of a picture with nothing in it."""
    (x,) = node.inputs
    if any(_may_be_empty(edit, x, axis) for axis in range(x.rank)):
        return unpack_by_gathering.apply(node, edit)
    return None


@rule(ops.Reverse)
def slice_selection_backwards(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel crashes on an empty tensor."""
    assert isinstance(node.op, ops.Reverse)
    (x,) = node.inputs
    if node.op.axes and any(_may_be_empty(edit, x, axis) for axis in range(x.rank)):
        backwards = dict.fromkeys(node.op.axes, slice(None, None, -1))
        edit.replace(node.output, compose.slice_axes(edit, x, backwards))
    return None


@rule(ops.Softmax, ops.LogSoftmax)
def add_spare_column(node: Node, edit: Rewriter) -> Declined | None:
    """The kernels crash on rows of length 0. A column of -∞ changes no other."""
    (x,) = node.inputs
    if x.dtype is DType.FLOAT32 and _may_be_empty(edit, x, x.rank - 1):
        wider = edit(ops.PadV2(), x, _one_more(edit, x, x.rank - 1), edit.like(x, -np.inf))
        result = edit.variant(node, inputs=[wider]).output
        edit.replace(node.output, compose.slice_axes(edit, result, {x.rank - 1: slice(-1)}))
    return None


@rule(*_ON_BATCHES, ops.BatchMatMul)
def add_spare_item(node: Node, edit: Rewriter) -> Declined | None:
    """On an empty batch XNNPACK fails, or gives a shape that means nothing."""
    batched = [x for x in node.inputs if x.rank == node.output.rank and _may_be_empty(edit, x, 0)]
    if node.output.rank < 3 or {x.shape[0] for x in batched} != {node.output.shape[0]}:
        return None
    # A run of layers is padded once.
    padded: dict[Value, Value] = edit.memo.setdefault(add_spare_item, {})
    for x in batched:
        earlier = padded[x].producer if x in padded else None
        if earlier is None or earlier not in edit.graph:
            padded[x] = edit(ops.Pad(), x, _one_more(edit, x, 0))
    inputs = [padded[x] if x in batched else x for x in node.inputs]
    longer = edit.variant(node, inputs=inputs).output
    result = compose.slice_axes(edit, longer, {0: slice(-1)})
    padded[result] = longer
    edit.replace(node.output, result)
    return None


def _one_more(edit: Rewriter, x: Value, axis: int) -> Value:
    return edit.ints([0, int(a == axis)] for a in range(x.rank))


def _may_be_empty(edit: Rewriter, x: Value, axis: int) -> bool:
    """Whether the data decides this size. A caller who sizes an input can avoid 0."""
    size = x.shape[axis]
    if isinstance(size, int) or len(size.terms) > 1 or str(size) != "?" or edit.graph.from_tflite:
        return False
    if _may_be_empty not in edit.sweep_memo:
        edit.sweep_memo[_may_be_empty] = _after_selections(edit.graph)
    return x in edit.sweep_memo[_may_be_empty] or x in edit.memo.get(add_spare_item, ())


def _after_selections(graph: Graph) -> set[Value]:
    found: set[Value] = set()
    for node in graph.ordered():
        if _selects(node) or found.intersection(node.inputs):
            found.update(node.outputs)
    return found


def _selects(node: Node) -> bool:
    called = (inner for graph in node.op.subgraphs for inner in graph)
    return isinstance(node.op, _SELECTIONS) or any(map(_selects, called))
