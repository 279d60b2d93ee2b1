"""Quantization-aware models as TensorFlow and ONNX save them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnx import helper, numpy_helper

from tests.helpers import litert
from tests.helpers.compiling import compile_file, normal
from tests.helpers.quantizing import assert_follows_the_specification
from tests.helpers.tf_models import save_graph


def convolution_scales(result):
    """Of its input, its weights and its output."""
    assert_follows_the_specification(result.model)
    assert result.report["quantization"]["int8_mac_share"] == 1
    graph = litert.tables(result.model).subgraphs[0]
    node = graph.operators[result.operators.index("CONV_2D")]
    return [graph.tensors[at].quantization.scale for at in (*node.inputs[:2], node.outputs[0])]


def test_fake_quant(tmp_path):
    weights, bias = normal(3, 3, 2, 4) / 3, normal(4)
    peaks = np.abs(weights).max((0, 1, 2))

    def model(x):
        x = tf.quantization.fake_quant_with_min_max_args(x, -2, 2)
        kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(
            weights, -peaks, peaks, narrow_range=True
        )
        y = tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
        return tf.quantization.fake_quant_with_min_max_args(y, 0, 6)

    result = compile_file(save_graph(tmp_path, model, (1, 6, 6, 2)))
    assert result.operators == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    for found, trained in zip(
        convolution_scales(result), (4 / 255, peaks / 127, 6 / 255), strict=True
    ):
        np.testing.assert_allclose(found, trained, rtol=1e-5)
    (got,) = result.run(x0=(x := normal(1, 6, 6, 2))).values()
    np.testing.assert_allclose(got, model(x), atol=1.01 * 6 / 255)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qdq(tmp_path, dtype):
    scales = np.float32([0.002, 0.003, 0.005, 0.007])
    constants = {
        "w": (normal(4, 2, 3, 3) * 30).astype(np.int8),
        "ws": scales,
        "b": np.int32([900, -700, 50, 3000]),
        "bs": scales * np.float32(0.02),
        "xs": np.float32(0.02),
        "ys": np.float32(0.03),
        "zero": dtype(100),
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "xs", "zero"], ["xq"]),
        helper.make_node("DequantizeLinear", ["xq", "xs", "zero"], ["xr"]),
        helper.make_node("DequantizeLinear", ["w", "ws"], ["wr"], axis=0),
        helper.make_node("DequantizeLinear", ["b", "bs"], ["br"], axis=0),
        helper.make_node("Conv", ["xr", "wr", "br"], ["c"], pads=[1] * 4, strides=[2, 2]),
        helper.make_node("QuantizeLinear", ["c", "ys", "zero"], ["yq"]),
        helper.make_node("DequantizeLinear", ["yq", "ys", "zero"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "qdq",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 2, 6, 6])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 4, 3, 3])],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path := tmp_path / "model.onnx")
    result = compile_file(path)
    for found, trained in zip(convolution_scales(result), (0.02, scales, 0.03), strict=True):
        np.testing.assert_allclose(found, trained, rtol=1e-6)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (want,) = onnxruntime.InferenceSession(path, options).run(
        None, {"x": (x := normal(1, 2, 6, 6))}
    )
    np.testing.assert_allclose(result.run(x=x)["y"], want, atol=1.01 * 0.03)
