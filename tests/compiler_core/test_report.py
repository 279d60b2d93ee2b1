import json
from contextlib import suppress

import jsonschema_rs
import pytest
import tensorflow as tf

from compiler_core.backends.registry import report_model
from compiler_core.errors import CompileError
from tests.helpers import onnx_models
from tests.helpers.compiling import compile_file, normal
from tests.helpers.tf_models import conv_chain, graph_def, save_graph


def test_the_report_has_true_figures(tmp_path):
    path = save_graph(tmp_path, conv_chain, (None, 6, 6, 3))
    compiled = compile_file(path, knobs={"UseFuseReluPass": False})
    report = compiled.report
    assert report["after"] == {
        "bytes": compiled.model.stat().st_size,
        "operators": 2,
        "operators_by_type": {"Conv2D": 1, "Relu": 1},
        "macs": 6 * 6 * 4 * 27,
        "peak_memory_bytes": 2 * 6 * 6 * 4 * 4,
    }
    assert (report["before"]["bytes"], report["importer"]) == (path.stat().st_size, "native")
    assert report["settings"]["knobs"]["fuse_relu"] is False
    assert report["verification"]["kernels"] == ["builtin", "xnnpack"]
    summaries = {
        e["pass"]: e["rewrites"]
        for e in compiled.events
        if e["phase"] == "optimize" and e["event"] == "summary"
    }
    assert summaries["fuse_bias_add"] == report["rewrites"]["fuse_bias_add"] == 2
    assert "fuse_relu" not in summaries


def test_a_recurrent_layer_does_not_seem_to_grow(tmp_path):
    weights = {"w": normal(1, 12, 5), "r": normal(1, 12, 4) / 2}
    model = onnx_models.model("y = GRU<hidden_size=4>(x, w, r)", "float[n,1,5] x", weights)
    report = compile_file(onnx_models.saved(model, tmp_path)).report
    before, after = report["before"], report["after"]
    assert before["operators_by_type"]["While"] == after["operators_by_type"]["While"]
    assert before["operators"] > 0.8 * after["operators"]


def test_a_name_cannot_forge_a_log_line(tmp_path):
    proto = graph_def(lambda x: tf.nn.relu(tf.add(x, x, "sum")), (3,))
    proto.node[1].name = proto.node[2].input[0] = "sum\n[verify] forged\x1b[2J"
    (path := tmp_path / "model.pb").write_bytes(proto.SerializeToString())
    compiled = compile_file(path, allow_unverified=True)
    text = (compiled.folder / "passes.log").read_text()
    assert (
        r"sum\n[verify] forged" in text and "\n[verify] forged" not in text and "\x1b" not in text
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"targets": ["tflite", "nnapi"], "measure_latency": True, "gates": {"max_bytes": 10**6}},
        {"quantization": {"mode": "dynamic"}},
        {"gates": {"max_bytes": 1}},
        {"outputs": ["absent"]},
    ],
)
def test_a_report_follows_the_published_schema(tmp_path, settings):
    with suppress(CompileError):
        compile_file(save_graph(tmp_path, conv_chain, (1, 6, 6, 3)), **settings)
    (written,) = tmp_path.glob("out-*/report.json")
    report, schema = json.loads(written.read_text()), report_model().model_json_schema()
    jsonschema_rs.validate(schema, report)
    assert report.keys() == schema["properties"].keys()
    assert not jsonschema_rs.is_valid(schema, report | {"verification": {"status": "fine"}})
