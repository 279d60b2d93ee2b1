"""What Android's runtime checks as a model is built."""

import math

import numpy as np

from compiler_core.backends.nnapi.evaluator.forms import first_level
from compiler_core.backends.nnapi.evaluator.tensors import Rejected, check, is_quantized
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type

_TYPE_LEVELS = {
    Type.BOOL: 29,
    Type.TENSOR_BOOL8: 29,
    Type.TENSOR_QUANT8_SYMM_PER_CHANNEL: 29,
    Type.TENSOR_QUANT8_ASYMM_SIGNED: 30,
}
_CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D"}
_LAYERS = {*_CONVOLUTIONS, "FULLY_CONNECTED"}
_UP_TO_RANK_4 = {
    *("ADD", "SUB", "MUL", "DIV", "FLOOR", "DEQUANTIZE", "FULLY_CONNECTED"),
    *("CONCATENATION", "RESHAPE", "TRANSPOSE", "PAD", "PAD_V2", "STRIDED_SLICE"),
    *("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_SUM"),
    *("RELU", "RELU1", "RELU6", "LOGISTIC", "TANH", "SOFTMAX"),
    *("L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION"),
}
_OF_RANK_4 = {
    *_CONVOLUTIONS,
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
}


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
    check(level >= _TYPE_LEVELS.get(kind, 0), f"API level {level} has no {kind.name}")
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


def _check_form(model: Model, operation: Operation, level: int) -> None:
    inputs = [model.operands[index].type for index in operation.inputs]
    outputs = [model.operands[index].type for index in operation.outputs]
    since = first_level(operation.code, inputs, outputs)
    if since is None or level < since:
        takes, gives = (", ".join(type.name for type in side) for side in (inputs, outputs))
        raise Rejected(f"API level {level} has no form that takes {takes} and gives {gives}")


def _check_operation(model: Model, operation: Operation, level: int) -> None:
    _check_form(model, operation, level)
    code = operation.code
    inputs, y = [model.operands[i] for i in operation.inputs], model.operands[operation.outputs[0]]
    rank = len(inputs[0].dims)
    if code in _UP_TO_RANK_4:
        check(all(len(o.dims) <= 4 for o in (*inputs, y)), "it takes at most rank 4")
    if code in _OF_RANK_4 or (code == "L2_NORMALIZATION" and level < 29):
        check(rank == 4, "it takes rank 4")
    if code == "SOFTMAX" and level < 29:
        check(rank in (2, 4), "it takes rank 2 or 4")
    if code == "FULLY_CONNECTED":
        check(rank >= 2, "it takes at least rank 2")
    if is_quantized(y) and (code == "MUL" or (code in _LAYERS and level < 29)):
        product = np.float32(inputs[0].scale) * np.float32(inputs[1].scale)
        check(np.float32(y.scale) > product, "the output's scale must exceed the inputs' product")
