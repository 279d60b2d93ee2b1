"""Chooses the inner tensors that verification reads besides the outputs."""

from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Node, Signature, Value

# Their results can hide a wrong input: they saturate.
_HIDING = (ops.Softmax, ops.LogSoftmax, ops.Logistic, ops.Tanh, ops.Clamp, ops.Maximum, ops.Minimum)
# A rounding error in their input can flip their result.
_JUMPING = (ops.ArgExtreme, ops.TopK, ops.Comparison, ops.FloorDiv, ops.FloorMod, ops.Sign)
_ROUNDING = (ops.Floor, ops.Ceil, ops.Round, ops.Quantize)
_SELECTING = (ops.Where, ops.NonMaxSuppression, ops.SoftNonMaxSuppression)
_JOINING = (ops.Concat, ops.Pack)
_LAYERS = (ops.Linear, ops.BatchMatMul)

# How many operators may lie between an output and one that hides something from it.
_REACH = 12
_MAX_PER_OUTPUT = 24
_MAX_CHECKPOINTS = 24


@dataclass
class Probes:
    # For each output, earlier tensors that still tell right from wrong when it does not.
    evidence: dict[str, list[Value]]
    # Results of layers, spread over the depth: a signal can fade before it reaches an output.
    checkpoints: list[Value]
    # Float inputs of operators that jump, in the order of running.
    thresholds: list[Value]
    # The tensors that the inputs' elements, and not just their shapes, can change.
    moving: set[Value]

    @staticmethod
    def of(signature: Signature) -> "Probes":
        nodes = signature.graph.ordered()
        probes = Probes({}, [], [], _moving(signature, nodes))
        for name, value in signature.output_values.items():
            probes.evidence[name] = probes._evidence_for(value)
        jumps = (v for node in nodes if _jumps(node) for v in node.inputs if v.dtype.is_float)
        probes.thresholds = [value for value in dict.fromkeys(map(probes._named, jumps)) if value]
        results = (node.outputs[0] for node in nodes if isinstance(node.op, _LAYERS))
        outputs = set(signature.graph.outputs)
        layers = [v for v in results if v.source and v in probes.moving and v not in outputs]
        probes.checkpoints = layers[:: -(-len(layers) // _MAX_CHECKPOINTS) or 1]
        return probes

    @property
    def witnesses(self) -> list[Value]:
        return list(dict.fromkeys(value for values in self.evidence.values() for value in values))

    def _evidence_for(self, output: Value) -> list[Value]:
        found: dict[Value, None] = {}
        seen, frontier = {output}, [output]
        for _ in range(_REACH):
            nodes = [value.producer for value in frontier if value.producer]
            frontier = []
            for node in nodes[:_MAX_PER_OUTPUT]:
                if isinstance(node.op, _LAYERS):
                    # The search ends here, but integer results saturate as an activation does.
                    if node.output.type.quantization and (named := self._named(node.inputs[0])):
                        found[named] = None
                    continue
                # The parts of a join may have ranges too different to judge together.
                hides = isinstance(node.op, (*_HIDING, *_JOINING)) or _jumps(node)
                for value in (value for value in node.inputs if value not in seen):
                    seen.add(value)
                    frontier.append(value)
                    if hides and (named := self._named(value)):
                        found[named] = None
        return list(found)[:_MAX_PER_OUTPUT]

    def _named(self, value: Value) -> Value | None:
        """The nearest computed tensor, at or before this one, that the source has too."""
        for _ in range(_REACH):
            if value.producer is None or value not in self.moving or not value.dtype.in_numpy:
                break
            if value.source is not None:
                return value
            if not value.producer.inputs:
                break
            value = value.producer.inputs[0]
        return None


def _jumps(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return not node.op.to.is_float
    return isinstance(node.op, (*_JUMPING, *_ROUNDING, *_SELECTING, ops.Opaque))


def _moving(signature: Signature, nodes: list[Node]) -> set[Value]:
    moving = set(signature.graph.inputs)
    for node in nodes:
        reads = not isinstance(node.op, ops.Shape) and not moving.isdisjoint(node.inputs)
        if reads or node.op.has_effects:
            moving.update(value for value in node.outputs if value.content is None)
    return moving
