"""Arithmetic that has no integer kernel, written as a product, which has one."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Graph, Node, Value
from compiler_core.quantize.journal import Journal, keyed
from compiler_core.quantize.spec import is_real
from compiler_core.rewrite import Rewriter

_HIGHEST_POWER = 4


def write_as_products(graph: Graph, journal: Journal) -> None:
    """x / c → x · (1 / c);  -x → x · -1;  xⁿ → x · … · x;  x / √y → x · rsqrt(y)"""
    for node in graph.ordered():
        if len(node.outputs) == 1 and is_real(node.output):
            with journal.editing(graph, node, "write_as_product") as edit:
                if product := _product(node, edit):
                    edit.replace(node.output, product)


def _product(node: Node, edit: Rewriter) -> Value | None:
    match node.op, node.inputs:
        case ops.Neg(), [x]:
            return edit(ops.Mul(), x, np.array(-1, np.float32))
        case ops.Square(), [x]:
            return edit(ops.Mul(), x, x)
        case ops.Pow(), [x, exponent] if power := _whole_power(exponent):
            if x.shape != node.output.shape:
                return None
            result = x
            for reached in range(2, power + 1):
                result = keyed(edit(ops.Mul(), result, x), node, f"power{reached}")
            return result
        case ops.Div() as op, [x, divisor] if divisor.data is not None:
            with np.errstate(all="ignore"):
                inverse = np.asarray(1 / divisor.data)
            is_finite = np.isfinite(inverse).all()
            return edit(ops.Mul(op.activation), x, inverse) if is_finite else None
        case ops.Div() as op, [x, root] if root.producer and isinstance(root.op, ops.Sqrt):
            inverse_root = keyed(edit(ops.Rsqrt(), root.producer.inputs[0]), node, "rsqrt")
            return edit(ops.Mul(op.activation), x, inverse_root)
    return None


def _whole_power(exponent: Value) -> int | None:
    if exponent.data is None or exponent.data.size != 1:
        return None
    power = exponent.data.item()
    return int(power) if power in range(2, _HIGHEST_POWER + 1) else None
