"""Checks that ten times the nodes cost at most 15 times the time, and a large model's memory.

Each timed graph is an ONNX file, compiled from import to report.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.contenders import Model, Service, peak_memory
from compiler_core.pipeline import compile_model

_SMALL, _LARGE, _MOST_TIME = 2_000, 20_000, 15
_LAYER_WIDTH, _LAYERS, _MOST_MEMORY = 4096, 16, 4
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


def chain(draft: Draft, nodes: int) -> str:
    x = "x"
    while len(draft.nodes) < nodes:
        x = draft("Sub", x, draft.branch(x))
    return x


def wide(draft: Draft, nodes: int) -> str:
    return draft("Concat", *(draft.branch("x") for _ in range(nodes // 3)), axis=1)


def seconds_for(
    shape: Callable[[Draft, int], str], nodes: int, folder: Path
) -> tuple[float, float]:
    """CPU seconds of our own stages, and of the whole job."""
    draft, marks = Draft(), {}
    path = draft.save(folder / "graph.onnx", _IMAGE, shape(draft, nodes))
    compile_model(path, folder / "out", on_stage=lambda s: marks.update({s: time.process_time()}))
    return marks["verify"] - marks["import"], time.process_time() - marks["import"]


def check_time(folder: Path) -> bool:
    seconds_for(chain, 10, folder)
    passed = True
    for shape in (chain, wide):
        small, large = (seconds_for(shape, nodes, folder) for nodes in (_SMALL, _LARGE))
        for label, a, b in zip(("import to emit", "whole job"), small, large, strict=True):
            print(f"{shape.__name__}, {label}: {a:.1f} s, then {b:.1f} s: {b / a:.1f} times")
            passed &= b / a <= _MOST_TIME
    return passed


def large_models(folder: Path) -> Iterator[Path]:
    """One stack of dense layers in each format. The TFLite file is what the last job gave."""
    draft, x = Draft(), "x"
    for _ in range(_LAYERS):
        weights = draft.weights(_LAYER_WIDTH, _LAYER_WIDTH, spread=(2 / _LAYER_WIDTH) ** 0.5)
        x = draft("Relu", draft("MatMul", x, weights))
    yield draft.save(folder / "large.onnx", (1, _LAYER_WIDTH), x)

    layers = [keras.layers.Dense(_LAYER_WIDTH, "relu", False, "he_normal") for _ in range(_LAYERS)]
    model = keras.Sequential([keras.Input([_LAYER_WIDTH]), *layers])
    for name in ("large.keras", "large.h5"):
        model.save(folder / name)
        yield folder / name
    model.export(folder / "exported", verbose=False)
    yield Path(shutil.make_archive(str(folder / "saved_model"), "tar", folder / "exported"))
    yield (folder / _RESULT).rename(folder / "large.tflite")


def check_memory(folder: Path) -> bool:
    warm_up, passed = Draft(), True
    small = warm_up.save(folder / "small.onnx", _IMAGE, chain(warm_up, 4))
    with closing(Service()) as service:
        service.build(Model(small.name, "", small, {}, ""), folder / _RESULT)
        for path in large_models(folder):
            peak = peak_memory(service, Model(path.name, "", path, {}, ""), folder / _RESULT)
            # An exported Keras model holds its weights twice, which must not flatter the figure.
            size = min(path.stat().st_size, _LAYERS * _LAYER_WIDTH**2 * 4)
            print(f"{path.name}, {size / 1e9:.2f} GB: {peak / size:.1f} times its size above idle")
            passed &= peak <= _MOST_MEMORY * size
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
