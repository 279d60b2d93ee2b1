"""Why a delegate refuses an operator, from the checks that its source makes.

The GPU rules are those of current LiteRT, and the NNAPI rules those for Android 11 and later. A
device's driver may refuse more.
"""

import math
from collections.abc import Iterator

from compiler_core import ops
from compiler_core.devices.old_runtimes.releases import tflite_name
from compiler_core.ir import ABSENT, DType, Node, Value

_COMMON = """ABS ADD AVERAGE_POOL_2D CONCATENATION CONV_2D COS DENSIFY DEPTHWISE_CONV_2D
    DEPTH_TO_SPACE DEQUANTIZE DIV ELU EXP FLOOR FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOG LOGISTIC
    MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG PAD PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6
    RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RSQRT SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SQRT
    SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV"""
_ACCELERATED = """CAST EMBEDDING_LOOKUP EQUAL GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LSTM NOT_EQUAL PACK PADV2 POW REDUCE_ANY REDUCE_PROD
    RESIZE_NEAREST_NEIGHBOR SELECT SPLIT_V TILE TOPK_V2"""
_XNNPACK = frozenset(f"{_COMMON} BATCH_MATMUL CEIL GELU ROUND SQUARE".split())
_GPU = frozenset(
    f"""{_COMMON} {_ACCELERATED} ADD_N ATAN2 BATCH_MATMUL BITCAST CEIL CUMSUM DYNAMIC_UPDATE_SLICE
    FLOOR_DIV FLOOR_MOD GELU MIRROR_PAD ONE_HOT REDUCE_ALL REVERSE_V2 RIGHT_SHIFT ROUND SELECT_V2
    SIGN SQUARE""".split()
)
_NNAPI = frozenset(
    f"""{_COMMON} {_ACCELERATED} ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BIDIRECTIONAL_SEQUENCE_LSTM
    EXPAND_DIMS FILL HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION
    LOG_SOFTMAX LSH_PROJECTION RNN SPACE_TO_BATCH_ND SQUEEZE SVDF UNIDIRECTIONAL_SEQUENCE_LSTM
    UNIDIRECTIONAL_SEQUENCE_RNN UNPACK""".split()
)

# Their inputs after the first are shapes, sizes or margins.
_CONFIGURED = (
    *(ops.Reshape, ops.Resize, ops.Pad, ops.PadV2, ops.MirrorPad, ops.Slice, ops.StridedSlice),
    *(ops.Tile, ops.SplitV, ops.TopK),
)
_EIGHT_BITS = (DType.INT8, DType.UINT8)
_NO_KERNEL = "it has no such operator"


def xnnpack_objections(node: Node) -> Iterator[str]:
    """These explain a refusal that was observed, so the last one fits any."""
    op = node.op
    if tflite_name(node) not in _XNNPACK:
        yield _NO_KERNEL
    if node.inputs and (x := node.inputs[0]).dtype is not DType.FLOAT32:
        plain = x.dtype not in _EIGHT_BITS or x.type.quantization is None
        yield f"it takes no {x.dtype} tensors" if plain else "it has no 8-bit kernel for this form"
    yield from _computed_settings(node)
    match op:
        case ops.Slice():
            yield "it needs every size stated"
        case ops.StridedSlice():
            yield "it takes no slice with strides, or that drops an axis"
        case ops.Pool2D(window=(1, 1)):
            yield "it takes no 1×1 pool with a stride"
        case ops.Concat() | ops.Split() if len(node.inputs) + len(node.outputs) > 5:
            yield "there are too many parts"
        case ops.Softmax() if op.beta != 1:
            yield "beta is not 1"
        case ops.Linear() if not _is_constant(node.inputs[1]):
            yield "the weights are computed at run time"
    yield "it does not take this form of the operator"


def gpu_objections(node: Node) -> Iterator[str]:
    op = node.op
    if tflite_name(node) not in _GPU:
        yield _NO_KERNEL
    yield from _shared_objections(node)
    moves_integers = isinstance(op, ops.Cast | ops.Gather | ops.OneHot | ops.TopK | ops.Opaque)
    if not moves_integers and any(value.dtype is DType.INT32 for value in _computed(node)):
        yield "it does not compute in int32"
    match op:
        case ops.Slice() | ops.StridedSlice() | ops.Pad() | ops.PadV2() | ops.MirrorPad() if (
            node.inputs[0].rank < 3
        ):
            yield "it slices and pads only at rank 3 or 4"
        case ops.StridedSlice() if op.shrink_axis_mask:
            yield "the slice drops an axis"
        case ops.MirrorPad(mode=ops.Mirror.SYMMETRIC):
            yield "it mirrors only without repeating the edge"
        case ops.Softmax() if op.beta != 1:
            yield "beta is not 1"
        case ops.Gather() if node.inputs[1].rank != 1:
            yield "the indices are not a vector"
        case ops.Cast() if {node.inputs[0].dtype, op.to} not in _GPU_CASTS:
            yield f"it does not cast {node.inputs[0].dtype} to {op.to}"
        case ops.Add() | ops.Mul() if not _gpu_broadcasts(*node.inputs):
            yield "it does not broadcast between these ranks"
        case ops.Select() if any(v.rank and v.shape != node.output.shape for v in node.inputs[1:]):
            yield "it broadcasts only scalars in a selection"


_GPU_CASTS = [{DType.FLOAT32, other} for other in (DType.FLOAT32, DType.INT32, DType.BOOL)]


def _gpu_broadcasts(a: Value, b: Value) -> bool:
    short, long = sorted((a.shape, b.shape), key=len)
    if len(short) in (0, 1, len(long)):
        return True
    return len(long) == 4 and (len(short) == 3 or short in ((1, 1), (long[0], long[3])))


def nnapi_objections(node: Node) -> Iterator[str]:
    op = node.op
    if tflite_name(node) not in _NNAPI:
        yield _NO_KERNEL
    yield from _shared_objections(node)
    match op:
        case ops.Reduce() if node.output.rank == 0:
            yield "the result is a scalar"
        case ops.Gather() if node.inputs[1].rank == 0 or op.batch_dims:
            yield "the indices are a scalar, or have batch dimensions"
        case ops.Div() if node.output.dtype is not DType.FLOAT32:
            yield "it divides floats only"
        case ops.Arithmetic() if op.activation and node.output.dtype is DType.INT32:
            yield "it fuses no activation into int32 arithmetic"
        case ops.AveragePool2D() if node.output.type.quantization and math.prod(op.window) > 256:
            yield "a quantized window of over 256 elements could overflow"
        case ops.BatchToSpaceND() if node.inputs[2].data is None or node.inputs[2].data.any():
            yield "it cannot crop"
        case ops.TransposeConv() if not all(map(_is_constant, node.inputs[1:3])):
            yield "the weights or the output's shape are computed at run time"


def _shared_objections(node: Node) -> Iterator[str]:
    for value in _computed(node):
        if value.dtype not in (DType.FLOAT32, DType.INT32, DType.BOOL, *_EIGHT_BITS):
            yield f"it takes no {value.dtype} tensors"
        if value.rank > 4:
            yield f"a tensor has rank {value.rank}, above 4"
    yield from _computed_settings(node)


def _computed_settings(node: Node) -> Iterator[str]:
    if isinstance(node.op, _CONFIGURED) and not all(map(_is_constant, node.inputs[1:])):
        yield "its shape, sizes or margins are computed at run time"


def _computed(node: Node) -> list[Value]:
    tensors = (value for value in (*node.inputs, *node.outputs) if value is not ABSENT)
    return [value for value in tensors if not (_is_constant(value) or value.is_variable)]


def _is_constant(value: Value) -> bool:
    """Delegates unpack float16, quantized and sparse weights when they load them."""
    while value.producer and isinstance(value.op, ops.Dequantize | ops.Densify):
        value = value.producer.inputs[0]
    return value.is_stored
