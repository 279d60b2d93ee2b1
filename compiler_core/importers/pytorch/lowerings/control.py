"""`torch.cond` and `torch.while_loop`."""

from collections.abc import Sequence
from typing import Any

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import Operand, typed
from compiler_core.importers.pytorch.lowerings.elementwise import truth
from compiler_core.importers.pytorch.lowerings.table import lowers_by_position
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.importers.pytorch.program import Body
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn import loops
from compiler_core.nn.sizes import as_scalar


def _tensors(operands: Sequence[Any]) -> list[Value]:
    return [operand for operand in operands if isinstance(operand, Value)]


def _as_value(build: Builder, result: Operand) -> Value:
    """A size that is known in one branch is a number there."""
    if isinstance(result, Value):
        return result
    return typed(build, result, DType.BOOL if isinstance(result, bool) else DType.INT32)


def _lowering_of(node: TorchNode, body: Body, operands: Sequence[Any], carries: bool) -> loops.Body:
    """Operands that are plain numbers need no input of the graph."""

    def lower(build: Builder, own: list[Value], shared: list[Value]) -> list[Value]:
        inner = iter(shared)
        given = [next(inner) if isinstance(operand, Value) else operand for operand in operands]
        results = node.run_body(build, body, [*own, *given] if carries else given)
        return [_as_value(build, result) for result in results]

    return lower


@lowers_by_position("higher_order.cond")
def cond(
    build: Builder, node: TorchNode, flag: Operand, then: Body, other: Body, operands: Sequence[Any]
) -> Sequence[Any]:
    condition, shared = as_scalar(build, truth(build, flag)), _tensors(operands)
    if condition.known is not None:
        return node.run_body(build, then if condition.known else other, operands)
    graphs = [
        loops.subgraph(build, role, [condition], shared, _lowering_of(node, body, operands, False))
        for role, body in (("then", then), ("else", other))
    ]
    return build.node(ops.If(*graphs), [condition, condition, *loops.passed_in(shared)]).outputs


@lowers_by_position("higher_order.while_loop")
def while_loop(
    build: Builder,
    node: TorchNode,
    goes_on: Body,
    step: Body,
    carried: Sequence[Operand],
    operands: Sequence[Any],
) -> list[Value]:
    initial = [_as_value(build, each) for each in carried]
    condition, body = (_lowering_of(node, each, operands, True) for each in (goes_on, step))
    return loops.while_loop(build, initial, _tensors(operands), condition, body)
