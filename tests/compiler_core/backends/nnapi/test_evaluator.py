"""The evaluator refuses what Android's runtime refuses, and takes the nearest valid model."""

import numpy as np
import pytest

from compiler_core.backends.nnapi.evaluator import Rejected, compute, validate
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type

SCALARS = {bool: Type.BOOL, int: Type.INT32, float: Type.FLOAT32}


def real(*dims, scale=0.0):
    return Operand(Type.TENSOR_FLOAT32, dims, scale)


def quantized(*dims, scale=0.5, zero_point=0):
    return Operand(Type.TENSOR_QUANT8_ASYMM_SIGNED, dims, scale, zero_point)


def per_channel(*dims):
    return Operand(Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, dims, channel_scales=(0.5,) * dims[0])


def bias(scale):
    return Operand(Type.TENSOR_INT32, (2,), scale)


def one(code, output, *inputs):
    def operand(given):
        if isinstance(given, Operand):
            return given
        kind = Type.TENSOR_INT32 if isinstance(given, list) else SCALARS[type(given)]
        return Operand(kind, np.shape(given), value=np.array(given, kind.numpy))

    operands = [*map(operand, inputs), output]
    operation = Operation(code, tuple(range(len(inputs))), (len(inputs),))
    fed = [index for index in operation.inputs if operands[index].value is None]
    return Model(operands, [operation], fed, [len(inputs)])


def run(model, level=31):
    validate(model, level)
    fed = [model.operands[index] for index in model.inputs]
    return compute(model, [np.ones(x.dims, x.type.numpy) for x in fed])


def conv(bias_scale, weights=None):
    image, weights = (1, 2, 2, 2), weights or quantized(2, 1, 1, 2)
    return one(
        "CONV_2D", quantized(*image), quantized(*image), weights, bias(bias_scale), 2, 1, 1, 0
    )


def dense(y, x, weights, offsets):
    return one("FULLY_CONNECTED", y, x, weights, offsets, 0)


def pool(padding, scale=0.5):
    y = quantized(1, 3, 3 + padding, 1, scale=scale)
    return one("MAX_POOL_2D", y, quantized(1, 4, 4, 1), padding, 0, 0, 0, 1, 1, 2, 2, 0)


def ranked(code, *parameters):
    return lambda rank: one(
        code, real(*[1] * rank), real(*[1] * rank), *(p(rank) for p in parameters)
    )


# name: (build, a valid argument, an invalid one, the reason)
REJECTIONS = {
    "ADD at rank 5": (ranked("ADD", lambda _: real(1), lambda _: 0), 4, 5, "rank 4"),
    "RELU at rank 5": (ranked("RELU"), 4, 5, "rank 4"),
    "RESHAPE at rank 5": (ranked("RESHAPE", lambda rank: [1] * rank), 4, 5, "rank 4"),
    "TRANSPOSE at rank 5": (ranked("TRANSPOSE", lambda rank: [*range(rank)]), 4, 5, "rank 4"),
    "dense per channel": (
        lambda weights: dense(quantized(1, 2), quantized(1, 3), weights, bias(0.25)),
        *(quantized(2, 3), per_channel(2, 3), "no form"),
    ),
    "hybrid dense": (
        lambda weights: dense(real(1, 2), real(1, 3), weights, real(2)),
        *(real(2, 3), quantized(2, 3), "no form"),
    ),
    "dense on a vector": (
        lambda x: dense(real(1, 2), x, real(2, 3), real(2)),
        *(real(1, 3), real(3), "at least rank 2"),
    ),
    "dense to rank 3": (
        lambda y: dense(y, real(1, 1, 3), real(2, 3), real(2)),
        *(real(1, 2), real(1, 1, 2), "it gives"),
    ),
    "MUL to a fine scale": (
        lambda scale: one("MUL", quantized(2, scale=scale), quantized(2), quantized(2), 0),
        *(0.26, 0.25, "must exceed"),
    ),
    "QUANTIZE of integers": (
        lambda x: one("QUANTIZE", quantized(2), x),
        real(2),
        quantized(2),
        "form",
    ),
    "BATCH_MATMUL": (
        lambda code: one(code, real(2, 2), real(2, 2), real(2, 2)),
        *("MAXIMUM", "BATCH_MATMUL", "no form"),
    ),
    "scale 0": (lambda s: one("DEQUANTIZE", real(2), quantized(2, scale=s)), 1.0, 0.0, "positive"),
    "float with a scale": (lambda s: one("RELU", real(2), real(2, scale=s)), 0.0, 1.0, "no scale"),
    "rank-0 constant": (
        lambda dims: one(
            "POW", real(2), real(2), Operand(Type.TENSOR_FLOAT32, dims, value=np.ones(dims, "f"))
        ),
        *((1,), (), "needs dimensions"),
    ),
    "no input": (
        lambda value: one("RELU", real(2), Operand(Type.TENSOR_FLOAT32, (2,), value=value)),
        *(None, np.ones(2, "f"), "needs an input"),
    ),
    "axis -1": (lambda axis: one("CONCATENATION", real(4), real(2), real(2), axis), 0, -1, "front"),
    "negative PAD": (lambda n: one("PAD", real(2 + n), real(2), [[n, 0]]), 1, -1, "negative"),
    "pool padding": (pool, 1, 2, "less than the filter"),
    "wrong output shape": (lambda size: one("RELU", real(size), real(2)), 2, 3, "it gives"),
    "bias scale": (lambda error: conv(0.25 * (1 + error)), 5e-7, 1e-5, "wrong scale"),
    "per-channel bias": (lambda scale: conv(scale, per_channel(2, 1, 1, 2)), 0.0, 0.25, "scale 0"),
    **{
        f"{code} output": (
            lambda y, code=code, rest=rest: one(code, y, quantized(2), *rest),
            quantized(2, scale=scale, zero_point=zero_point),
            quantized(2, scale=scale, zero_point=zero_point + 1),
            "must span",
        )
        for code, scale, zero_point, rest in (
            ("SOFTMAX", 1 / 256, -128, [1.0]),
            ("LOGISTIC", 1 / 256, -128, []),
            ("TANH", 1 / 128, 0, []),
        )
    },
    "RELU scale": (lambda s: one("RELU", quantized(2, scale=s), quantized(2)), 0.5, 0.4, "differ"),
    "pool scale": (lambda scale: pool(0, scale), 0.5, 0.4, "differ"),
    "MEAN scale": (
        lambda scale: one("MEAN", quantized(1, scale=scale), quantized(2), [0], 1),
        *(0.5, 0.4, "differ"),
    ),
}


@pytest.mark.parametrize("name", REJECTIONS)
def test_it_rejects_what_android_rejects(name):
    build, valid, invalid, reason = REJECTIONS[name]
    run(build(valid))
    with pytest.raises(Rejected, match=reason):
        run(build(invalid))


@pytest.mark.parametrize(
    ("model", "level"),
    [
        (one("DIV", real(2), real(2), real(2), 0), 28),
        (one("EXP", real(2), real(2)), 29),
        (one("HARD_SWISH", real(2), real(2)), 30),
        (one("RELU", quantized(2), quantized(2)), 30),
    ],
)
def test_it_knows_api_levels(model, level):
    run(model, level)
    with pytest.raises(Rejected, match=f"API level {level - 1} has no"):
        run(model, level - 1)


def test_an_operand_cannot_be_both_input_and_output():
    model = one("RELU", real(2), real(2))
    model.outputs.append(0)
    with pytest.raises(Rejected, match="listed twice"):
        run(model)
