"""Which branches and loop bodies the inputs reached. One that never ran was not verified."""

from collections.abc import Sequence

import numpy as np

from compiler_core.ir import Graph, Node, Signature
from compiler_core.running import CannotRun, Kernels, Run, Runner
from compiler_core.verify.judge import Case

_CONTROL_FLOW = ("IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_WHILE")


def untaken_branches(signature: Signature, artifact: Runner, cases: Sequence[Case]) -> list[str]:
    nodes = [node for node in signature.graph if node.op.name.upper() in _CONTROL_FLOW]
    watched = (value for node in nodes for value in (*node.inputs, *node.outputs))
    taps = list({value.source: None for value in watched if value.source and value.dtype.in_numpy})
    try:
        runs = [
            run
            for case in (cases if nodes else ())
            for run in artifact.run(signature.key, case.calls, Kernels.BUILTIN, taps)
        ]
    except CannotRun:
        runs = []
    notes = [f"{node}: {note}" for node in nodes for note in _untaken(node, runs)]
    nested = [
        node
        for graph in _called(signature.graph)
        for node in graph
        if node.op.name.upper() in _CONTROL_FLOW
    ]
    return notes + [f"{node}: not observed, as it is inside another graph" for node in nested]


def _untaken(node: Node, runs: list[Run]) -> list[str]:
    if node.op.name.upper() == "IF" and runs and (key := node.inputs[0].source) in runs[0].taps:
        taken = {bool(run.taps[str(key)].all()) for run in runs}
        sides = {True: "then", False: "else"}
        return [f"the {name} branch never ran" for side, name in sides.items() if side not in taken]
    if node.op.name.upper() == "WHILE" and runs:
        pairs = [(a.source, b.source) for a, b in zip(node.inputs, node.outputs, strict=True)]
        moved = any(
            not np.array_equal(run.taps[str(before)], run.taps[str(after)])
            for run in runs
            for before, after in pairs
            if before in run.taps and after in run.taps
        )
        return [] if moved else ["the body never changed a value"]
    return ["not observed"]


def _called(graph: Graph) -> list[Graph]:
    found = [graph]
    for caller in found:
        found += [
            g for g in dict.fromkeys(g for n in caller for g in n.op.subgraphs) if g not in found
        ]
    return found[1:]
