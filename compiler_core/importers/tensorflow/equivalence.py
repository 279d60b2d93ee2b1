"""Signatures that compute the same thing, as `serve` and `serving_default` from Keras do.

They share one graph in the artifact: XNNPACK packs the weights anew for every graph.
"""

from typing import Any

from compiler_core.importers.tensorflow.blocks import UNUSED, Block, Compound
from compiler_core.importers.tensorflow.nodes import Ref, TfNode
from compiler_core.importers.tensorflow.plans import Plan
from compiler_core.importers.tensorflow.screening import VARIABLES


def counterparts(first: Plan, second: Plan) -> dict[str, str] | None:
    """For each node of the first plan, the one that does its work in the second; None unless the
    plans differ only in the names of their nodes."""
    interfaces = [(list(plan.inputs), list(plan.outputs)) for plan in (first, second)]
    if interfaces[0] != interfaces[1] or _nameless(first.block) != _nameless(second.block):
        return None
    return {a.name: b.name for a, b in zip(first.block.nodes, second.block.nodes, strict=True)}


def _nameless(block: Block) -> list[Any]:
    """The block with positions in place of names."""
    parameters = {ref: position for position, ref in enumerate(block.parameters)} | {UNUSED: None}
    nodes = {node.name: position for position, node in enumerate(block.nodes)}

    def place(ref: Ref) -> Any:
        return parameters[ref] if ref in parameters else (nodes.get(ref.node, ref.node), ref.port)

    steps = [(node.op, _definition(node), [*map(place, node.inputs)]) for node in block.nodes]
    return [steps, [*map(place, block.results)]]


def _definition(node: TfNode) -> Any:
    if node.op in VARIABLES:
        return node.name
    # A compound's functions are its blocks; their names say nothing.
    attributes = {
        key: value
        for key, value in node.attributes.items()
        if not (key.startswith("_") or value.HasField("func") or value.list.func)
    }
    blocks = node.blocks if isinstance(node, Compound) else []
    return attributes, [_nameless(block) for block in blocks]
