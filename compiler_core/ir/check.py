"""The invariants that hold between stages."""

from compiler_core.ir.graph import ABSENT, Graph, Node, Use
from compiler_core.ir.module import Module
from compiler_core.ir.op import ShapeError


class BrokenGraph(Exception):
    """A fault of the compiler, never of the model."""


def check_module(module: Module) -> None:
    for graph in module.graphs:
        try:
            nodes = graph.ordered()
        except ValueError as error:
            raise BrokenGraph(str(error)) from error
        for node in [*nodes, graph.sink]:
            _check_links(graph, node)
        for node in nodes:
            _check_types(node)


def _check_links(graph: Graph, node: Node) -> None:
    for position, value in enumerate(node.inputs):
        if value is not ABSENT and Use(node, position) not in value.uses:
            raise BrokenGraph(f"{node} is missing from the uses of {value}")
        if value.producer and value.producer not in graph:
            raise BrokenGraph(f"{node} reads {value}, whose producer is not in the graph")
        if value.data is not None and value.data.flags.writeable:
            raise BrokenGraph(f"the constant {value} is writable")
    for output in node.outputs:
        for user, position in output.uses:
            if user.inputs[position] is not output or not (user in graph or user is graph.sink):
                raise BrokenGraph(f"{output} lists a stale use by {user}")


def _check_types(node: Node) -> None:
    try:
        inferred = node.op.infer(*node.inputs)
    except ShapeError as error:
        raise BrokenGraph(f"{node}: {error}") from error
    types = inferred if isinstance(inferred, list) else [inferred]
    for expected, output in zip(types, node.outputs, strict=True):
        # Rules do not choose quantization, nor the dtype that goes with it.
        if not output.type.with_shape(expected.shape).agrees_with(output.type) and expected.ranked:
            raise BrokenGraph(f"{node} gives {expected}, but its output says {output.type}")
