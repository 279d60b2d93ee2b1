"""The names of a model's nodes, read with none of the compiler's code."""

import json
import zipfile
from pathlib import Path

import h5py
import onnx
from google.protobuf import text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.helpers import litert


def node_names(model: Path, format: str) -> list[str]:
    """Those of the outermost graph. For Keras, the layers."""
    readers = {
        "onnx": _onnx,
        "graphdef": _graph_def,
        "savedmodel": _saved_model,
        "keras": _keras,
        "tflite": _tflite,
        "pt2": _pt2,
    }
    return readers[format](model)


def _onnx(model: Path) -> list[str]:
    nodes = onnx.load(model, load_external_data=False).graph.node
    return [node.name or node.output[0] for node in nodes]


def _graph_def(model: Path) -> list[str]:
    is_binary = model.suffix == ".pb"
    content = model.read_bytes()
    graph = GraphDef.FromString(content) if is_binary else text_format.Parse(content, GraphDef())
    return [node.name for node in graph.node]


def _saved_model(model: Path) -> list[str]:
    saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
    return [node.name for node in saved.meta_graphs[0].graph_def.node]


def _keras(model: Path) -> list[str]:
    if model.suffix == ".keras":
        config = json.loads(zipfile.ZipFile(model).read("config.json"))["config"]
    elif model.is_dir():  # The architecture, beside its weights.
        config = json.loads(next(model.glob("*.json")).read_bytes())["config"]
    else:
        config = json.loads(h5py.File(model).attrs["model_config"])["config"]
    layers = config["layers"] if isinstance(config, dict) else config
    return [layer["config"]["name"] for layer in layers if layer["class_name"] != "InputLayer"]


def _tflite(model: Path) -> list[str]:
    graph = litert.tables(model).subgraphs[0]
    firsts = (graph.tensors[op.outputs[0]] for op in graph.operators if len(op.outputs))
    return [tensor.name.decode() for tensor in firsts if tensor.name]


def _pt2(model: Path) -> list[str]:
    archive = zipfile.ZipFile(model)
    (member,) = (name for name in archive.namelist() if name.endswith("models/model.json"))
    nodes = json.loads(archive.read(member))["graph_module"]["graph"]["nodes"]
    # A wrapper such as `no_grad` stands for the nodes inside it.
    firsts = (n["outputs"][0] for n in nodes if n["outputs"] and "higher_order" not in n["target"])
    return [first["as_tensor"]["name"] for first in firsts if "as_tensor" in first]
