"""Why TFLite's NNAPI delegate refuses an operator on Android 11 and later, from the checks in its
source. A driver may refuse more."""

import math
from collections.abc import Iterator

from compiler_core import ops
from compiler_core.backends.tflite.versions import operator_version
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.decompositions.operands import quantization_of
from compiler_core.devices.delegates import (
    NO_KERNEL,
    is_constant,
    shared_objections,
    tflite_name,
)
from compiler_core.ir import DType, Node

_NAMES = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_TO_SPACE_ND BIDIRECTIONAL_SEQUENCE_LSTM CAST
    CONCATENATION CONV_2D COS DENSIFY DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU
    EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FULLY_CONNECTED GATHER GREATER GREATER_EQUAL
    HARD_SWISH HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX
    LSH_PROJECTION LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG NOT_EQUAL PACK PAD PADV2 POW PRELU
    QUANTIZE REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RNN RSQRT SELECT SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH
    TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN
    UNPACK
"""
_OPERATORS = frozenset(_NAMES.split())
_NEWEST_DENSE_VERSION = 5


class NnapiDelegate(Runtime):
    falls_back = True

    def objection(self, node: Node) -> Objection | None:
        return next(_objections(node), None)


def _objections(node: Node) -> Iterator[Objection]:
    op = node.op
    if tflite_name(node) not in _OPERATORS:
        yield NO_KERNEL
    yield from shared_objections(node)
    match op:
        case ops.FullyConnected() if (
            scales := quantization_of(node.inputs[1])
        ) and scales.per_channel:
            yield Objection("Android takes no dense weights with a scale for each channel", ())
        case ops.FullyConnected() if (version := operator_version(node)) > _NEWEST_DENSE_VERSION:
            reason = f"it takes it up to version {_NEWEST_DENSE_VERSION}, and this is {version}"
            yield Objection(reason, ())
        case ops.Reduce() if node.output.rank == 0:
            yield Objection("the result is a scalar", ())
        case ops.Gather() if node.inputs[1].rank == 0 or op.batch_dims:
            yield Objection("the indices are a scalar, or have batch dimensions", ())
        case ops.Div() if node.output.dtype is not DType.FLOAT32:
            yield Objection("it divides floats only", ())
        case ops.Arithmetic() if op.activation and node.output.dtype is DType.INT32:
            yield Objection("it fuses no activation into int32 arithmetic", ())
        case ops.AveragePool2D() if node.output.type.quantization and math.prod(op.window) > 256:
            yield Objection("a quantized window of over 256 elements could overflow", ())
        case ops.BatchToSpaceND() if node.inputs[2].data is None or node.inputs[2].data.any():
            yield Objection("it cannot crop", ())
        case ops.TransposeConv() if not all(map(is_constant, node.inputs[1:3])):
            yield Objection("the weights or the output's shape are computed at run time", ())
