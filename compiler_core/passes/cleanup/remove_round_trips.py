import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node
from compiler_core.passes.analysis.matching import producer
from compiler_core.rewrite import Declined, Rewriter, rule

_CAST_EVERYWHERE = {DType.BOOL, DType.UINT8, DType.INT32, DType.INT64, DType.FLOAT32}


@rule(ops.Cast, ops.Quantize)
def remove_round_trips(node: Node, edit: Rewriter) -> Declined | None:
    """Skip a conversion to a type that loses nothing, when another conversion follows it.

    cast(cast(int32 x, int64), float32)  →  cast(x, float32)
    quantize(dequantize(q))              →  q, at the same scale
    """
    first = producer(node.inputs[0], ops.Cast if isinstance(node.op, ops.Cast) else ops.Dequantize)
    if first is None:
        return None
    x = first.inputs[0]
    if isinstance(node.op, ops.Quantize):
        if x.type != node.output.type or x.dtype not in (DType.INT8, DType.UINT8, DType.INT16):
            return Declined("the scale or the type changes")
    elif x.type.quantization or not _holds(first.output.dtype, x.dtype):
        return Declined(f"{first.output.dtype} cannot hold every {x.dtype}")
    elif x.dtype is not node.output.dtype:
        if not {x.dtype, node.output.dtype} <= _CAST_EVERYWHERE:
            return Declined("older runtimes lack the direct cast")
        if first.output.dtype.is_float and node.output.dtype is DType.UINT8:
            return Declined("floats and integers overflow differently")
        x = edit(node.op, x)
    edit.replace(node.output, x)
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    if not (wide.in_numpy and narrow.in_numpy) or (narrow is DType.INT64 and wide.is_float):
        return False
    return narrow is not DType.UINT64 and bool(np.can_cast(narrow.numpy, wide.numpy))
