"""What nodes cost on any device, for rewrites that save arithmetic and not just operators."""

import math
from collections.abc import Sequence

from compiler_core import ops
from compiler_core.ir import Dim, Node, Value

# In multiply-accumulates, on the high side: a doubtful gain is not worth another operator.
_PER_OPERATOR = 20_000
_PER_ELEMENT = 8
# As 1, a whole sequence would cost no more than one of its tokens.
_OPEN_SIZE = 16


def work(nodes: Sequence[Node]) -> float:
    return sum(_PER_OPERATOR + _arithmetic(node) for node in nodes)


def _arithmetic(node: Node) -> int:
    if isinstance(node.op, ops.Reshaping):
        return 0
    results = [_sizes(result) for result in node.outputs]
    products = node.op.macs([_sizes(x) for x in node.inputs], results[0])
    if isinstance(node.op, ops.Recurrent) and node.outputs[0].uses:
        products += _PER_OPERATOR * results[0][0]  # Each step's result is stored.
    return products + _PER_ELEMENT * sum(map(math.prod, results))


def _sizes(x: Value) -> tuple[int, ...]:
    return tuple(map(_typical, x.shape))


def _typical(size: Dim) -> int:
    if isinstance(size, int):
        return size
    return max(1, sum(factor * _OPEN_SIZE ** len(names) for names, factor in size.terms))
