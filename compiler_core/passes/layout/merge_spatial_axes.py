from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dims, Node, Value
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.matching import is_float
from compiler_core.passes.analysis.regions import PER_ELEMENT, Cost, Relayout, is_elementwise, move
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

_RANK = 5


@rule(ops.Reshape, phase=Phase.FINISH)
def merge_spatial_axes(node: Node, edit: Rewriter) -> Declined | None:
    """Run a group normalization with height and width as one axis. The GPU and NNAPI delegates
    refuse five axes.

        mean(reshape(x, [n, h, w, g, c]), [1, 2, 4])  →  mean(reshape(x, [n, h·w, g, c]), [1, 3])
    """
    result = node.output
    if result.rank != _RANK or not (relayout := _Unmerged(result.shape[1:3])).is_change(node):
        return None
    if any(map(relayout.operands, result.users)) and not move(node, relayout, edit):
        return Declined("other operators need height and width apart")
    return None


@dataclass(frozen=True)
class _Unmerged(Relayout):
    """outer[n, h, w, g, c] = reshape(inner[n, h·w, g, c]). A statistic has 1 for both h and w."""

    sides: Dims

    def operands(self, node: Node) -> Sequence[Value] | None:
        if isinstance(op := node.op, ops.Reduce):
            fits = op.keep_dims and (1 in op.axes) == (2 in op.axes)
        else:
            fits = is_elementwise(node)
        return (
            node.inputs if fits and all(not v.rank or self.spans(v) for v in node.inputs) else None
        )

    def spans(self, value: Value) -> bool:
        fits = value.rank == _RANK and value.shape[1:3] in (self.sides, (1, 1))
        return fits and is_float(value) and reshape_target(value.shape) is not None

    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        if isinstance(op := node.op, ops.Reduce):
            op = replace(op, axes=tuple(axis - (axis > 2) for axis in op.axes if axis != 2))
        return edit.variant(node, op, inner)

    def is_change(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Reshaping):
            return False
        other, outer = sorted((node.inputs[0], node.output), key=lambda value: value.rank)
        return other.rank < _RANK and self.spans(outer) and reshape_target(other.shape) is not None

    # A move pays only if it adds no reshape: a new one costs more than all that merge could save.
    def cost(self, value: Value) -> Cost:
        return PER_ELEMENT if value.rank else 0

    def cost_of(self, change: Node) -> Cost:
        return 1

    def merged_cost(self, change: Node, entering: bool) -> Cost:
        return 0

    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        if not value.rank:
            return value
        batch, height, width, *rest = value.shape
        shape = (batch, height * width, *rest)
        if value.data is not None:
            return edit.constant(value.data.reshape(np.array(shape)))
        return reshaped(edit, change.inputs[0] if change else value, shape)

    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        return reshaped(edit, inner, (change.output if change else value).shape)
