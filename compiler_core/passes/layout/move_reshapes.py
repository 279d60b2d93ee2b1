from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Dim, Dims, Node, Value, product
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.regions import Cost, Relayout, is_elementwise, move
from compiler_core.passes.analysis.reshaping import reshaped, widened
from compiler_core.rewrite import Declined, Rewriter, rule

# Delegates take no elementwise operator above this rank.
_MAX_RANK = 4


@rule(ops.Reshaping)
def move_reshapes(node: Node, edit: Rewriter) -> Declined | None:
    """Move reshapes through elementwise operators and layer norms until they cancel, which also
    brings a bias and an activation next to the layer that can take them.

        expand(relu(squeeze(conv(x)) + c))  →  relu(conv(x) + c)
    """
    x, result = node.inputs[0], node.output
    relayout = _Reshaped(x.shape, result.shape)
    if x.data is not None or x.shape == result.shape:
        return None
    if not any(is_elementwise(user) or _normalizes_rows(user) for user in result.users):
        return None
    if x.rank > max(_MAX_RANK, result.rank):
        return Declined(f"the operators after it would have rank {x.rank}")
    if reshape_target(x.shape) is None or reshape_target(result.shape) is None:
        return Declined("a reshape cannot keep two dimensions open")
    if not relayout.is_change(node):
        return Declined("the reshape changes the scale")
    if not move(node, relayout, edit):
        return Declined("moving it would leave as many reshapes, or more")
    return None


def _normalizes_rows(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.LayerNorm | ops.RmsNorm) and op.axes == (node.output.rank - 1,)


@dataclass(frozen=True)
class _Reshaped(Relayout):
    inner: Dims
    outer: Dims

    def operands(self, node: Node) -> Sequence[Value] | None:
        if _normalizes_rows(node):
            return node.inputs if self.inner[-1:] == self.outer[-1:] else None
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
        if isinstance(node.op, ops.LayerNorm | ops.RmsNorm):
            return edit.variant(node, replace(node.op, axes=(-1,)), inner)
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
        return change.output.shape != self.inner

    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        shape = self._shape_for(value)
        assert shape is not None
        if value.data is not None:
            return edit.constant(value.data.reshape(np.array(shape, int)), value.type.quantization)
        return reshaped(edit, change.inputs[0] if change else value, shape)

    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        return reshaped(edit, inner, change.output.shape if change else value.shape)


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
