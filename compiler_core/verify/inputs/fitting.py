"""What a graph's shape rules say of concrete input shapes, before anything runs."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from compiler_core import ops
from compiler_core.ir import ABSENT, Builder, Graph, Node, ShapeError, Signature, Trait, Value
from compiler_core.ir.costs import byte_size, macs

Shapes: TypeAlias = dict[str, tuple[int, ...]]

# Open sizes may grow a tensor to this many bytes, or to this many times its smallest size.
_MAX_BYTES, _MAX_GROWTH = 2**28, 4
# Effort is counted in multiply-accumulates; these are what a byte and a node cost in them.
_BYTE_EFFORT, _NODE_EFFORT = 5, 100_000
_ASSUMED_ITERATIONS = 32


class Misfit(Enum):
    EMPTY_TENSOR = auto()
    SHAPES_DISAGREE = auto()
    SMALLER_THAN_A_WINDOW = auto()
    TOO_LARGE = auto()


@dataclass
class Fit:
    shapes: Shapes
    misfit: Misfit | None = None
    # Of one call. Past a misfit, open sizes count as 1.
    effort: int = 0
    # The graph's values at these shapes, as far as the rules got.
    concrete: dict[Value, Value] = field(default_factory=dict)

    def at_these_shapes(self, value: Value) -> Value:
        return self.concrete.get(value, value)


def fit_shapes(signature: Signature, nodes: list[Node], shapes: Shapes) -> Fit:
    """`nodes` are the signature's, in order."""
    fit, build = Fit(shapes), Builder(Graph())
    for name, value in signature.input_values.items():
        fit.concrete[value] = build.graph.add_input(name, value.type.with_shape(shapes[name]))
    is_static = all(value.type.is_static for value in signature.graph.inputs)
    for node in nodes:
        copy = node
        if not is_static and fit.misfit in (None, Misfit.EMPTY_TENSOR):
            copy = _rebuild(node, build, fit)
        fit.effort += _effort(copy)
    return fit


def _rebuild(node: Node, build: Builder, fit: Fit) -> Node:
    for value in node.inputs:
        if value not in fit.concrete:
            fit.concrete[value] = value if value is ABSENT else replace(value, uses={})
    try:
        copy = build.node(node.op, [fit.concrete[value] for value in node.inputs])
    except (ShapeError, ValueError) as error:
        is_window = node.op.has(Trait.WINDOWED) and "differ" not in str(error)
        fit.misfit = Misfit.SMALLER_THAN_A_WINDOW if is_window else Misfit.SHAPES_DISAGREE
        return node
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.type = replace(new.type, dtype=old.dtype, quantization=old.type.quantization)
        fit.concrete[old] = new
    for old, new in zip((*node.inputs, *node.outputs), (*copy.inputs, *copy.outputs), strict=True):
        if byte_size(new) > max(_MAX_BYTES, _MAX_GROWTH * byte_size(old)):
            fit.misfit = Misfit.TOO_LARGE
            break
        if 0 in new.shape and 0 not in old.shape:
            if node.op.has(Trait.WINDOWED):
                fit.misfit = Misfit.SMALLER_THAN_A_WINDOW
                break
            fit.misfit = Misfit.EMPTY_TENSOR
    return copy


def _effort(node: Node) -> int:
    own = macs(node) + _BYTE_EFFORT * sum(map(byte_size, node.outputs)) + _NODE_EFFORT
    weights = sum(math.prod(x.data.shape) for x in node.inputs if x.data is not None)
    if node.op.has(Trait.SUMS_PRODUCTS):
        own += _BYTE_EFFORT * weights
    called = sum(_effort(inner) for graph in node.op.subgraphs for inner in graph)
    return own + called * (_ASSUMED_ITERATIONS if isinstance(node.op, ops.While) else 1)
