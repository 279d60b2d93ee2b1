from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler_core import ops
from compiler_core.ir import Dims, Node, Value
from compiler_core.passes.analysis.matching import same_scale
from compiler_core.passes.analysis.regions import Cost, Relayout, is_elementwise, move
from compiler_core.passes.analysis.reshaping import widened
from compiler_core.rewrite import Declined, Rewriter, rule

_RANK = 5


@rule(ops.Reshaping)
def remove_fifth_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Run elementwise operators and reductions without an added fifth axis of size 1, which the
    GPU and NNAPI delegates refuse. Keras's instance normalization has one.

        squeeze(y - mean(y, [1, 2, 4])), where y = expand_dims(x, 4)  →  x - mean(x, [1, 2])
    """
    x, result = node.inputs[0], node.output
    if result.rank != _RANK or x.data is not None:
        return None
    relayouts = (_Expanded(axis) for axis in reversed(range(_RANK)))
    relayout = next((relayout for relayout in relayouts if relayout.is_change(node)), None)
    if relayout and any(map(relayout.operands, result.users)) and not move(node, relayout, edit):
        return Declined("doing without the axis would take more reshapes")
    return None


@dataclass(frozen=True)
class _Expanded(Relayout):
    """outer = expand_dims(inner, axis)"""

    axis: int

    def operands(self, node: Node) -> Sequence[Value] | None:
        if isinstance(op := node.op, ops.Reduce):
            # Integer kernels round differently for different axes.
            fits = op.keep_dims and op.axes != (self.axis,) and not node.output.type.quantization
        elif isinstance(op, ops.LayerNorm | ops.RmsNorm):
            fits = op.axes != (self.axis,)
        else:
            fits = is_elementwise(node)
        return node.inputs if fits and all(map(self._can_enter, node.inputs)) else None

    def _can_enter(self, value: Value) -> bool:
        if value.data is None or value.rank > _RANK:
            return value.rank == 0 or self.spans(value)
        return widened(value.shape, _RANK)[self.axis] == 1

    def spans(self, value: Value) -> bool:
        return value.rank == _RANK and value.shape[self.axis] == 1

    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        if isinstance(op := node.op, ops.Reduce | ops.LayerNorm | ops.RmsNorm):
            op = replace(op, axes=tuple(a - (a > self.axis) for a in op.axes if a != self.axis))
        return edit.variant(node, op, inner)

    def is_change(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Reshaping):
            return False
        inner, outer = sorted((node.inputs[0], node.output), key=lambda value: value.rank)
        fits = self.spans(outer) and inner.shape == self._narrowed(outer.shape)
        return fits and same_scale(inner, outer)

    def cost(self, value: Value) -> Cost:
        return value.rank > 0

    def cost_of(self, change: Node) -> Cost:
        return 1

    def merged_cost(self, change: Node, entering: bool) -> Cost:
        return 0

    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        if change or value.rank == 0:
            return change.inputs[0] if change else value
        if value.data is None:
            return edit(ops.Squeeze((self.axis,)), value)
        data = value.data[(None,) * (_RANK - value.rank)].squeeze(self.axis)
        return edit.constant(data, value.type.quantization)

    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        return inner if change else edit(ops.ExpandDims(self.axis), inner)

    def _narrowed(self, shape: Dims) -> Dims:
        return shape[: self.axis] + shape[self.axis + 1 :]
