"""Why the GPU delegate refuses an operator, from the checks in the source of current LiteRT. A
driver may refuse more."""

from collections.abc import Iterator

from compiler_core import ops
from compiler_core.decompositions import movement
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.devices.delegates import (
    NO_KERNEL,
    computed_tensors,
    shared_objections,
    tflite_name,
)
from compiler_core.ir import DType, Node, Value

_NAMES = """
    ABS ADD ADD_N ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BITCAST CAST CEIL CONCATENATION CONV_2D COS
    CUMSUM DENSIFY DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU
    EMBEDDING_LOOKUP EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER
    GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PACK PAD
    PADV2 POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6
    RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RIGHT_SHIFT ROUND RSQRT
    SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV
"""
_OPERATORS = frozenset(_NAMES.split())
_CASTS = [{DType.FLOAT32, other} for other in (DType.FLOAT32, DType.INT32, DType.BOOL)]


class GpuDelegate(Runtime):
    falls_back = True

    def objection(self, node: Node) -> Objection | None:
        return next(_objections(node), None)


def _objections(node: Node) -> Iterator[Objection]:
    op = node.op
    if tflite_name(node) not in _OPERATORS:
        yield NO_KERNEL
    yield from shared_objections(node)
    moves_integers = isinstance(op, ops.Cast | ops.Gather | ops.OneHot | ops.TopK | ops.Opaque)
    if not moves_integers and any(value.dtype is DType.INT32 for value in computed_tensors(node)):
        yield Objection("it does not compute in int32", ())
    match op:
        case ops.Slice() | ops.StridedSlice() | ops.Pad() | ops.PadV2() | ops.MirrorPad() if (
            node.inputs[0].rank < 3
        ):
            yield Objection("it slices and pads only at rank 3 or 4", ())
        case ops.StridedSlice() if op.shrink_axis_mask:
            yield Objection("the slice drops an axis", ())
        case ops.MirrorPad(mode=ops.Mirror.SYMMETRIC):
            yield Objection(
                "it mirrors only without repeating the edge", [movement.mirror_by_gathering]
            )
        case ops.Softmax() if op.beta != 1:
            yield Objection("beta is not 1", ())
        case ops.Gather() if node.inputs[1].rank != 1:
            yield Objection("the indices are not a vector", ())
        case ops.Cast() if {node.inputs[0].dtype, op.to} not in _CASTS:
            yield Objection(f"it does not cast {node.inputs[0].dtype} to {op.to}", ())
        case ops.Add() | ops.Mul() if not _broadcasts(*node.inputs):
            yield Objection("it does not broadcast between these ranks", ())
        case ops.Select() if any(v.rank and v.shape != node.output.shape for v in node.inputs[1:]):
            yield Objection(
                "it broadcasts only scalars in a selection", [movement.broadcast_for_select]
            )


def _broadcasts(a: Value, b: Value) -> bool:
    short, long = sorted((a.shape, b.shape), key=len)
    if len(short) in (0, 1, len(long)):
        return True
    return len(long) == 4 and (len(short) == 3 or short in ((1, 1), (long[0], long[3])))
