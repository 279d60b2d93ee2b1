"""What Android's runtime checks as a model is built."""

import math
import re
from functools import cache

import numpy as np

from compiler_core.backends.nnapi.evaluator.tensors import Rejected, check, is_quantized
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type

_LETTERS = {
    Type.TENSOR_FLOAT32: "F",
    Type.TENSOR_INT32: "I",
    Type.TENSOR_QUANT8_ASYMM: "U",
    Type.TENSOR_QUANT8_ASYMM_SIGNED: "S",
    Type.TENSOR_QUANT8_SYMM_PER_CHANNEL: "C",
    Type.TENSOR_BOOL8: "B",
    Type.FLOAT32: "f",
    Type.INT32: "i",
    Type.BOOL: "b",
}
_TYPE_LEVELS = {"B": 29, "b": 29, "C": 29, "S": 30}

# The forms of each operation: a pattern over the letters of "inputs>outputs", and the API level
# from which it is valid. U also stands for S.
_FORMS = {
    "ABS": "F>F:29 I>I:30",
    "ADD MUL": "FFi>F:27 UUi>U:27 IIi>I:30",
    "SUB": "FFi>F:28 UUi>U:29 IIi>I:30",
    "DIV": "FFi>F:28",
    "ARGMAX ARGMIN": "[FUI]i>I:29",
    "AVERAGE_POOL_2D MAX_POOL_2D": "([FU])i{6}(iii)?b?>\\1:27",
    "BATCH_TO_SPACE_ND": "([FU])Ib?>\\1:28",
    "SPACE_TO_BATCH_ND": "([FU])IIb?>\\1:28",
    "CAST": "[FUI]>[FUI]:29",
    "CONCATENATION": "([FU])\\1*i>\\1:27",
    "CONV_2D": "(FFF|U[UC]I)i{4}(iii)?(b|bii)?>[FU]:27",
    "DEPTHWISE_CONV_2D": "(FFF|U[UC]I)i{5}(iii)?(b|bii)?>[FU]:27",
    "GROUPED_CONV_2D": "(FFF|U[UC]I)i{5}(iii)?b>[FU]:29",
    "TRANSPOSE_CONV_2D": "(FFF|U[UC]I)(I|iii)i{4}b>[FU]:29",
    "FULLY_CONNECTED": "FFFi>F:27 UUIi>U:27",
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": "([FU])ib?>\\1:27",
    "DEQUANTIZE": "U>F:27",
    "QUANTIZE": "F>U:29",
    "ELU": "Ff>F:30",
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": "([FUIB])\\1>B:29",
    "EXP LOG RSQRT SIN SQRT": "F>F:29",
    "FLOOR": "F>F:27",
    "GATHER": "([FUI])iI>\\1:29",
    "HARD_SWISH": "([FU])>\\1:30",
    "L2_NORMALIZATION": "F>F:27 Fi>F:29",
    "LOCAL_RESPONSE_NORMALIZATION": "Fifff>F:27 Fifffi>F:29",
    "LOGICAL_AND LOGICAL_OR": "BB>B:29",
    "LOGICAL_NOT": "B>B:29",
    "LOGISTIC RELU RELU1 RELU6": "([FU])>\\1:27",
    "LOG_SOFTMAX": "Ffi>F:29",
    "MAXIMUM MINIMUM": "([FUI])\\1>\\1:29",
    "MEAN": "([FU])Ii>\\1:28",
    "NEG": "([FI])>\\1:29",
    "PAD": "FI>F:28 UI>U:29",
    "PAD_V2": "FIf>F:29 UIi>U:29",
    "POW": "FF>F:29",
    "PRELU": "([FU])\\1>\\1:29",
    "REDUCE_ALL REDUCE_ANY": "BIb>B:29",
    "REDUCE_MAX REDUCE_MIN": "([FU])Ib>\\1:29",
    "REDUCE_PROD REDUCE_SUM": "FIb>F:29",
    "RESHAPE": "([FU])I>\\1:27",
    "RESIZE_BILINEAR": "Fii>F:27 ([FU])(ii|ff)b?>\\1:29 ([FU])(ii|ff)bbb>\\1:30",
    "RESIZE_NEAREST_NEIGHBOR": "([FU])(ii|ff)b>\\1:29 ([FU])(ii|ff)bbb>\\1:30",
    "SELECT": "B([FUI])\\1>\\1:29",
    "SLICE": "([FUI])II>\\1:29",
    "SOFTMAX": "([FU])f>\\1:27 ([FU])fi>\\1:29",
    "SPLIT": "([FUI])ii>\\1+:29",
    "STRIDED_SLICE": "([FU])IIIiii>\\1:28",
    "TANH": "F>F:27 U>U:29",
    "TILE": "([FUI])I>\\1:29",
    "TRANSPOSE": "([FU])I>\\1:28",
}
_FORMS_BY_CODE = {code: forms.split() for codes, forms in _FORMS.items() for code in codes.split()}
_LAYERS = (
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "GROUPED_CONV_2D",
    "TRANSPOSE_CONV_2D",
    "FULLY_CONNECTED",
)
_UP_TO_RANK_4 = re.compile(
    "ADD|SUB|MUL|DIV|CONCATENATION|RESHAPE|TRANSPOSE|PAD.*|MEAN|REDUCE_.*|STRIDED_SLICE|SOFTMAX"
    "|RELU.*|LOGISTIC|TANH|FULLY_CONNECTED|DEQUANTIZE|FLOOR|L.*_NORMALIZATION"
)
_OF_RANK_4 = re.compile(".*_2D|RESIZE_.*|.*SPACE.*")


def form_of(model: Model, operation: Operation) -> str:
    """The operand types of an operation, as in "FFi>F"."""
    sides = (operation.inputs, operation.outputs)
    return ">".join("".join(_LETTERS[model.operands[i].type] for i in side) for side in sides)


def validate(model: Model, level: int) -> None:
    """Raises Rejected."""
    for operand in model.operands:
        _check_operand(operand, level)
    check(model.inputs and model.outputs, "a model needs an input and an output")
    interface = [*model.inputs, *model.outputs]
    check(len(set(interface)) == len(interface), "an operand is listed twice as input or output")
    constants = {index for index, o in enumerate(model.operands) if o.value is not None}
    check(constants.isdisjoint(interface), "a constant is listed as an input or an output")
    ready = constants | set(model.inputs)
    for operation in model.operations:
        try:
            check(ready.issuperset(operation.inputs), "it reads an operand that has no value")
            check(ready.isdisjoint(operation.outputs), "it writes an operand that has a value")
            _check_operation(model, operation, level)
        except Rejected as error:
            raise Rejected(f"{operation.code} {operation.name!r}: {error}") from None
        ready.update(operation.outputs)
    check(len(ready) == len(model.operands), "an operand is never written")


def _check_operand(operand: Operand, level: int) -> None:
    kind = operand.type
    check(level >= _TYPE_LEVELS.get(_LETTERS[kind], 0), f"API level {level} has no {kind.name}")
    check(bool(operand.dims) == kind.is_tensor, "a tensor needs dimensions, and a scalar has none")
    check(all(operand.dims), "a dimension of 0 is unknown")
    check(math.prod(operand.dims) * kind.numpy.itemsize < 2**32, "an operand has 4 GiB or more")
    if is_quantized(operand):
        limits = np.iinfo(kind.numpy)
        check(operand.scale > 0, "a quantized operand needs a positive scale")
        check(limits.min <= operand.zero_point <= limits.max, "a zero point is out of range")
    elif kind is not Type.TENSOR_INT32:
        check(not operand.scale and not operand.zero_point, f"{kind.name} takes no scale")
    if kind is Type.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        count = operand.dims[operand.channel_dim : operand.channel_dim + 1]
        check((len(operand.channel_scales),) == count, "there must be one scale for each channel")
        check(min(operand.channel_scales) > 0, "a channel needs a positive scale")
    if (value := operand.value) is not None:
        check((value.shape, value.dtype) == (operand.dims, kind.numpy), "a value does not fit")


@cache
def _level_of(code: str, form: str) -> int | None:
    if "U" in form and "S" in form:
        return None
    options = (option.split(":") for option in _FORMS_BY_CODE.get(code, ()))
    unsigned = form.replace("S", "U")
    return next((int(level) for pattern, level in options if re.fullmatch(pattern, unsigned)), None)


def _check_operation(model: Model, operation: Operation, level: int) -> None:
    code, form = operation.code, form_of(model, operation)
    check(level >= (_level_of(code, form) or math.inf), f"API level {level} has no form {form}")
    inputs, y = [model.operands[i] for i in operation.inputs], model.operands[operation.outputs[0]]
    rank = len(inputs[0].dims)
    if _UP_TO_RANK_4.fullmatch(code):
        check(all(len(o.dims) <= 4 for o in (*inputs, y)), "it takes at most rank 4")
    if _OF_RANK_4.fullmatch(code) or (code == "L2_NORMALIZATION" and level < 29):
        check(rank == 4, "it takes rank 4")
    if code == "SOFTMAX" and level < 29:
        check(rank in (2, 4), "it takes rank 2 or 4")
    if code == "FULLY_CONNECTED":
        check(rank >= 2, "it takes at least rank 2")
    if code in _LAYERS:
        check(y.type is inputs[0].type, "the output's type differs from the input's")
    if is_quantized(y) and (code == "MUL" or (code in _LAYERS and level < 29)):
        product = np.float32(inputs[0].scale) * np.float32(inputs[1].scale)
        check(np.float32(y.scale) > product, "the output's scale must exceed the inputs' product")
