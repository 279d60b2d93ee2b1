"""A SavedModel's variables, for the importer. Its restore graph is read to see what goes where."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.importers.tensorflow.flatten import FlatGraph
from compiler_core.importers.tensorflow.nodes import Ref, TfNode, to_shape
from compiler_core.ir import Array
from compiler_core.ir.storage import stored
from compiler_core.uploads.files import refuse_placeholder

ASSIGNMENTS = ("Assign", "AssignVariableOp")
_FORWARDING = ("Identity", "IdentityN", "Reshape", "Enter", "RefEnter")


class Checkpoint:
    def __init__(self, folder: Path, graph: FlatGraph, restore_op: str) -> None:
        self._folder, self._graph, self._restore_op = folder / "variables", graph, restore_op
        self._arrays: dict[str, Array] = {}

    def read(self, variable: TfNode) -> Array:
        if variable.name not in self._arrays:
            self._arrays[variable.name] = stored(self._load(variable))
        return self._arrays[variable.name]

    def _load(self, variable: TfNode) -> Array:
        if variable.name not in self._places:
            raise _incomplete(f"nothing restores the variable {variable.name!r}")
        key, part = self._places[variable.name]
        try:
            array = np.asarray(self._reader.get_tensor(key))[_box(part)]
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            cause = excerpt(error, 200).replace(str(self._folder.parent), "")
            raise _incomplete(f"the value of {variable.name!r} is unreadable: {cause}") from error
        shape = to_shape(variable["shape"])
        if shape and (
            len(shape) != array.ndim
            or not np.all((array.shape == np.array(shape)) | np.equal(shape, -1))
        ):
            raise _incomplete(f"{variable.name!r} is {shape}, but was saved as {list(array.shape)}")
        return np.asarray(array)

    @cached_property
    def _reader(self) -> Any:
        if not (self._folder / "variables.index").is_file():
            raise _incomplete("it has no variables/variables.index")
        for path in sorted(self._folder.glob("variables.*")):
            if path.is_file() and (path.stat().st_size or path.suffix == ".index"):
                refuse_placeholder(path, repr(f"variables/{path.name}"))
        return tf.compat.v1.train.NewCheckpointReader(str(self._folder / "variables"))

    @cached_property
    def _places(self) -> dict[str, tuple[str, str]]:
        """For each variable node, its key in the checkpoint and the part that it holds."""
        graph, places = self._graph, {}
        roots = [Ref.parse(self._restore_op).node] if self._restore_op else []
        for node in graph.reachable(roots):
            if node.op in ASSIGNMENTS and len(node.inputs) == 2:
                variable, value = (origin(graph, ref) for ref in node.inputs)
                restore = graph[value.node]
                if restore.op == "RestoreV2":
                    key, part = (_string(graph, ref, value.port) for ref in restore.inputs[1:])
                    places[variable.node] = key, part
        return places


def origin(graph: FlatGraph, ref: Ref) -> Ref:
    """The tensor that `ref` only forwards."""
    for _ in range(len(graph.nodes)):
        ref = graph.resolve(ref)
        node = graph[ref.node]
        if node.op not in _FORWARDING or ref.port >= len(node.inputs):
            break
        ref = node.inputs[ref.port]
    return ref


def _string(graph: FlatGraph, ref: Ref, index: int) -> str:
    node = graph[origin(graph, ref).node]
    strings = node["value"].string_val if node.op == "Const" else []
    # A tensor proto leaves out repeats of its last element.
    return strings[min(index, len(strings) - 1)].decode(errors="replace") if strings else ""


def _box(part: str) -> Any:
    """The index for a partitioned variable's "SIZE... START,LENGTH:-:..."; else everything."""
    if not part:
        return ...
    axes = (axis.split(",") for axis in part.split()[-1].split(":"))
    return tuple(slice(None) if a == ["-"] else slice(int(a[0]), sum(map(int, a))) for a in axes)


def _incomplete(fault: str) -> CompileError:
    return CompileError(
        ErrorCode.INVALID_MODEL,
        f"The SavedModel is incomplete or damaged: {fault}. Pack its whole folder, with "
        "saved_model.pb and variables/, as zip or tar.",
    )
