"""Measures finished TFLite files in LiteRT, with none of the compiler's code."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

# Where an interpreter's buffers happen to lie moves its time by a few percent.
_INSTANCES = 3
_LEAST_ROUNDS = 5


@dataclass
class Measured:
    operators: int
    transposes: int
    shapes: int
    bytes: int
    partitions: int
    seconds: float


def measure_side_by_side(
    paths: Sequence[Path], inputs: dict[str, np.ndarray], seconds: float
) -> list[Measured]:
    """Runs the files in turn, on one thread. Latency is the lower quartile of CPU time."""
    runtimes = [_ready(path, inputs) for _ in range(_INSTANCES) for path in paths]
    times: list[list[float]] = [[] for _ in runtimes]
    deadline = time.thread_time() + seconds
    while len(times[0]) < _LEAST_ROUNDS or time.thread_time() < deadline:
        for (runtime, feeds), taken in zip(runtimes, times, strict=True):
            for index, array in feeds.items():
                runtime.set_tensor(index, array)
            started = time.thread_time()
            runtime.invoke()
            taken.append(time.thread_time() - started)
    quartiles = np.quantile(times, 0.25, axis=1).reshape(_INSTANCES, len(paths))
    return [
        _measured(path, runtime, latency)
        for path, (runtime, _), latency in zip(
            paths, runtimes, np.median(quartiles, 0), strict=False
        )
    ]


def _ready(path: Path, inputs: dict[str, np.ndarray]) -> tuple[Any, dict[int, np.ndarray]]:
    runtime, left, feeds = Interpreter(str(path), num_threads=1), dict(inputs), {}
    for slot in runtime.get_input_details():
        # Peers rename and reorder inputs.
        fitting = [name for name, array in left.items() if _fits(array, slot)]
        array = left.pop(max(fitting, key=lambda name: len(name) * (name in slot["name"])))
        if len(slot["shape"]) and array.size == np.prod(slot["shape"]):
            array = array.reshape(slot["shape"])
        else:
            runtime.resize_tensor_input(slot["index"], array.shape)
        feeds[slot["index"]] = array.astype(slot["dtype"])
    runtime.allocate_tensors()
    return runtime, feeds


def _fits(array: np.ndarray, slot: dict[str, Any]) -> bool:
    shape = slot["shape_signature"]
    if not len(shape) or array.size == np.prod(slot["shape"]):
        return True  # onnx2tf may have moved an axis of size 1.
    if len(shape) != array.ndim:
        return False
    return all(size in (-1, given) for size, given in zip(shape, array.shape, strict=True))


def _measured(path: Path, runtime: Any, latency: float) -> Measured:
    model = schema.Model.GetRootAs(path.read_bytes(), 0)
    graphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())]
    codes = [
        model.OperatorCodes(graph.Operators(index).OpcodeIndex()).BuiltinCode()
        for graph in graphs
        for index in range(graph.OperatorsLength())
    ]
    return Measured(
        operators=len(codes),
        transposes=codes.count(schema.BuiltinOperator.TRANSPOSE),
        shapes=codes.count(schema.BuiltinOperator.SHAPE),
        bytes=path.stat().st_size,
        partitions=sum(op["op_name"] == "DELEGATE" for op in runtime._get_ops_details()),
        seconds=float(latency),
    )
