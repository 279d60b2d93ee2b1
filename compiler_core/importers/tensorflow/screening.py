"""Checks every operator before TensorFlow is given any.

What keeps an upload from running code is that only operators with a lowering ever reach a
session. The patterns here only choose the message.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.source import unsupported
from compiler_core.importers.tensorflow.flatten import INLINED, FlatGraph
from compiler_core.importers.tensorflow.lowerings import LOWERINGS
from compiler_core.importers.tensorflow.nodes import TfNode

VARIABLES = frozenset({"VarHandleOp", "VariableV2", "Variable"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
# Imported without a lowering.
STRUCTURAL = VARIABLES | PLACEHOLDERS | {INLINED}
# Harmless to run, and of no effect on the outputs.
_CHECKS = frozenset({"NoOp", "Assert"})

_REACHES_OUTSIDE = re.compile(
    r"(Read|Write)File|MatchingFiles|ImmutableConst|Save(V2|Slices)?|Restore(V2|Slice)?"
    r"|MergeV2Checkpoints|LoadAndRemapMatrix|GenerateVocabRemapping|\w*FromTextFile\w*"
    r"|\w*PyFunc\w*|\w*Reader\w*|\w*Dataset\w*|\w*Rpc\w*|_?(Host)?(Send|Recv)|Collective\w+"
    r"|Debug(Identity|NanCount|Numeric)\w*|\w*Summary\w*Writer|Write\w*Summary|RemoteCall"
)
_WRITES_STATE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|CountUpTo|DestroyResourceOp|StridedSliceAssign"
    r"|Resource(Scatter|StridedSliceAssign|CountUpTo)\w*|(Resource)?(Sparse)?Apply\w+"
    r"|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)"
)


def writes_state(node: TfNode) -> bool:
    return bool(_WRITES_STATE.fullmatch(node.op))


def is_importable(node: TfNode) -> bool:
    return node.op in LOWERINGS or node.op in STRUCTURAL


def may_run(node: TfNode) -> bool:
    return is_importable(node) or node.op in _CHECKS


def screen(graph: FlatGraph, live: Collection[TfNode], reachable: Collection[TfNode]) -> None:
    """`live` nodes feed the outputs; `reachable` ones are all that TensorFlow might run."""
    everything = [*reachable, *graph.nested(reachable)]
    if unsafe := _by_operator(node for node in everything if _reaches_outside(node)):
        found = "; ".join(f"{op} at {listed(names, 3)}" for op, names in unsafe.items())
        raise CompileError(
            ErrorCode.UNSAFE_MODEL,
            f"The model uses files, the network or Python code: {found}. Nothing was run. Use "
            "`inputs` and `outputs` to cut these nodes off.",
        )
    if writers := [node.name for node in everything if writes_state(node)]:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The model writes variables at {listed(writers, 3)}, and state is not supported yet. "
            "Export it for inference, with any state as inputs and outputs.",
        )
    if missing := _by_operator(node for node in live if not is_importable(node)):
        raise unsupported(missing)


def _reaches_outside(node: TfNode) -> bool:
    if node.op == "PrintV2":
        return "://" in str(node["output_stream"])
    return bool(_REACHES_OUTSIDE.fullmatch(node.op))


def _by_operator(nodes: Iterable[TfNode]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for node in nodes:
        names[node.op if node.op.isidentifier() else repr(node.op)].append(node.name)
    return names
