"""Small mistakes, as a wrong pass or a wrong importer would make them. Shapes stay as they are, so
that only values can give a fault away."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from compiler_core import ops
from compiler_core.ir import Builder, Graph, Module, Node, Op, Value

# A description, and the edit.
Fault: TypeAlias = tuple[str, Callable[[], None]]

_LOOKALIKES: list[tuple[type[Op], ...]] = [
    (ops.Add, ops.Sub),
    (ops.Mul, ops.Div),
    (ops.Maximum, ops.Minimum),
    (ops.Relu, ops.Relu6, ops.Abs),
    (ops.Logistic, ops.Relu0To1),
    (ops.Tanh, ops.ReluN1To1),
    (ops.HardSwish, ops.Relu),
    (ops.Sqrt, ops.Rsqrt),
    (ops.Floor, ops.Round),
    (ops.Greater, ops.GreaterEqual),
    (ops.Less, ops.LessEqual),
    (ops.MaxPool2D, ops.AveragePool2D),
    (ops.Mean, ops.Sum, ops.ReduceMax),
    (ops.ResizeBilinear, ops.ResizeNearestNeighbor),
]
_FLAGS = ("approximate", "align_corners", "half_pixel_centers", "exclusive", "reverse")


def plant(module: Module, kind: str, random: Generator) -> str | None:
    """Edit the module, and say how; None if it has no place for this kind."""
    graphs = module.graphs
    if kind == "branch":
        branches = [g for n in module.nodes() if isinstance(n.op, ops.If) for g in n.op.subgraphs]
        makers, graphs = [_wrong_branch, *list(KINDS.values())[:4]], branches
    else:
        makers = [KINDS[kind]]
    faults = [
        (f"{what} at {node}", edit)
        for graph in graphs
        for node in graph
        if node.outputs and node.outputs[0].content is None
        for maker in makers
        for what, edit in maker(graph, node, random)
    ]
    if not faults:
        return None
    what, edit = faults[random.integers(len(faults))]
    edit()
    return what


def _set_op(node: Node, op: Op) -> Callable[[], None]:
    return lambda: setattr(node, "op", op)


def _set_constant(graph: Graph, node: Node, position: int, data: np.ndarray) -> None:
    old = node.inputs[position]
    new = Builder(graph).constant(np.asarray(data, old.dtype.numpy), old.type.quantization)
    node.set_input(position, new)


def _reroute(old: Value, new: Value) -> None:
    for user, position in list(old.uses):
        if user is not new.producer:
            user.set_input(position, new)


def _dropped(graph: Graph, node: Node, random: Generator) -> Iterator[Fault]:
    def bypass(x: Value) -> None:
        _reroute(node.output, x)
        graph.remove_node(node)

    if getattr(node.op, "activation", None):
        yield "no activation", _set_op(node, replace(node.op, activation=ops.Activation.NONE))
    bias = node.op.bias_of(node) if isinstance(node.op, ops.Linear) else None
    if bias is not None and bias.data is not None:
        position, zeros = node.inputs.index(bias), np.zeros_like(bias.data)
        yield "no bias", lambda: _set_constant(graph, node, position, zeros)
    if len(node.outputs) == 1 and node.output.dtype.is_float and not node.op.has_effects:
        for x in node.inputs:
            if x.data is None and x.type == node.output.type:
                yield "dropped", lambda x=x: bypass(x)


def _swapped(graph: Graph, node: Node, random: Generator) -> Iterator[Fault]:
    if not node.inputs or not node.inputs[0].dtype.is_float:
        return
    for family in (family for family in _LOOKALIKES if type(node.op) in family):
        for other in (other for other in family if other is not type(node.op)):
            yield other.__name__, _set_op(node, other(**vars(node.op)))
    if isinstance(node.op, ops.Gelu | ops.Elu | ops.LeakyRelu):
        yield "Relu", _set_op(node, ops.Relu())
    if isinstance(node.op, ops.Sub | ops.Div | ops.Concat | ops.Select) and len(node.inputs) > 1:
        first, second = node.inputs[-2:]

        def exchange() -> None:
            node.set_input(len(node.inputs) - 2, second)
            node.set_input(len(node.inputs) - 1, first)

        yield "operands exchanged", exchange


def _attribute(graph: Graph, node: Node, random: Generator) -> Iterator[Fault]:
    op, attributes = node.op, vars(node.op)
    if activation := attributes.get("activation"):
        is_relu = activation is ops.Activation.RELU
        other = ops.Activation.RELU6 if is_relu else ops.Activation.RELU
        yield f"activation {other.name}", _set_op(node, replace(op, activation=other))
    for name in (name for name in _FLAGS if name in attributes):
        yield f"{name} flipped", _set_op(node, replace(op, **{name: not attributes[name]}))
    for name in (name for name in ("alpha", "beta") if name in attributes):
        yield f"{name} × 1.1", _set_op(node, replace(op, **{name: attributes[name] * 1.1}))
    if isinstance(op, ops.Convolution) and op.padding is ops.Padding.SAME:
        yield "dilated", _set_op(node, replace(op, dilation=(2,) * len(op.dilation)))
    if isinstance(op, ops.Pool2D) and op.padding is ops.Padding.SAME:
        yield "a wider window", _set_op(node, replace(op, window=(op.window[0], op.window[1] + 1)))
    for position, x in enumerate(node.inputs):
        if x.data is None:
            continue
        if x.dtype.is_float and x.data.size == 1:
            yield (
                "a constant × 1.1",
                lambda p=position, d=x.data: _set_constant(graph, node, p, d * 1.1),
            )
        elif isinstance(op, ops.Pad | ops.PadV2 | ops.MirrorPad) and position == 1:
            shifted = np.stack([x.data.sum(1), 0 * x.data[:, 0]], 1)
            yield "padded on one side", lambda d=shifted: _set_constant(graph, node, 1, d)


def _weight_rows(graph: Graph, node: Node, random: Generator) -> Iterator[Fault]:
    is_lookup = isinstance(node.op, ops.Gather)
    if not (is_lookup or isinstance(node.op, ops.Linear)):
        return
    position, axis = (0, 0) if is_lookup else (1, node.op.channel_axis)
    weights = node.inputs[position]
    if weights.data is None or weights.rank < 2 or not weights.dtype.is_float:
        return

    def spoil(factor: float) -> None:
        data = np.array(weights.data)
        rows = np.moveaxis(data, axis, 0)
        rows[random.choice(len(rows), min(random.integers(1, 4), len(rows)), False)] *= factor
        _set_constant(graph, node, position, data)

    for what, factor in (("zeroed", 0), ("negated", -1), ("halved", 0.5)):
        yield f"rows {what}", lambda factor=factor: spoil(factor)


def _wrong_branch(graph: Graph, node: Node, random: Generator) -> Iterator[Fault]:
    for result in node.outputs:
        if result in graph.outputs and result.dtype.is_float:
            yield "result negated", lambda y=result: _reroute(y, Builder(graph)(ops.Neg(), y))


KINDS = {
    "dropped": _dropped,
    "swapped": _swapped,
    "attribute": _attribute,
    "weight rows": _weight_rows,
    "branch": _wrong_branch,
}
