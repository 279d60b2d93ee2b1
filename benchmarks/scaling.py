"""Checks that ten times the nodes cost at most 15 times the time, and a large model's memory."""

import argparse
import gc
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from benchmarks.contenders import Model, Service, peak_memory
from compiler_core.pipeline import compile_model

_WARM_UP, _SMALL, _LARGE, _MOST_TIME = 12, 2_000, 20_000, 15
_SHAPES = {"chain": True, "wide": False}
_LAYER_WIDTH, _LAYERS = 4096, 16
# In times the model's size. Keras keeps a copy of the weights for as long as it judges.
_MOST_MEMORY = 2.1
_MOST_MEMORY_FOR = {"saved_model.tar": 2.5, "large.keras": 3.5, "large.h5": 3.5}
_IMAGE = (1, 4, 4, 4)
_RESULT = "result.tflite"


class Draft:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, *shape: int, spread: float = 0.1) -> str:
        numbers = self.random.standard_normal(shape, np.float32) * np.float32(spread)
        self.constants.append(numpy_helper.from_array(numbers, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def branch(self, x: str) -> str:
        """Three nodes, which give the layout and fusion passes work."""
        layer = self("Conv", x, self.weights(4, 4, 1, 1))
        return self("Relu", self("Mul", layer, self.weights(4, 1, 1)))

    def save(self, path: Path, shape: tuple[int, ...], result: str) -> Path:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [None] * len(shape))
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.constants)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path


def onnx_graph(is_chain: bool, nodes: int, folder: Path) -> Path:
    draft, x = Draft(), "x"
    if is_chain:
        for _ in range(nodes // 4):
            x = draft("Sub", x, draft.branch(x))
    else:
        x = draft("Concat", *(draft.branch(x) for _ in range(nodes // 3)), axis=1)
    return draft.save(folder / "graph.onnx", _IMAGE, x)


def graph_def(is_chain: bool, nodes: int, folder: Path) -> Path:
    """The same network, channels last."""
    random = np.random.default_rng(0)

    def branch(x: tf.Tensor) -> tf.Tensor:
        kernel, scale = (random.normal(0, 0.1, s).astype(np.float32) for s in ((1, 1, 4, 4), 4))
        return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "VALID") * scale)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, _IMAGE, "x")
        if is_chain:
            for _ in range(nodes // 4):
                x -= branch(x)
        else:
            tf.concat([branch(x) for _ in range(nodes // 3)], 3)
    (path := folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return path


def seconds_for(path: Path, out: Path) -> tuple[float, float]:
    """CPU seconds of our own stages, and of the whole job."""
    marks = {}
    gc.collect()
    gc.freeze()  # As in a worker, where the collector does not see what was imported.
    compile_model(path, out, on_stage=lambda stage: marks.update({stage: time.process_time()}))
    return marks["verify"] - marks["import"], time.process_time() - marks["import"]


def check_time(folder: Path) -> bool:
    passed = True
    for make, (shape, is_chain) in product((onnx_graph, graph_def), _SHAPES.items()):
        _, small, large = (
            seconds_for(make(is_chain, nodes, folder), folder / "out")
            for nodes in (_WARM_UP, _SMALL, _LARGE)
        )
        for label, a, b in zip(("import to emit", "whole job"), small, large, strict=True):
            print(
                f"{make.__name__}, {shape}, {label}: {a:.1f} s, then {b:.1f} s: {b / a:.1f} times"
            )
            passed &= b / a <= _MOST_TIME
    return passed


def large_onnx(folder: Path) -> Path:
    draft, x = Draft(), "x"
    for _ in range(_LAYERS):
        weights = draft.weights(_LAYER_WIDTH, _LAYER_WIDTH, spread=(2 / _LAYER_WIDTH) ** 0.5)
        x = draft("Relu", draft("MatMul", x, weights))
    return draft.save(folder / "large.onnx", (1, _LAYER_WIDTH), x)


def large_models(folder: Path) -> Iterator[Path]:
    """One stack of dense layers in each format. The TFLite file is what the last job gave."""
    yield large_onnx(folder)

    (external := folder / "external").mkdir()
    inline = large_onnx(folder)
    onnx.save(onnx.load(inline), external / "m.onnx", save_as_external_data=True, location="m.data")
    inline.unlink()
    yield Path(shutil.make_archive(str(folder / "external_data"), "tar", external))

    layers = [keras.layers.Dense(_LAYER_WIDTH, "relu", False, "he_normal") for _ in range(_LAYERS)]
    model = keras.Sequential([keras.Input([_LAYER_WIDTH]), *layers])
    for name in ("large.keras", "large.h5"):
        model.save(folder / name)
        yield folder / name
    model.export(folder / "exported", verbose=False)
    yield Path(shutil.make_archive(str(folder / "saved_model"), "tar", folder / "exported"))
    yield (folder / _RESULT).rename(folder / "large.tflite")


def check_memory(folder: Path) -> bool:
    small, passed = onnx_graph(True, _WARM_UP, folder), True
    with closing(Service()) as service:
        service.build(Model(small.name, "", small, {}, ""), folder / _RESULT)
        for path in large_models(folder):
            peak = peak_memory(service, Model(path.name, "", path, {}, ""), folder / _RESULT)
            # An exported Keras model holds its weights twice, which must not flatter the figure.
            size = min(path.stat().st_size, _LAYERS * _LAYER_WIDTH**2 * 4)
            print(f"{path.name}, {size / 1e9:.2f} GB: {peak / size:.2f} times its size above idle")
            passed &= peak <= _MOST_MEMORY_FOR.get(path.name, _MOST_MEMORY) * size
            path.unlink()
    return passed


def main() -> int:
    checks = {"time": check_time, "memory": check_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        results = [check(Path(folder)) for name, check in checks.items() if only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
