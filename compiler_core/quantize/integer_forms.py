"""Arithmetic that has no integer kernel, written as a product, which has one."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Builder, Graph, Node, Op, SourceTensor, Value
from compiler_core.quantize.prepare import remove_unused
from compiler_core.quantize.spec import is_real, key

_HIGHEST_POWER = 4


def write_as_products(graph: Graph) -> None:
    """x / c → x · (1 / c);  -x → x · -1;  xⁿ → x · … · x;  x / √y → x · rsqrt(y)"""
    for node in graph.ordered():
        if len(node.outputs) != 1 or not is_real(node.output):
            continue
        if (product := _product(node, Builder(graph, node.origin))) is None:
            continue
        product.name, product.source = node.output.name, node.output.source
        for user, position in list(node.output.uses):
            user.set_input(position, product)
    remove_unused(graph)


def _product(node: Node, build: Builder) -> Value | None:
    def step(label: str, op: Op, *inputs: Value | Array) -> Value:
        result = build(op, *inputs)
        result.source = SourceTensor(f"{key(node.output)}/{label}")
        return result

    match node.op, node.inputs:
        case ops.Neg(), [x]:
            return build(ops.Mul(), x, np.array(-1, np.float32))
        case ops.Square(), [x]:
            return build(ops.Mul(), x, x)
        case ops.Pow(), [x, exponent] if power := _whole_power(exponent):
            if x.shape != node.output.shape:
                return None
            result = x
            for reached in range(2, power + 1):
                result = step(f"power{reached}", ops.Mul(), result, x)
            return result
        case ops.Div() as op, [x, divisor] if divisor.data is not None:
            with np.errstate(all="ignore"):
                inverse = np.asarray(1 / divisor.data)
            is_finite = np.isfinite(inverse).all()
            return build(ops.Mul(op.activation), x, inverse) if is_finite else None
        case ops.Div() as op, [x, root] if root.producer and isinstance(root.op, ops.Sqrt):
            inverse_root = step("rsqrt", ops.Rsqrt(), root.producer.inputs[0])
            return build(ops.Mul(op.activation), x, inverse_root)
    return None


def _whole_power(exponent: Value) -> int | None:
    if exponent.data is None or exponent.data.size != 1:
        return None
    power = exponent.data.item()
    return int(power) if power in range(2, _HIGHEST_POWER + 1) else None
