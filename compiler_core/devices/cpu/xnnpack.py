"""Which operators XNNPACK takes, as seen by loading the file with it."""

import copy
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from compiler_core.backends.tflite.container import write_model
from compiler_core.backends.tflite.schema import called_subgraphs, listed, schema
from compiler_core.devices.cpu.objections import explain_refusal
from compiler_core.devices.delegates import fallback
from compiler_core.errors import excerpt
from compiler_core.ir import Module
from compiler_core.reporting.deployment import Delegation
from compiler_core.verify.running import CannotRun


def measure(module: Module, path: Path) -> Delegation:
    """`path` is the file that `module` was written to."""
    others = cache(lambda: Subgraphs(path))
    partitions, fallbacks = 0, []
    for index, graph in enumerate(module.graphs):
        if not (nodes := graph.ordered()):
            continue
        try:
            seen = others().observe(index) if index else observe(path)
        except CannotRun as error:
            reason = f"LiteRT could not prepare its graph: {error}"
            fallbacks += [fallback(node, reason) for node in nodes]
            continue
        partitions += seen.partitions
        fallbacks += [fallback(nodes[i], explain_refusal(nodes[i])) for i in seen.refused]
    return Delegation(method="measured", partitions=partitions, fallbacks=fallbacks)


@dataclass
class Observation:
    partitions: int
    # Positions in the subgraph.
    refused: list[int]


def observe(path: Path) -> Observation:
    """Of the file's first subgraph. Raises CannotRun if LiteRT refuses the file."""
    try:
        interpreter = Interpreter(str(path), num_threads=1)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        raise CannotRun(excerpt(error)) from error
    # LiteRT lists the file's operators, and then one node with the border of each partition.
    nodes = interpreter._get_ops_details()
    partitions = [node for node in nodes if node["op_name"] == "DELEGATE"]
    operators = nodes[: len(nodes) - len(partitions)]
    writers = {tensor: at for at, node in enumerate(operators) for tensor in node["outputs"]}
    taken: set[int] = set()
    for partition in partitions:
        border, pending = set(partition["inputs"]), list(partition["outputs"])
        while pending:
            tensor = pending.pop()
            if tensor in writers and tensor not in border and writers[tensor] not in taken:
                taken.add(writers[tensor])
                pending += list(operators[writers[tensor]]["inputs"])
    return Observation(len(partitions), [at for at in range(len(operators)) if at not in taken])


class Subgraphs:
    """LiteRT shows only a file's first subgraph, so each of the others gets a file of its own."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._model = schema.ModelT.InitFromPackedBuf(np.memmap(path, mode="r").data, 0)

    def observe(self, index: int) -> Observation:
        model, order = copy.copy(self._model), self._with_callees(index)
        # Calls go by position, so what is not needed is replaced by an empty subgraph.
        empty = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs = [self._model.subgraphs[index]] + [
            graph if at in order[1:] else empty for at, graph in enumerate(model.subgraphs) if at
        ]
        used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors or ()}
        model.buffers = [
            b if at in used else schema.BufferT() for at, b in enumerate(model.buffers)
        ]
        model.signatureDefs = model.metadata = model.metadataBuffer = None
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            write_model(model, path := Path(folder, "subgraph.tflite"))
            return observe(path)

    def _with_callees(self, index: int) -> list[int]:
        found = [index]
        for at in found:
            operators: list[Any] = listed(self._model.subgraphs[at].operators)
            called = (callee for operator in operators for callee in called_subgraphs(operator))
            found += [callee for callee in dict.fromkeys(called) if callee not in found]
        return found
