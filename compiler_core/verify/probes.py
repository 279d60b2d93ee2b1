"""Chooses the inner tensors that verification reads besides the outputs."""

from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Node, Signature, Value

# Their results can hide a wrong input: they saturate.
_HIDING = (ops.Softmax, ops.LogSoftmax, ops.Logistic, ops.Tanh, ops.Clamp, ops.Maximum, ops.Minimum)
# A rounding error in their input can flip their result.
_JUMPING = (ops.ArgExtreme, ops.TopK, ops.Comparison, ops.FloorDiv, ops.FloorMod, ops.Sign)
_ROUNDING = (ops.Floor, ops.Ceil, ops.Round, ops.Quantize)
_JOINING = (ops.Concat, ops.Pack)

# How many operators may lie between an output and one that hides something from it.
_REACH = 12
_MAX_PER_OUTPUT = 24


@dataclass
class Probes:
    # For each output, earlier tensors that still tell right from wrong when it does not.
    evidence: dict[str, list[Value]]
    # Float inputs of operators that jump, in the order of running.
    thresholds: list[Value]

    @staticmethod
    def of(signature: Signature) -> "Probes":
        evidence = {name: _evidence_for(value) for name, value in signature.output_values.items()}
        before_jumps = (
            _named(value)
            for node in signature.graph.ordered()
            if _jumps(node)
            for value in node.inputs
            if value.dtype.is_float
        )
        return Probes(evidence, [value for value in dict.fromkeys(before_jumps) if value])

    @property
    def witnesses(self) -> list[Value]:
        return list(dict.fromkeys(value for values in self.evidence.values() for value in values))


def _jumps(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return not node.op.to.is_float
    return isinstance(node.op, (*_JUMPING, *_ROUNDING, ops.Opaque))


def _evidence_for(output: Value) -> list[Value]:
    found: dict[Value, None] = {}
    seen, frontier = {output}, [output]
    for _ in range(_REACH):
        nodes = [value.producer for value in frontier if value.producer]
        frontier = []
        for node in nodes:
            if isinstance(node.op, ops.Linear | ops.BatchMatMul):
                # The search ends here, but integer results saturate as an activation does.
                if node.output.type.quantization and (named := _named(node.inputs[0])):
                    found[named] = None
                continue
            # The parts of a join may have ranges too different to judge together.
            hides = isinstance(node.op, (*_HIDING, *_JOINING)) or _jumps(node)
            for value in (value for value in node.inputs if value not in seen):
                seen.add(value)
                frontier.append(value)
                if hides and (named := _named(value)):
                    found[named] = None
    return list(found)[:_MAX_PER_OUTPUT]


def _named(value: Value) -> Value | None:
    """The nearest computed tensor, at or before this one, that the source has too."""
    for _ in range(_REACH):
        if value.producer is None or value.content is not None or not value.dtype.in_numpy:
            break
        if value.source is not None:
            unpacks = isinstance(value.op, ops.Densify | ops.Dequantize)
            return None if unpacks and not depends_on_inputs(value) else value
        if not value.producer.inputs:
            break
        value = value.producer.inputs[0]
    return None


def depends_on_inputs(output: Value) -> bool:
    """Whether the elements of the inputs, and not just their shapes, can change this tensor."""
    seen, pending = {output}, [output]
    while pending:
        value = pending.pop()
        if value.content is not None or value.packed is not None:
            continue
        if value.producer is None or value.producer.op.has_effects:
            return True
        if not isinstance(value.op, ops.Shape):
            pending += [earlier for earlier in value.producer.inputs if earlier not in seen]
            seen.update(value.producer.inputs)
    return False
