"""Chooses the inner tensors that verification reads besides the outputs."""

from compiler_core import ops
from compiler_core.ir import Node, Signature, Trait, Value

# A vanishing tail is judged more leniently, so it is followed only through plain views of it.
_VIEWS = (ops.Reshaping, ops.Identity, ops.Transpose, ops.Slice, ops.StridedSlice)
# Their results can hide a wrong input. A join's parts may differ too much to judge together.
_HIDING = Trait.SATURATES | Trait.DISCONTINUOUS | Trait.JOINS

# How many operators may lie between an output and one that hides something from it.
_REACH = 12
_MAX_PER_OUTPUT = 24
_MAX_CHECKPOINTS = 24


class Probes:
    def __init__(self, signature: Signature) -> None:
        self.nodes = nodes = signature.graph.ordered()
        # The tensors that the inputs' elements, and not just their shapes, can change.
        self.varying = varying_values(signature)
        # For each output, earlier tensors that still tell right from wrong when it does not.
        self.before_outputs = {
            name: self._before(value) for name, value in signature.output_values.items()
        }
        self.near_outputs = list(
            dict.fromkeys(v for vs in self.before_outputs.values() for v in vs)
        )

        # Results of layers, spread over the depth: a signal can fade before it reaches an output.
        results = (node.outputs[0] for node in nodes if node.op.has(Trait.SUMS_PRODUCTS))
        outputs = set(signature.graph.outputs)
        layers = [v for v in results if v.source and v in self.varying and v not in outputs]
        self.checkpoints = layers[:: -(-len(layers) // _MAX_CHECKPOINTS) or 1]

        # Tensors that may be empty at any size, as a list of detections is.
        self.sized_by_values: set[Value] = set()
        for node in nodes:
            follows = not self.sized_by_values.isdisjoint(node.inputs)
            if follows or _takes_sizes_from_values(node, self.varying):
                self.sized_by_values.update(node.outputs)

        self.vanishing: set[Value] = set()
        for node in nodes:
            is_moved = isinstance(node.op, _VIEWS) and node.inputs[0] in self.vanishing
            if is_moved or node.op.has(Trait.VANISHING_TAIL):
                self.vanishing.add(node.output)

        # Rounded to whole numbers right after an input, as in `x // 0.1`. IEEE arithmetic gives
        # these to the bit, so no difference in them is a matter of rounding.
        self.exact: set[Value] = set()
        for node in nodes:
            if node.op.has(Trait.ROUNDS):
                self.exact.update(_one_step_from_an_input(node.inputs[0], signature))

        # Where the source is handed our value, so that a last bit's difference goes no further.
        operands = (x for node in nodes if node.op.has(Trait.DISCONTINUOUS) for x in node.inputs)
        tails = (node.output for node in nodes if node.op.has(Trait.VANISHING_TAIL))
        cuts = [self._in_source(x) for x in operands if x.dtype.is_float]
        cuts += [value for value in tails if value.source and value in self.varying]
        self.cuts = [v for v in dict.fromkeys(cuts) if v and v not in self.exact]

    def _before(self, output: Value) -> list[Value]:
        found: dict[Value, None] = {}
        seen, frontier = {output}, [output]
        for _ in range(_REACH):
            nodes = [value.producer for value in frontier if value.producer]
            frontier = []
            for node in nodes[:_MAX_PER_OUTPUT]:
                if node.op.has(Trait.SUMS_PRODUCTS):
                    # The search ends here, but integer results saturate as an activation does.
                    is_quantized = node.output.type.quantization is not None
                    if is_quantized and (named := self._in_source(node.inputs[0])):
                        found[named] = None
                    continue
                hides = node.op.has(_HIDING)
                for value in (value for value in node.inputs if value not in seen):
                    seen.add(value)
                    frontier.append(value)
                    if hides and (named := self._in_source(value)):
                        found[named] = None
        return list(found)[:_MAX_PER_OUTPUT]

    def _in_source(self, value: Value) -> Value | None:
        """The nearest computed tensor, at or before this one, that the source has too."""
        for _ in range(_REACH):
            if value.producer is None or value not in self.varying or not value.dtype.in_numpy:
                break
            if value.source is not None:
                return value
            if not value.producer.inputs:
                break
            value = value.producer.inputs[0]
        return None


def _takes_sizes_from_values(node: Node, varying: set[Value]) -> bool:
    if isinstance(node.op, ops.Slice | ops.StridedSlice | ops.TopK | ops.Tile | ops.Reshape):
        return not varying.isdisjoint(node.inputs[1:])
    selects = isinstance(node.op, ops.Where | ops.Range | ops.Opaque | ops.If | ops.While)
    return selects and not varying.isdisjoint(node.inputs)


def _one_step_from_an_input(value: Value, signature: Signature) -> list[Value]:
    """`value` and the input, if at most one operation with a constant lies between them."""
    if value in signature.graph.inputs:
        return [value]
    if value.producer and isinstance(value.op, ops.Arithmetic):
        computed = [x for x in value.producer.inputs if x.data is None]
        if len(computed) == 1 and computed[0] in signature.graph.inputs:
            return [value, *computed]
    return []


def varying_values(signature: Signature) -> set[Value]:
    varying = set(signature.graph.inputs)
    for node in signature.graph.ordered():
        reads = not isinstance(node.op, ops.Shape) and not varying.isdisjoint(node.inputs)
        if reads or node.op.has_effects:
            varying.update(value for value in node.outputs if value.content is None)
    return varying
