"""What TFLite Micro lacks or miscomputes takes another form, which gives LiteRT's values there."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.devices.microcontroller.objections import micro_objection
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Quantization
from compiler_core.ops import compose
from tests.helpers.micro import fitted, run_on_micro
from tests.helpers.nets import Net, run_module

OFFSET = Quantization((0.5,), (3,))


def ints(net, *shape):
    return net.input(*shape, dtype=DType.INT32)


def flags(net, *shape):
    return net(ops.Greater(), net.input(*shape), 1.0)


def per_channel_weights(net):
    steps = net.random.integers(-127, 127, (3, 4), np.int8)
    stored = net.constant(steps, Quantization((0.01, 0.1, 1.0), (0, 0, 0)))
    return net(ops.FullyConnected(), net.input(2, 4), net(ops.Dequantize(), stored))


def padded_batches(net):
    x = net.input(1, 4, 4, 2, dtype=DType.INT8, quantization=OFFSET)
    return net(ops.SpaceToBatchND(), x, net.ints([2, 2]), net.ints([[1, 1], [0, 2]]))


def computed_index(net):
    # From -3 to 3.
    index = net(ops.Reshape(), ints(net), net.ints([]))
    begin, end = compose.vector(net, [0, index]), compose.vector(net, [0, net(ops.Add(), index, 1)])
    return net(ops.StridedSlice(1, 1, 2), net.input(2, 5), begin, end, net.ints([1, 1]))


# It runs these as they are, and says nothing.
MISCOMPUTED = {
    "per-channel weights": per_channel_weights,
    "padded batches": padded_batches,
    "int32 activation": lambda n: n(ops.Add(ops.Activation.RELU_N1_TO_1), ints(n, 9), ints(n, 9)),
}
LACKING = {
    "gelu": lambda n: n(ops.Gelu(), n.input(9)),
    "unit clamp": lambda n: n(ops.Relu0To1(), n.input(9)),
    "signed clamp": lambda n: n(ops.ReluN1To1(), n.input(9)),
    "sign": lambda n: n(ops.Sign(), n.input(9)),
    "cube": lambda n: n(ops.Pow(), n.input(9), 3.0),
    "inverse power": lambda n: n(ops.Pow(), n(ops.Exp(), n.input(9)), -1.5),
    "six axes": lambda n: n(ops.Transpose((5, 3, 1, 0, 2, 4)), n.input(2, 2, 3, 2, 2, 3)),
    "spectrum": lambda n: n(ops.ComplexAbs(), n(ops.Rfft2D(), n.input(3, 1, 8), n.ints([1, 8]))),
    "tile": lambda n: n(ops.Tile(), n.input(2, 3), n.ints([5, 2])),
    "wide join": lambda n: n(ops.Concat(1), *(n.input(2, 1) for _ in range(23))),
    "any": lambda n: n(ops.ReduceAny((1,)), flags(n, 9, 2)),
    "transposed flags": lambda n: n(ops.Transpose((1, 0)), flags(n, 3, 4)),
    "selected flags": lambda n: n(ops.Select(), flags(n, 9), flags(n, 9), flags(n, 9)),
    "selected integers": lambda n: n(ops.Select(), flags(n, 9), ints(n, 9), n.ints(2**30 + 1)),
    "integer table": lambda n: n(ops.Gather(), n.ints([7, -9, 2**24, 5]), n(ops.Abs(), ints(n, 9))),
    "negated integers": lambda n: n(ops.Neg(), ints(n, 9)),
    "expanded integers": lambda n: n(ops.ExpandDims(0), ints(n, 9)),
    "one hot": lambda n: n(ops.OneHot(1), ints(n, 9), n.ints(3), n.scalar(2), n.scalar(-1)),
    "computed index": computed_index,
    "five axes": lambda n: n(ops.Prelu(), n.input(2, 2, 2, 3, 4), n.weights(4)),
    "float16": lambda n: n(ops.Add(), n.input(2), n(ops.Dequantize(), np.float16([0.5, 3]))),
    "uint8": lambda n: n(
        ops.Quantize(DType.UINT8), n.input(9), quantization=Quantization((0.1,), (99,))
    ),
}


@pytest.mark.parametrize("name", [*MISCOMPUTED, *LACKING])
def test_the_form_gives_litert_values(name):
    net = Net()
    result = (MISCOMPUTED | LACKING)[name](net)
    module, inputs = net.module(result), net.sample_inputs()
    assert any(map(micro_objection, module.nodes()))
    expected = run_module(module, inputs)["y0"]
    actual = run_on_micro(fitted(module), inputs)["y0"]
    assert actual.dtype == expected.dtype
    exact = expected.dtype.kind != "f"
    np.testing.assert_allclose(*np.float64([actual, expected]), *[0 if exact else 1e-5] * 2)
    if name in MISCOMPUTED:
        assert not np.allclose(run_on_micro(module, inputs)["y0"], expected, atol=0.1)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: n(ops.Pow(), n.input(3), 0.3), "it has no such operator"),
        (lambda n: n(ops.Gather(), n.ints([2**24 + 1]), ints(n, 3)), "its kernel takes no int32"),
        (lambda n: n(ops.Where(), flags(n, 3)), "only known at run time"),
        (
            lambda n: n(ops.FullyConnected(), n.input(1, 2), n.constant(np.int8([[1, 2]]), OFFSET)),
            "float inputs and quantized weights",
        ),
    ],
)
def test_what_has_no_form_is_refused_with_the_reason(build, reason):
    net = Net()
    with pytest.raises(CompileError, match=f"TFLite Micro cannot run the model: .*{reason}"):
        fitted(net.module(build(net)))
