"""Models that were quantized before they came here."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from compiler_core import ops
from compiler_core.importers.loading import load_source
from compiler_core.ir import Quantization
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits
from tests.helpers.compiling import normal, refusal
from tests.helpers.onnx_models import check, model, saved


def int8(*shape):
    return (normal(*shape) * 30).astype(np.int8)


CONSTANTS = {
    "s": 0.03125,
    "other": 0.047,
    "z": np.uint8(120),
    "sz": np.int8(-3),
    "w": int8(4, 3, 2, 2),
    "ws": [0.5, 0.25, 0.125, 0.0625],
    "wz": np.zeros(4, np.int8),
    "b": np.array([100, -200, 300, 50], np.int32),
    "m": int8(5, 4),
    "cs": [0.02, 0.03, 0.05],
    "cz": np.array([1, -2, 3], np.int8),
    "coarse": 4.0,
    "blocks": np.abs(normal(3, 4)),
}
QDQ_CONV = """q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)
    k = DequantizeLinear <axis = 0> (w, ws, wz)  bias = DequantizeLinear (b, s)
    y = Conv (d, k, bias)"""


@pytest.mark.parametrize(
    "text",
    [
        QDQ_CONV,
        "y = QuantizeLinear (x, s, sz)",
        "q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, other, z)",
        "q = QuantizeLinear (x, cs, cz)  y = DequantizeLinear (q, cs, cz)",
        "q = QuantizeLinear (x, s, z)  y = MaxPool <kernel_shape = [2, 2]> (q)",
        "k = DequantizeLinear <axis = 0, block_size = 2> (m, blocks)  y = MatMul (x, k)",
        "q = QuantizeLinear (blocks, other, sz)  k = DequantizeLinear (q, other, sz)  "
        "t = Transpose <perm = [0, 2, 3, 1]> (x)  y = MatMul (t, k)",
        "q, scale, zero = DynamicQuantizeLinear (x)  y = MatMulInteger (q, m, zero, sz)",
        "q = QuantizeLinear (x, s, z)  y = ConvInteger <pads = [1, 0, 0, 1]> (q, w, z)",
        "q = QuantizeLinear (x, s, z)  y = QLinearConv (q, s, z, w, ws, wz, coarse, z, b)",
        "q = QuantizeLinear (x, s, z)  y = QLinearMatMul (q, s, z, m, ws, wz, coarse, z)",
    ],
)
def test_quantized_operators(tmp_path, text):
    inputs = {"x": normal(2, 3, 4, 5)}
    check(tmp_path, model(text, inputs, CONSTANTS), inputs)


def test_ties_round_to_even(tmp_path):
    inputs = {"x": np.arange(-9, 9, dtype=np.float32) / 64}
    text = "q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z)"
    assert "QUANTIZE" in check(tmp_path, model(text, inputs, CONSTANTS), inputs).operators


def test_pairs_and_weights_carry_their_scales(tmp_path):
    path = saved(model(QDQ_CONV, {"x": normal(2, 3, 4, 5)}, CONSTANTS), tmp_path)
    nodes = list(load_source(path, Settings(), Limits(), tmp_path).module.nodes())
    assert {n.inputs[0].type.quantization for n in nodes if isinstance(n.op, ops.Dequantize)} == {
        Quantization((0.03125,), (120,)),
        Quantization((0.5, 0.25, 0.125, 0.0625), (0, 0, 0, 0), 0),
    }


def test_four_bits_are_read_but_not_made(tmp_path):
    def with_nibbles(text):
        proto = model(text, "float[3] x", {"s": 0.5})
        proto.graph.initializer.append(helper.make_tensor("n", TensorProto.INT4, [3], [-8, 7, 1]))
        proto.graph.initializer.append(helper.make_tensor("z", TensorProto.INT4, [], [1]))
        return proto

    check(
        tmp_path, with_nibbles("d = DequantizeLinear (n, s, z)  y = Add (x, d)"), {"x": normal(3)}
    )
    made = with_nibbles("q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z)")
    assert "8 or 16 bits" in refusal(saved(made, tmp_path), "unsupported_operator").error.message
