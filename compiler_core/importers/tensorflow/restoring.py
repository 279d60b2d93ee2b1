"""The reference's variables: TensorFlow runs the model's own restore and init assignments.

The importer works out which saved tensor goes where (see `checkpoint`). Nothing of that is used
here, so a fault in it fails verification.
"""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

import tensorflow as tf

from compiler_core.importers.tensorflow.flatten import FlatGraph
from compiler_core.importers.tensorflow.nodes import Ref, TfNode
from compiler_core.importers.tensorflow.screening import VARIABLES
from compiler_core.importers.tensorflow.sessions import Session, add_node
from compiler_core.verify.running import Tensors

_ASSIGNING = frozenset({"Assign", "AssignVariableOp"})
# An assignment that needs any other operator, such as a random draw, is not run.
_ALLOWED = VARIABLES | _ASSIGNING | {"RestoreV2", "Const", "Identity", "IdentityN", "Reshape"}
_PREFIX = "graphkiln_checkpoint"


def restore(
    graph: FlatGraph, folder: Path, stages: Sequence[Sequence[str]], names: Collection[str]
) -> Tensors:
    """The named variables, once each stage's nodes have run: the restore op, then the init ops."""
    values: Tensors = {}
    for roots in stages:
        values |= _assigned(graph, folder, roots, names)
    return values


def _assigned(
    graph: FlatGraph, folder: Path, roots: Sequence[str], names: Collection[str]
) -> Tensors:
    reachable = graph.reachable(roots)
    # Whatever file the model names, it reads its own checkpoint.
    paths = {graph.resolve(node.inputs[0]) for node in reachable if node.op == "RestoreV2"}
    nodes: dict[str, TfNode] = {}
    assignments = []
    for node in (node for node in reachable if node.op in _ASSIGNING):
        if not any(target.name in names for target in graph.live(node.inputs[:1])):
            continue
        needed = graph.live([Ref(node.name)], paths)
        if all(each.op in _ALLOWED for each in needed):
            nodes |= {each.name: each for each in needed}
            assignments.append(node.name)
    if not assignments:
        return {}

    graph_def = tf.compat.v1.GraphDef(versions={"producer": graph.graph_def.versions.producer})
    prefix = graph_def.node.add(name=_PREFIX, op="Const")
    prefix.attr["dtype"].type = tf.string.as_datatype_enum
    prefix.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(folder / "variables/variables")))
    for node in nodes.values():
        inputs = [graph.resolve(ref) for ref in node.inputs]
        texts = [_PREFIX if ref in paths else str(ref) for ref in inputs]
        add_node(graph_def, node.name, node.op, texts, node.attributes)
    variables = [node for node in nodes.values() if node.op in VARIABLES and node.name in names]
    with closing(Session(graph_def, variables, {}, lambda ref: ref, assignments)) as session:
        session.run({})
        return session.read(node.name for node in variables)
