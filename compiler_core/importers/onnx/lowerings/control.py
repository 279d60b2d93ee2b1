"""If, Loop and Scan."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from onnx import GraphProto

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.graphs import captured_names
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.outcomes import InvalidNode, Tensor, TensorList
from compiler_core.importers.registry import known
from compiler_core.ir import Builder, DType, Graph, ShapeError, Value
from compiler_core.nn.loops import Body, collecting_loop, passed_in, subgraph
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar
from compiler_core.ops import compose

_MAX_UNROLLED = 1024


class _Surroundings:
    """The tensors around a node that its subgraphs read."""

    def __init__(self, node: OnnxNode) -> None:
        self._scope = node.scope
        self.by_name = {name: node.scope[name] for name in captured_names(node.proto)}
        self.values = [
            value
            for tensor in self.by_name.values()
            for value in (tensor.items if isinstance(tensor, TensorList) else [tensor])
        ]

    def run(
        self, build: Builder, graph: GraphProto, inputs: Sequence[Tensor], captured: Sequence[Value]
    ) -> list[Tensor]:
        """`captured` stand for `values` in the graph that is being built."""
        stored = {tensor.name for tensor in graph.initializer}
        names = [slot.name for slot in graph.input if slot.name not in stored]
        if len(names) != len(inputs):
            raise ShapeError(f"its graph takes {len(names)} inputs, but is given {len(inputs)}")
        bound = dict(_regrouped(self.by_name, iter(captured))) | dict(
            zip(names, inputs, strict=True)
        )
        return self._scope.run_subgraph(Build(build.graph, build.origin), graph, bound)


def _regrouped(like: Mapping[str, Tensor], values: Iterator[Value]) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in like.items():
        if isinstance(tensor, TensorList):
            yield name, TensorList(tuple(islice(values, len(tensor.items))))
        else:
            yield name, next(values)


def _plain(tensors: Sequence[Tensor]) -> list[Value]:
    values = [tensor for tensor in tensors if isinstance(tensor, Value)]
    if len(values) < len(tensors):
        raise Unsupported("a sequence whose length is decided at run time")
    return values


@lowers("If")
def if_(build: Builder, node: OnnxNode, condition: Value) -> Sequence[Tensor]:
    around = _Surroundings(node)
    branches = {role: node[f"{role}_branch"] for role in ("then", "else")}
    if condition.known is not None:
        taken = branches["then" if condition.known.item() else "else"]
        return around.run(build, taken, [], around.values)

    def lowered(branch: GraphProto) -> Body:
        return lambda inner, _, captured: _plain(around.run(inner, branch, [], captured))

    # One branch often suits other input shapes than those pinned. Taking it fails in ONNX too.
    graphs: dict[str, Graph] = {}
    faults: dict[str, InvalidNode] = {}
    for role, branch in branches.items():
        try:
            graphs[role] = subgraph(build, role, [condition], around.values, lowered(branch))
        except InvalidNode as fault:
            faults[role] = fault
    for role, error in faults.items():
        if not graphs:
            raise error
        (other,) = graphs.values()
        graphs[role] = subgraph(build, role, [condition], around.values, _failing(other))
        node.scope.notes.append(
            f"The {role} branch of {build.origin.name!r} fails when it is taken: {error}."
        )
    if [x.rank for x in graphs["then"].outputs] != [x.rank for x in graphs["else"].outputs]:
        raise Unsupported("results of different rank (pinning `input_shapes` may choose a branch)")
    op = ops.If(graphs["then"], graphs["else"])
    return build.node(op, [condition, condition, *passed_in(around.values)]).outputs


def _failing(like: Graph) -> Body:
    """TFLite has no assertion, but GATHER checks its index. The index is computed, or else the
    runtime would try it while it loads the model."""

    def body(build: Builder, inputs: list[Value], captured: list[Value]) -> list[Value]:
        index = build(ops.Add(), compose.cast(build, as_scalar(build, inputs[0]), DType.INT32), 1)
        never = build(ops.Gather(), np.zeros(1, np.float32), index)
        return [
            build(
                ops.Fill(),
                build.ints(dim if isinstance(dim, int) else 1 for dim in result.shape),
                compose.cast(build, never, result.dtype),
            )
            for result in like.outputs
        ]

    return body


@lowers("Loop")
def loop(
    build: Builder,
    node: OnnxNode,
    limit: Value | None = None,
    condition: Value | None = None,
    *initial: Tensor,
) -> Sequence[Tensor]:
    around, graph = _Surroundings(node), node["body"]
    true = np.array(True)
    if limit is None and condition is None:
        raise Unsupported("neither a trip count nor a condition")
    limit = build.constant(np.int64(2**63 - 1)) if limit is None else as_scalar(build, limit)
    goes_on = build.constant(true) if condition is None else as_scalar(build, condition)
    if any(isinstance(x, TensorList) for x in (*initial, *around.by_name.values())):
        return _unrolled(build, around, graph, limit, goes_on, initial)

    def one_round(
        inner: Builder, number: Value, states: list[Value], captured: list[Value]
    ) -> list[Value]:
        inputs = [number, inner.constant(true), *states]
        return _plain(around.run(inner, graph, inputs, captured))

    return collecting_loop(build, limit, goes_on, _plain(initial), around.values, one_round)


def _unrolled(
    build: Builder,
    around: _Surroundings,
    graph: GraphProto,
    limit: Value,
    goes_on: Value,
    initial: Sequence[Tensor],
) -> list[Tensor]:
    """A loop over sequences, which exist at compile time alone."""
    states, rounds = list(initial), []
    for number in range(int(known(limit, "a sequence and a trip count"))):
        if not known(goes_on, "a sequence and a condition").item():
            break
        if number == _MAX_UNROLLED:
            raise Unsupported(f"a sequence and more than {_MAX_UNROLLED} rounds")
        inputs = [build.constant(np.int64(number)), goes_on, *states]
        again, *results = around.run(build, graph, inputs, around.values)
        (goes_on,), states = _plain([again]), results[: len(states)]
        rounds.append(_plain(results[len(states) :]))
    return [*states, *(build(ops.Pack(), *elements) for elements in zip(*rounds, strict=True))]


@lowers("Scan")
def scan(build: Builder, node: OnnxNode, *inputs: Value) -> list[Value]:
    if node.opset < 9:
        raise Unsupported("the batch axis of opset 8")
    around, graph, scanned = _Surroundings(node), node["body"], node["num_scan_inputs"]
    initial, sequences = inputs[:-scanned], list(inputs[-scanned:])
    for slot, (axis, backwards) in enumerate(_orientations(node, "input", scanned)):
        sequence = compose.move_axis(build, sequences[slot], axis, 0)
        sequences[slot] = build(ops.Reverse((0,)), sequence) if backwards else sequence
    true = np.array(True)

    def one_round(
        inner: Builder, number: Value, states: list[Value], captured: list[Value]
    ) -> list[Value]:
        items = [inner(ops.Gather(), sequence, number) for sequence in captured[:scanned]]
        results = around.run(inner, graph, [*states, *items], captured[scanned:])
        return [inner.constant(true), *_plain(results)]

    length = compose.scalar(build, compose.size_of(build, sequences[0], 0))
    shared = [*sequences, *around.values]
    results = collecting_loop(build, length, build.constant(true), initial, shared, one_round)
    outputs = _orientations(node, "output", len(results) - len(initial))
    for slot, (axis, backwards) in enumerate(outputs, len(initial)):
        stack = build(ops.Reverse((0,)), results[slot]) if backwards else results[slot]
        results[slot] = compose.move_axis(build, stack, 0, axis)
    return results


def _orientations(node: OnnxNode, side: str, count: int) -> list[tuple[int, int]]:
    axes, backwards = (node.get(f"scan_{side}_{w}") or [0] * count for w in ("axes", "directions"))
    return list(zip(axes, backwards, strict=True))
