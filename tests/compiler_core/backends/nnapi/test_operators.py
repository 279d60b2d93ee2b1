"""Every operator against LiteRT: alone in the evaluator, and all together as compiled C."""

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.nnapi.evaluator import KERNELS
from compiler_core.backends.nnapi.subnet import OPERATIONS
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Quantization
from tests.helpers.nets import Net
from tests.helpers.nnapi.cases import IMAGE, ON_NNAPI, ON_THE_HOST, QUANTIZED, Quantized, w
from tests.helpers.nnapi.lowering import lower_net, needs

EIGHT_BITS = (DType.UINT8, DType.INT8)


def lacks(name, level):
    """What neither side can run at the oldest levels."""
    if name.startswith(("batch to", "space to batch")):
        return level < 28
    return level < 29 and ("grouped" in name or name.startswith("transposed"))


def lower_case(build, level):
    net = Net()
    return lower_net(net, *build(net), level=level)


def lower_quantized(name, dtype, level):
    net = Net()
    return lower_net(net, QUANTIZED[name](Quantized(net, dtype)), level=level)


@pytest.mark.parametrize("name", ON_NNAPI)
def test_an_operator_runs_on_nnapi(name):
    for level in (29, 30):
        assert lower_case(ON_NNAPI[name], level).assert_like_litert().on_host == []


@pytest.mark.parametrize("name", ON_NNAPI)
def test_older_levels_leave_more_to_the_host(name):
    for level in (27, 28):
        if lacks(name, level):
            with pytest.raises(CompileError, match=r"needs API level 2[89]"):
                lower_case(ON_NNAPI[name], level)
        else:
            lower_case(ON_NNAPI[name], level).assert_like_litert()


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_an_operator_runs_on_the_host(name):
    assert lower_case(ON_THE_HOST[name], 31).assert_like_litert().on_host


@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_operator_is_within_a_step(name, dtype):
    assert lower_quantized(name, dtype, 30).assert_like_litert().on_host == []
    older = lower_quantized(name, dtype, 29).assert_like_litert()
    assert set(older.on_host) == ({"Quantize"} if dtype is DType.INT8 else set())
    if not lacks(name, 27):
        lower_quantized(name, dtype, 27).assert_like_litert()


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("conv", ["CONV_2D"]),
        ("dense", ["FULLY_CONNECTED"]),
        ("dense per channel", ["RESHAPE", "CONV_2D", "RESHAPE"]),
        ("relu to a new scale", ["ADD"]),
        ("relu6 to a new scale", ["ADD"]),
        ("mean to a new scale", ["DEPTHWISE_CONV_2D", "RESHAPE"]),
        ("leaky relu", ["PRELU"]),
        ("mul to a fine scale", ["DEQUANTIZE", "DEQUANTIZE", "MUL", "QUANTIZE"]),
        ("wide average pool", ["DEQUANTIZE", "AVERAGE_POOL_2D", "QUANTIZE"]),
    ],
)
def test_int8_stays_in_integers_where_nnapi_allows(name, codes):
    assert lower_quantized(name, DType.INT8, None).codes == codes


def test_parts_of_a_join_are_requantized():
    q = Quantized(Net(), DType.UINT8)
    joined = q(ops.Concat(1), q.input(4, 9), q.input(4, 9, scale=0.02), scale=0.05, zero_point=120)
    assert lower_net(q.net, joined).assert_like_litert().codes == ["ADD", "CONCATENATION"]


def test_int16_between_operators_does_not_split_the_subnet():
    net = Net()
    fine, coarse = Quantization((3e-4,), (0,)), Quantization((5e-4,), (0,))
    x = net.input(99, dtype=DType.INT16, quantization=fine)
    saturating = net(ops.Add(pot_scale_int16=False), x, x, quantization=fine)
    result = lower_net(net, net(ops.Add(pot_scale_int16=False), saturating, x, quantization=coarse))
    assert result.assert_like_litert().steps.count("Subnet") == 1


def test_stored_weights_are_resolved():
    net, half = Net(), w(3, 1, 1, 4).astype(np.float16)
    per_row = Quantization((0.1, 0.02), (0, 0))
    small = net.constant(np.int8([[5, -90, 17], [127, 3, -60]]), per_row)
    x = net(ops.Conv2D(), net.input(*IMAGE), net(ops.Dequantize(), half))
    y = net(ops.FullyConnected(), x, net(ops.Dequantize(), small))
    assert "DEQUANTIZE" not in lower_net(net, y).assert_like_litert().codes


def everything(level):
    net = Net()
    floats = {**ON_NNAPI, **ON_THE_HOST}
    outputs = [y for name, build in floats.items() if not lacks(name, level) for y in build(net)]
    for dtype in EIGHT_BITS:
        kept = (build for name, build in QUANTIZED.items() if not lacks(name, level))
        outputs += [build(Quantized(net, dtype)) for build in kept]
    return lower_net(net, *outputs, level=level)


@needs("clang")
@pytest.mark.parametrize("level", [27, 30])
def test_the_compiled_bundle_computes_every_case(level, link_flags, tmp_path):
    lowered = everything(level)
    bundle = lowered.bundle(tmp_path).build(link_flags)
    lowered.assert_like_litert(bundle.run)
    bundle.compile_for_android()
    if level == 30:
        assert set(lowered.codes) == OPERATIONS == set(KERNELS)
        with pytest.raises(AssertionError, match="introduced in Android 30"):
            bundle.compile_for_android(29)
