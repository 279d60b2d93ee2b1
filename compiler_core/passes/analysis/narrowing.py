"""Builds the nodes before a slice again, on only the part that the slice keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Operand, Use, Value
from compiler_core.nn.attention import with_causal_mask
from compiler_core.ops.rules import replaced
from compiler_core.passes.analysis.boxes import box_of, sliced
from compiler_core.passes.analysis.parts import OperandParts, Part, operand_parts
from compiler_core.passes.analysis.reshaping import can_reshape_to, reshaped
from compiler_core.rewrite import Rewriter


@dataclass(frozen=True)
class Step:
    part: Part
    operands: OperandParts


class Narrowing:
    """The nodes that serve these reads alone, and can compute the part that is read."""

    def __init__(self, edit: Rewriter, reads: Mapping[Use, Part]) -> None:
        self._edit = edit
        self._reads = dict(reads)
        # Each node comes after all that read it.
        self.steps: dict[Node, Step] = {}
        self._hulls: dict[Value, Part] = {}
        self._built: dict[tuple[Value, Part], Value] = {}
        pending = [use.node.inputs[use.position] for use in reads]
        while pending:
            node = pending.pop().producer
            if node is not None and node not in self.steps and (step := self._step(node)):
                self.steps[node] = step
                self._reads |= {Use(node, at): part for at, part in step.operands.items()}
                pending += (node.inputs[at] for at in step.operands)

    def _step(self, node: Node) -> Step | None:
        hull = None
        for use in (use for result in node.outputs for use in result.uses):
            if (part := self._reads.get(use)) is None:
                return None
            if (hull := part.hull(hull or part)) is None:
                return None
        # The operator is asked first: a loop's results, unlike a split's, need not have the axis.
        if hull is None or (operands := operand_parts(node, hull)) is None:
            return None
        if hull.is_all_of(node.outputs[0]):
            return None
        if isinstance(node.op, ops.Reshaping):
            shape = replaced(node.output.shape, hull.axis, hull.length)
            if not can_reshape_to(self._edit.graph, shape):
                return None
        return Step(hull, operands)

    def build(self) -> None:
        for node, step in reversed(self.steps.items()):
            inputs = [
                self.part_of(x, step.operands[at]) if at in step.operands else x
                for at, x in enumerate(node.inputs)
            ]
            results = _rebuilt(self._edit, node, step, inputs)
            for old, new in zip(node.outputs, results, strict=True):
                self._hulls[old], self._built[old, step.part] = step.part, new

    def part_of(self, x: Value, part: Part) -> Value:
        """From the narrowed node if `build` made one, and else cut from the whole."""
        if (x, part) not in self._built:
            if hull := self._hulls.get(x):
                self._built[x, part] = part.within(hull).of(self._edit, self._built[x, hull])
            else:
                self._built[x, part] = part.of(self._edit, x)
        return self._built[x, part]


def _rebuilt(edit: Rewriter, node: Node, step: Step, inputs: list[Value]) -> tuple[Value, ...]:
    op, part = node.op, step.part
    operands: list[Operand] = [*inputs]
    if isinstance(op, ops.Reshaping):
        return (reshaped(edit, inputs[0], replaced(node.output.shape, part.axis, part.length)),)
    if (box := box_of(node)) is not None:
        return (sliced(edit, inputs[0], box),)
    if isinstance(op, ops.Recurrent) and not step.operands:
        _, *states = edit.variant(node).outputs
        return (edit(ops.ExpandDims(0), states[0]), *states)
    if isinstance(op, ops.Linear) and not step.operands:
        operands[1:] = _channels(node, part)
    elif isinstance(op, ops.Pad | ops.PadV2):
        operands[1] = _margins(node, part)
    elif isinstance(op, ops.Attention) and op.causal:
        mask = _whole_mask(edit, node)
        operands[3:] = [part.on(mask.rank - 2).of(edit, mask)]
        # The causal mask alone shows every query the first key.
        may_hide_all = op.zeroes_masked_rows and len(inputs) > 3
        op = replace(op, causal=False, zeroes_masked_rows=may_hide_all)
    return edit.variant(node, op, operands).outputs


def _channels(layer: Node, part: Part) -> list[Array]:
    """Their weights, and their bias if the layer has one."""
    assert isinstance(part.picks, range)
    weights, *biases = (np.asarray(constant.data) for constant in layer.inputs[1:])
    kept = slice(part.picks.start, part.picks.stop)
    return [weights[kept], *(bias.ravel()[kept] for bias in biases)]


def _margins(pad: Node, part: Part) -> Array:
    margins, size = np.array(pad.inputs[1].data).reshape(-1, 2), pad.inputs[0].shape[part.axis]
    if isinstance(part.picks, range) and isinstance(size, int):
        before = int(margins[part.axis, 0])
        margins[part.axis] = (
            max(before - part.picks.start, 0),
            max(part.picks.stop - before - size, 0),
        )
    return margins


def _whole_mask(edit: Rewriter, attention: Node) -> Value:
    query, key, _, *masks = attention.inputs
    as_long = query if isinstance(query.shape[-2], int) else key
    return with_causal_mask(edit, as_long, key, masks[0] if masks else None)
