import math

from compiler_core import ops
from compiler_core.ir import Node, Op, is_static
from compiler_core.ir.evaluation import evaluate
from compiler_core.ir.sharing import MAX_GROWTH, Freedom
from compiler_core.passes.analysis.matching import refusal_to_copy
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(Op)
def fold_constants(node: Node, edit: Rewriter) -> Declined | None:
    """Compute at compile time what depends on constants alone.

    A result more than 16 KiB larger than its inputs is left to run time, and float16, quantized
    and sparse weights stay as small as they are. Shared weights are not stored a second time.

        rsqrt(const + const)  →  const
    """
    arrays = [value.data for value in node.inputs if value.data is not None]
    if len(arrays) < len(node.inputs) or not node.op.can_evaluate or node.op.has_effects:
        return None
    if isinstance(node.op, ops.Transpose):
        return None  # It has a knob of its own.
    if any(value.type.quantization for value in (*node.inputs, *node.outputs)):
        return Declined("the tensors are quantized")
    size = 0
    for output in node.outputs:
        if not (is_static(output.shape) and output.dtype.in_numpy):
            return None
        size += math.prod(output.shape) * output.dtype.numpy.itemsize
    if (growth := size - sum(array.nbytes for array in arrays)) > MAX_GROWTH:
        return Declined(f"the result would add {growth:,} bytes to the file")
    keeps_bytes = isinstance(node.op, ops.Identity | ops.Reshaping)
    may_copy = size > MAX_GROWTH and not keeps_bytes
    if may_copy and (refusal := refusal_to_copy(Freedom.REARRANGE, *node.inputs)):
        return refusal
    if (results := evaluate(node, arrays)) is None:
        return Declined("the operator is not defined for these constants")

    for output, result in zip(node.outputs, results, strict=True):
        edit.replace(output, edit.constant(result))
    return None
