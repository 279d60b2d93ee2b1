from dataclasses import dataclass, field

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Node, Operand, Value
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.boxes import indices_kept
from compiler_core.passes.analysis.matching import (
    activation_of,
    float_weights,
    is_float,
    refusal_to_copy,
)
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.LayerNorm, phase=Phase.RESTRUCTURE)
def fuse_mean_into_layers(node: Node, edit: Rewriter) -> Declined | None:
    """Where only layer norms read a residual sum, centre the weights of the layers that add to it.
    Its mean is then 0, and each norm saves two passes over the tensor.

    What enters the sum from anything but a layer or a constant is centred once, where it enters.

        layer_norm(x + dense(y, w))  →  rms_norm((x - mean(x)) + dense(y, w - mean(w, outputs)))
    """
    if not _is_row_norm(node) or not is_float(node.output):
        return None
    if (stream := edit.sweep_memo.get((_Stream, node))) is None:
        stream = _Stream.around(node, _shiftable_values(edit))
        edit.sweep_memo.update({(_Stream, norm): stream for norm in stream.norms})
        if len(stream.entries) < len(stream.norms):
            return _centre(stream, edit)
    if stream.layers:
        return Declined("centring what enters the sum would cost as much as it saves")
    return None


def _is_row_norm(node: Node) -> bool:
    return isinstance(node.op, ops.LayerNorm) and node.op.axes == (node.output.rank - 1,)


def _row_operands(node: Node) -> list[Value]:
    """The inputs of an operator that adds or moves whole rows, and so commutes with centring."""
    if len(node.outputs) != 1 or not node.inputs or not is_float(node.output):
        return []
    op, last = node.op, node.output.rank - 1
    if op == ops.Add() or (isinstance(op, ops.Concat) and op.axis != last):
        operands = node.inputs
    else:
        operands = node.inputs[:1] if _leaves_last_axis(node) else []
    width = node.output.shape[-1:]
    return operands if width and all(x.shape[-1:] == width for x in operands) else []


def _leaves_last_axis(node: Node) -> bool:
    """Given that its size stays the same."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Transpose):
        return op.perm[-1] == x.rank - 1
    if isinstance(op, ops.Gather):  # A table is too large to copy for this.
        return op.axis < x.rank - 1 and x.data is None
    if (box := indices_kept(node)) is not None:
        return x.rank - 1 not in box
    return isinstance(op, ops.Reshaping | ops.BroadcastTo)


def _shiftable_values(edit: Rewriter) -> set[Value]:
    """Tensors to whose rows any number could be added, as all that reads them ends in a norm."""
    if _shiftable_values not in edit.sweep_memo:
        edit.sweep_memo[_shiftable_values] = _search_shiftable(edit.graph)
    found: set[Value] = edit.sweep_memo[_shiftable_values]
    return found


def _search_shiftable(graph: Graph) -> set[Value]:
    found: set[Value] = set()

    def ignores_shift(user: Node, x: Value) -> bool:
        if _is_row_norm(user):
            return refusal_to_round(user.output) is None
        return x in _row_operands(user) and user.output in found

    computed = [value for node in graph.ordered() for value in node.outputs]
    for value in reversed([*graph.inputs, *computed]):
        if value.uses and all(ignores_shift(user, value) for user in value.users):
            found.add(value)
    return found


@dataclass
class _Stream:
    """A residual sum: connected nodes that add or move rows, and what lies around them."""

    norms: list[Node] = field(default_factory=list)
    steps: set[Node] = field(default_factory=set)
    layers: list[Node] = field(default_factory=list)
    constants: list[Value] = field(default_factory=list)
    # These have to be centred at run time.
    entries: list[Value] = field(default_factory=list)

    @staticmethod
    def around(norm: Node, shiftable: set[Value]) -> "_Stream":
        stream, values = _Stream(), [norm.inputs[0]]
        seen = set(values)
        for value in values:
            neighbours = stream._add(value, value in shiftable)
            values += [other for other in dict.fromkeys(neighbours) if other not in seen]
            seen.update(neighbours)
        return stream

    def _add(self, value: Value, is_shiftable: bool) -> list[Value]:
        """Returns the tensors that have to be centred along with this one."""
        if not is_shiftable:
            is_free = value.data is not None and _can_centre(value)
            (self.constants if is_free else self.entries).append(value)
            return []
        self.norms += filter(_is_row_norm, value.users)
        later = [user.output for user in value.users if value in _row_operands(user)]
        node = value.producer
        if node and (operands := _row_operands(node)):
            self.steps.add(node)
            return [*operands, *later]
        if node and _is_centrable_layer(node):
            self.layers.append(node)
        else:
            self.entries.append(value)
        return later


def _can_centre(constant: Value) -> bool:
    is_finite = constant.data is not None and bool(np.isfinite(constant.data).all())
    return is_finite and refusal_to_copy(Freedom.FUSE, constant) is None


def _is_centrable_layer(node: Node) -> bool:
    if not isinstance(node.op, ops.FullyConnected | ops.Conv2D) or activation_of(node):
        return False
    x, weights = node.inputs[:2]
    is_grouped = isinstance(node.op, ops.Conv2D) and x.shape[-1] != weights.shape[-1]
    is_replaceable = not isinstance(float_weights(node), Declined)
    return is_replaceable and not is_grouped and all(map(_can_centre, node.inputs[1:]))


def _centre(stream: _Stream, edit: Rewriter) -> Declined | None:
    new: dict[Value, Operand] = {x: _centred(x, -1) for x in stream.constants}
    for x in stream.entries:
        new[x] = edit(ops.Sub(), x, edit(ops.Mean((-1,), keep_dims=True), x))
    for layer in stream.layers:
        x, weights, *biases = layer.inputs
        constants = [_centred(weights, 0), *(_centred(bias, -1) for bias in biases)]
        new[layer.output] = edit.variant(layer, inputs=[x, *constants]).output
    for step in (node for node in edit.graph.ordered() if node in stream.steps):
        new[step.output] = edit.variant(step, inputs=[new.get(x, x) for x in step.inputs]).output
    results = {}
    for norm in stream.norms:
        assert isinstance(norm.op, ops.LayerNorm)
        op = ops.RmsNorm(norm.op.epsilon, norm.op.axes)
        results[norm.output] = edit.variant(norm, op, [new[norm.inputs[0]]]).output
    for old, result in results.items():
        edit.replace(old, result)
    edit.sweep_memo.clear()
    return None


def _centred(constant: Value, axis: int) -> Array:
    data = np.asarray(constant.data)
    return np.asarray(data - data.mean(axis, np.float64, keepdims=True), np.float32)
