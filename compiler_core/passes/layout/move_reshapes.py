from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dim, Dims, Node, Value, is_static, product
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.matching import is_float, is_pointwise
from compiler_core.passes.analysis.regions import Cost, Relayout, is_elementwise, move
from compiler_core.passes.analysis.reshaping import reshaped, widened
from compiler_core.rewrite import Declined, Rewriter, rule

# Delegates take no elementwise operator above this rank.
_MAX_RANK = 4


@rule(ops.Reshaping)
def move_reshapes(node: Node, edit: Rewriter) -> Declined | None:
    """Move reshapes through elementwise operators until they cancel, which also brings a bias and
    an activation next to the layer that can take them. One that keeps the last axis also passes
    layer norms and dense layers, as between the tokens and the pixels of a vision transformer.

        expand(relu(squeeze(conv(x)) + c))  →  relu(conv(x) + c)
    """
    x, result = node.inputs[0], node.output
    relayout = _Reshaped(x.shape, result.shape)
    if x.data is not None or x.shape == result.shape:
        return None
    keeps_rows = x.shape[-1:] == result.shape[-1:] and 2 <= x.rank <= _MAX_RANK
    if not any(is_elementwise(u) or (keeps_rows and _works_on_rows(u)) for u in result.users):
        return None
    if x.rank > max(_MAX_RANK, result.rank):
        return Declined(f"the operators after it would have rank {x.rank}")
    if reshape_target(x.shape) is None or reshape_target(result.shape) is None:
        return Declined("a reshape cannot keep two dimensions open")
    if not relayout.is_change(node):
        return Declined("the reshape changes the scale")
    if move(node, relayout, edit) or (
        keeps_rows and move(node, _Rows(x.shape, result.shape), edit)
    ):
        return None
    return Declined("moving it would leave as many reshapes, or more")


def _works_on_rows(node: Node) -> bool:
    if isinstance(node.op, ops.FullyConnected):
        return is_pointwise(node) and is_float(node.inputs[1]) and node.inputs[1].data is not None
    if isinstance(node.op, ops.LayerNorm | ops.RmsNorm):
        return node.op.axes == (node.output.rank - 1,)
    return False


@dataclass(frozen=True)
class _Reshaped(Relayout):
    inner: Dims
    outer: Dims

    def operands(self, node: Node) -> Sequence[Value] | None:
        fits = is_elementwise(node) and all(self._shape_for(v) is not None for v in node.inputs)
        return node.inputs if fits else None

    def _shape_for(self, value: Value) -> Dims | None:
        """The shape in which `value` broadcasts against inner tensors as it did against outer."""
        if self.spans(value):
            return self.inner
        if value.rank == 0:
            return ()
        if value.data is None or value.rank > len(self.outer):
            return None
        sizes = widened(value.shape, len(self.outer))
        shape: list[Dim] = []
        for inner_axes, outer_axes in _matching_axes(self.inner, self.outer):
            if all(sizes[axis] == 1 for axis in outer_axes):
                shape += [1] * len(inner_axes)
            elif all(sizes[axis] == self.outer[axis] for axis in outer_axes):
                shape += [self.inner[axis] for axis in inner_axes]
            else:
                return None
        return tuple(shape)

    def spans(self, value: Value) -> bool:
        return value.shape == self.outer

    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        return edit.variant(node, inputs=inner)

    def is_change(self, node: Node) -> bool:
        return (
            isinstance(node.op, ops.Reshaping)
            and node.inputs[0].type.quantization == node.output.type.quantization
            and reshape_target(node.output.shape) is not None
        )

    def cost(self, value: Value) -> Cost:
        return self.spans(value)

    def cost_of(self, change: Node) -> Cost:
        return 1

    def merged_cost(self, change: Node, entering: bool) -> Cost:
        if entering:
            return change.inputs[0].shape != self._shape_for(change.output)
        return change.output.shape != self._shape_for(change.inputs[0])

    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        shape = self._shape_for(value)
        assert shape is not None
        if value.data is not None:
            return edit.constant(value.data.reshape(np.array(shape, int)), value.type.quantization)
        return reshaped(edit, change.inputs[0] if change else value, shape)

    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        return reshaped(edit, inner, change.output.shape if change else value.shape)


class _Rows(_Reshaped):
    """The same change to all axes but the last, which may have any fixed size."""

    # A layer may widen the tensor, and a reshape may copy it.
    moves_on_tie = False

    def operands(self, node: Node) -> Sequence[Value] | None:
        if _works_on_rows(node):
            return node.inputs[:1] if self.spans(node.inputs[0]) else None
        return super().operands(node)

    def _shape_for(self, value: Value) -> Dims | None:
        if not is_static(width := value.shape[-1:]) or width == (0,):
            return None
        return _Reshaped(self.inner[:-1] + width, self.outer[:-1] + width)._shape_for(value)

    def spans(self, value: Value) -> bool:
        has_rows = value.rank > 0 and value.shape[:-1] == self.outer[:-1]
        return has_rows and self._shape_for(value) is not None

    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        op = node.op
        if isinstance(op, ops.LayerNorm | ops.RmsNorm):
            op = replace(op, axes=(-1,))
        elif isinstance(op, ops.FullyConnected):
            op = replace(op, keep_num_dims=True)
        return edit.variant(node, op, [*inner, *node.inputs[len(inner) :]])


def _matching_axes(a: Dims, b: Dims) -> list[tuple[range, range]]:
    """Cuts two shapes of one tensor, from the end, into runs of axes of the same size."""
    runs, ends = [], (len(a), len(b))
    for i in reversed(range(1, len(a))):
        size = product(a[i : ends[0]])
        j = next((j for j in reversed(range(ends[1])) if product(b[j : ends[1]]) == size), None)
        if j is not None:
            runs.append((range(i, ends[0]), range(j, ends[1])))
            ends = i, j
    return [(range(ends[0]), range(ends[1])), *reversed(runs)]
