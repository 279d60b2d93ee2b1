"""Nodes that only have the types of int8 ones, to ask a device what those would cost."""

from collections.abc import Callable

import numpy as np

from compiler_core.ir import (
    Builder,
    DType,
    Graph,
    Module,
    Node,
    Op,
    Operand,
    Quantization,
    TensorType,
)


def int8_type(type: TensorType, zero_point: int = 0) -> TensorType:
    return TensorType(DType.INT8, type.shape, Quantization((1.0,), (zero_point,)))


def int8_stand_in(
    module: Module, zero_point: int, written_as: Callable[[Op], Op] = lambda op: op
) -> Module:
    """A copy whose float tensors are typed as int8, and whose weights are zeros. It cannot run."""
    copy = module.clone()
    for node in copy.nodes():
        node.op = written_as(node.op)
        for value in (*node.inputs, *node.outputs):
            if value.dtype is DType.FLOAT32 and value.type.ranked:
                value.type = int8_type(value.type, zero_point)
                if value.data is not None:
                    value.data = value.content = np.broadcast_to(np.int8(0), value.data.shape)
    return copy


def int8_twins(
    module: Module, zero_point: int, written_as: Callable[[Op], Op] = lambda op: op
) -> dict[Node, Node]:
    """Each node's twin in the `int8_stand_in`."""
    pairs = zip(module.graphs, int8_stand_in(module, zero_point, written_as).graphs, strict=True)
    return {a: b for ours, its in pairs for a, b in zip(ours.ordered(), its.ordered(), strict=True)}


def lone_node(op: Op, type: TensorType, *constants: Operand) -> Node:
    graph = Graph()
    return Builder(graph).node(op, [graph.add_input("x", type), *constants])
