"""Operators on constants alone, for runtimes that take none."""

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import DType, Node, Op, Trait, Value
from compiler_core.ir.costs import element_count
from compiler_core.ir.evaluation import evaluate
from compiler_core.rewrite import Declined, Rewriter

_MOST_ADDED_ELEMENTS = 2**22


@decomposition(Op, needs=Needs.STATIC, on_request=True)
def store_result(node: Node, edit: Rewriter) -> Declined | None:
    """The result becomes a constant, even if the file grows by it."""
    inputs = [_unpacked(edit, x) for x in node.inputs]
    arrays = [x.data for x in inputs if x.data is not None]
    if len(arrays) < len(inputs) or not node.op.can_evaluate or node.op.has_effects:
        return None
    scales = set(map(quantization_of, (*inputs[:1], *node.outputs)))
    keeps_scale = node.op.has(Trait.REARRANGES) and len(scales) == 1
    if any(each and (each.per_channel or not keeps_scale) for each in scales):
        return Declined("it is quantized")
    growth = sum(map(element_count, node.outputs)) - sum(array.size for array in arrays)
    if growth > _MOST_ADDED_ELEMENTS:
        return Declined(f"the result would add {growth:,} numbers to the file")
    if (results := evaluate(node, arrays)) is None:
        return Declined("the operator is not defined for these constants")
    for y, result in zip(node.outputs, results, strict=True):
        edit.replace(y, edit.constant(result, y.type.quantization))
    return None


def _unpacked(edit: Rewriter, x: Value) -> Value:
    """Weights that are stored as float16."""
    if x.producer and isinstance(x.op, ops.Dequantize):
        (stored,) = x.producer.inputs
        if stored.data is not None and stored.dtype is DType.FLOAT16:
            return edit.like(x, stored.data)
    return x
