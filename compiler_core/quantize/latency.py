"""What a module's nodes cost the device in int8 and in float, by its cost table."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from compiler_core import ops
from compiler_core.devices.stand_ins import int8_stand_in, int8_twins, int8_type, lone_node
from compiler_core.ir import DType, Module, Node, Op, Trait, Value
from compiler_core.ir.costs import element_count
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.spec import activations, entry_graphs
from compiler_core.rewrite import Rule
from compiler_core.rewrite.device import DeviceModel

# Accuracy above the floor may cost this share of the time of a plain int8 file, and this many
# nanoseconds, which matter only to a tiny model.
_ALLOWED_SHARE, _ALLOWED_NANOSECONDS = 0.02, 3000
# Of the time that tunings save, this share stays saved. Accuracy may have the rest.
_KEPT_SAVINGS = 0.5
# On a smaller tensor, no kernel is slow enough to pay for two conversions.
_FEW_ELEMENTS = 4096
# A fallback kernel splits the delegate's graph and runs on one thread, so its time counts double.
_FALLBACK_PENALTY = 2


def allowed_time(module: Module, device: DeviceModel, savings: Mapping[str, float]) -> float:
    """A little more than with every operator in its own int8 kernel."""
    plain = device.cost(list(int8_twins(module, zero_point=1).values()))
    return (
        plain * (1 + _ALLOWED_SHARE) + _ALLOWED_NANOSECONDS - _KEPT_SAVINGS * sum(savings.values())
    )


def saved_by_tunings(
    module: Module, device: DeviceModel, rules: Sequence[Rule]
) -> dict[str, float]:
    """The time that each node gains from them once it is in int8, by the key of its output."""
    savings = {}
    for graph in entry_graphs(int8_stand_in(module, 0)):
        time = device.cost(list(graph))
        for node in graph.ordered():
            name = node.outputs[0].tap if node.outputs else None
            if name and Journal().apply(rules, graph, node):
                before, time = time, device.cost(list(graph))
                savings[name] = before - time
    return savings


class Latency:
    def __init__(self, module: Module, device: DeviceModel, savings: Mapping[str, float]) -> None:
        """`savings` are those of the device's tunings."""
        self._device, self._twins = device, int8_twins(module, 0, _as_lowered)
        self._in_int8 = {node: device.cost([twin]) for node, twin in self._twins.items()}
        self._in_float = {node: device.cost([node]) for node in self._twins}
        for node in self._twins:
            if isinstance(node.op, ops.Transpose):  # Wider elements are never quicker to move.
                self._in_float[node] = max(self._in_float[node], self._in_int8[node])
            self._in_int8[node] -= sum(savings.get(y.tap or "", 0) for y in node.outputs)
        tensors = dict.fromkeys(value for node in self._twins for value in activations(node))
        self._conversions = {
            x: device.cost([lone_node(ops.Quantize(DType.INT8), x.type)]) for x in tensors
        }

    def is_faster_in_float(self, node: Node) -> bool:
        """Whether the device has a kernel of its own for the node in float alone."""
        is_large = sum(map(element_count, node.inputs[:1])) >= _FEW_ELEMENTS
        is_refused = self._device.objection(self._twins[node]) is not None
        is_quick = self._in_float[node] < _FALLBACK_PENALTY * self._in_int8[node]
        return is_large and is_refused and is_quick and self._device.objection(node) is None

    def total(self, in_float: Collection[Node]) -> float:
        return self._time(self._twins, in_float, ())

    def added(self, in_float: Collection[Node], more: Collection[Node]) -> float:
        """By computing these nodes in float too."""
        return self._time(more, in_float, more) - self._time(more, in_float, ())

    def of_gate(self, x: Value) -> float:
        """Equalizing across x · gate(x) adds two operators to its one lookup: x is unscaled for the
        gate, and the product is no longer part of the lookup."""
        depth, type = x.shape[-1], int8_type(x.type)
        assert isinstance(depth, int)
        product = unscaling = lone_node(ops.Mul(), type, np.zeros(depth, np.int8))
        if x.rank == 4:
            constants = np.zeros((1, 1, 1, depth), np.int8), np.zeros(depth, np.int32)
            unscaling = lone_node(ops.DepthwiseConv2D(), type, *constants)
        return self._device.cost([unscaling, product])

    def _time(
        self, nodes: Iterable[Node], in_float: Collection[Node], more: Collection[Node]
    ) -> float:
        """Of these nodes, and of the conversions around them."""

        def is_float(node: Node | None) -> bool:
            return node not in self._twins or node in in_float or node in more

        time, tensors = 0.0, dict[Value, None]()
        for node in nodes:
            time += self._in_float[node] if is_float(node) else self._in_int8[node]
            tensors |= dict.fromkeys(activations(node))
        converted = (v for v in tensors if len({*map(is_float, (v.producer, *v.users))}) > 1)
        return time + sum(self._conversions[value] for value in converted)


def _as_lowered(op: Op) -> Op:
    """One that costs as much as what the quantizer writes for `op`."""
    if op.has(Trait.HARD_GATED):  # Its parts become one lookup.
        return ops.Logistic()
    # The limits of a clamp's input type do its work.
    return ops.Reshape() if isinstance(op, ops.Clamp) else op
