"""The value that each of a SavedModel's variables has once the model is loaded."""

from collections.abc import Iterable

import numpy as np

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.tensorflow.checkpoint import ASSIGNMENTS, Checkpoint, origin
from compiler_core.importers.tensorflow.flatten import FlatGraph
from compiler_core.importers.tensorflow.nodes import TfNode, to_array
from compiler_core.importers.tensorflow.screening import VARIABLES, writes_state
from compiler_core.ir import Array

_RANDOM = ("Random", "TruncatedNormal", "StatelessRandom")


class Variables:
    """TensorFlow restores the checkpoint, and then runs the init op, which may assign again."""

    def __init__(self, graph: FlatGraph, checkpoint: Checkpoint, init_ops: list[str]) -> None:
        self._graph, self._checkpoint = graph, checkpoint
        self._initialized = _writers(graph, init_ops)
        self._redrawn = [name for name, node in self._initialized.items() if self._is_random(node)]

    @property
    def notes(self) -> list[str]:
        if not self._redrawn:
            return []
        return [
            f"The model's init op gives {listed(self._redrawn, 3)} new random values on every "
            "load. The artifact, and the reference that verified it, use the saved values."
        ]

    def read(self, variable: TfNode) -> Array:
        writer = self._initialized.get(variable.name)
        if writer is None or variable.name in self._redrawn:
            return self._checkpoint.read(variable)
        value = self._graph[origin(self._graph, writer.inputs[-1]).node]
        if writer.op in ASSIGNMENTS and value.op == "Const":
            array = to_array(value["value"])
            # Saved weights beside reset ones would be a model that never existed.
            if not self._redrawn or np.array_equal(array, self._checkpoint.read(variable)):
                return array
        raise _unsupported(
            f"The model's init op overwrites the saved variable {variable.name!r} at "
            f"{writer.name!r}. Export it without initializing variables in its main op."
        )

    def _is_random(self, writer: TfNode) -> bool:
        sources = self._graph.live(writer.inputs[1:]) if writer.op in ASSIGNMENTS else []
        return any(node.op.startswith(_RANDOM) for node in sources)


def _writers(graph: FlatGraph, roots: Iterable[str]) -> dict[str, TfNode]:
    """The variables that running these nodes may write, each with a node that does."""
    written = {}
    for node in graph.reachable(roots):
        # A branch or a loop body may write whichever variable it is handed.
        nested = any(writes_state(inner) for inner in graph.nested([node]))
        for ref in node.inputs if nested else node.inputs[:1] if writes_state(node) else ():
            name = origin(graph, ref).node
            if graph[name].op in VARIABLES:
                written[name] = node
    return written


def _unsupported(message: str) -> CompileError:
    return CompileError(ErrorCode.UNSUPPORTED_MODEL, message)
