import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dims, Node, SourceTensor, Value
from compiler_core.ir.sharing import Freedom
from compiler_core.ir.tracing import before_transpose
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.boxes import box_of
from compiler_core.passes.analysis.matching import refusal_to_copy
from compiler_core.passes.analysis.permuting import (
    Perm,
    composed,
    inverse,
    moves_data,
    permutable_operands,
    permuted,
)
from compiler_core.passes.analysis.regions import PER_ELEMENT, Cost, Relayout, move
from compiler_core.passes.analysis.reshaping import widened
from compiler_core.rewrite import Declined, Rewriter, rule

# What an open dimension counts as, when transposes are weighed against each other.
_OPEN_SIZE = 64


@rule(ops.Transpose)
def move_transposes(node: Node, edit: Rewriter) -> Declined | None:
    """Move transposes through the operators that work in any layout, until they cancel or land
    in constants.

    These are elementwise operators, paddings, joins, splits, slices, reductions and norms. A move
    never raises the number of elements that are transposed. This is what turns a channels-first
    network into a channels-last one.

        transpose(relu(transpose(x, p) + c), p⁻¹)  →  relu(x + transpose(c, p⁻¹))
    """
    assert isinstance(node.op, ops.Transpose)
    relayout, (x,) = _Transposed(node.op.perm), node.inputs
    if x.data is not None or not relayout.is_change(node):
        return None
    if readers := [user for user in node.output.users if relayout.reads_inner(user)]:
        for reader in readers:
            edit.replace(reader.output, relayout.read_inner(edit, reader, x))
    elif not move(node, relayout, edit) and any(
        permutable_operands(user, relayout.perm) for user in node.output.users
    ):
        return Declined("moving it would leave as much to transpose, or more")
    return None


@dataclass(frozen=True)
class _Transposed(Relayout):
    """outer = transpose(inner, perm)"""

    perm: Perm

    def operands(self, node: Node) -> Sequence[Value] | None:
        # Cut from the last axis, a block of one index would be copied element by element.
        if self.perm[:1] == (len(self.perm) - 1,) and len((box_of(node) or {}).get(0, ())) == 1:
            return None
        operands = permutable_operands(node, self.perm)
        return operands if operands and all(map(self._can_enter, operands)) else None

    def _can_enter(self, value: Value) -> bool:
        if refusal_to_copy(Freedom.REARRANGE, value):
            return False
        return value.rank in (0, len(self.perm)) or reshape_target(value.shape) is not None

    def spans(self, value: Value) -> bool:
        return value.rank == len(self.perm)

    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        return edit.variant(node, *permuted(node, self.perm, inner))

    def inner_source(self, value: Value) -> SourceTensor | None:
        return before_transpose(value.source, self.perm) if self.spans(value) else None

    def is_change(self, node: Node) -> bool:
        return (
            isinstance(node.op, ops.Transpose)
            and self.spans(node.output)
            and node.inputs[0].type.quantization == node.output.type.quantization
        )

    def cost(self, value: Value) -> Cost:
        if value.rank == 0:
            return 0
        return _cost(widened(value.shape, len(self.perm)), inverse(self.perm)) + (
            not self.spans(value)
        )

    def cost_of(self, change: Node) -> Cost:
        return _cost(change.inputs[0].shape, _perm_of(change))

    def merged_cost(self, change: Node, entering: bool) -> Cost:
        shape, back = change.inputs[0].shape, inverse(self.perm)
        if entering:
            return _cost(shape, composed(_perm_of(change), back))
        return _cost(tuple(shape[axis] for axis in back), composed(self.perm, _perm_of(change)))

    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        back, shape = inverse(self.perm), widened(value.shape, len(self.perm))
        if change:
            return _transposed(edit, change.inputs[0], composed(_perm_of(change), back))
        if value.rank == 0:
            return value
        if value.data is not None:
            data = value.data.reshape(np.array(shape)).transpose(back)
            return edit.constant(data, value.type.quantization)
        if not self.spans(value):
            value = edit(ops.Reshape(), value, edit.ints(reshape_target(shape) or ()))
        return _transposed(edit, value, back)

    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        perm = composed(self.perm, _perm_of(change)) if change else self.perm
        return _transposed(edit, inner, perm)

    def undoes(self, node: Node) -> bool:
        return self.is_change(node) and not node.is_unused and _perm_of(node) == inverse(self.perm)

    def reads_inner(self, node: Node) -> bool:
        if node.is_unused:
            return False
        if isinstance(node.op, ops.Reduce) and not node.op.keep_dims:
            kept = [to for axis, to in enumerate(self.perm) if axis not in node.op.axes]
            return kept == sorted(kept) and node.output.type.quantization is None
        return isinstance(node.op, ops.Shape)

    def read_inner(self, edit: Rewriter, node: Node, inner: Value) -> Value:
        if isinstance(op := node.op, ops.Reduce):
            moved = replace(op, axes=tuple(self.perm[axis] for axis in op.axes))
            return edit.variant(node, moved, [inner]).output
        return edit(ops.Gather(), edit(op, inner), edit.ints(self.perm))


def _perm_of(node: Node) -> Perm:
    assert isinstance(node.op, ops.Transpose)
    return node.op.perm


def _transposed(edit: Rewriter, x: Value, perm: Perm) -> Value:
    return x if perm == tuple(sorted(perm)) else edit(ops.Transpose(perm), x)


def _cost(shape: Dims, perm: Perm) -> Cost:
    if not moves_data(shape, perm):
        return perm != tuple(sorted(perm))
    # The first open dimension counts as the batch wherever it stands, so all layouts weigh alike.
    fixed = [dim for dim in shape if isinstance(dim, int)]
    elements: int = math.prod(fixed) * _OPEN_SIZE ** max(0, len(shape) - len(fixed) - 1)
    return 1 + PER_ELEMENT * elements
