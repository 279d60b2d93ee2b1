"""A decoder's matrices stay out of its graphs until a file is written.

While the passes run, each is an input. So no pass copies gigabytes, or folds a gain into the table
that the head shares; and one optimized module takes them in float32, float16, int8 or int4.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from compiler_core import ops
from compiler_core.backends.capabilities import UNRESTRICTED, Capabilities
from compiler_core.ir import Array, DType, Graph, Module, Node, Value
from compiler_core.ir.storage import release_pages, stored
from compiler_core.quantize.balancing import row_ranges
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.rounding import Rounded, round_to_nearest, round_to_peaks
from compiler_core.quantize.storing import store_rounded
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rewrite, Rewriter, Rule, run_rules

# A matrix as a file holds it.
Stored = Array | Rounded


def optimized_without_weights(
    imported: Module, names: Collection[str], passes: Sequence[Rule], log: PassLog | None = None
) -> tuple[Module, list[Rewrite]]:
    module = _without_weights(imported, names)
    return module, run_rules(module, passes, log or PassLog())


def _without_weights(imported: Module, names: Collection[str]) -> Module:
    """The new inputs come last, and no signature lists them."""
    module = imported.clone()
    for graph in module.graphs:
        inputs: dict[str, Value] = {}
        for cast in [node for node in graph if isinstance(node.op, ops.Cast)]:
            if (name := cast.inputs[0].name) in names:
                if name not in inputs:
                    inputs[name] = graph.add_input(name, cast.output.type)
                for user, position in list(cast.output.uses):
                    user.set_input(position, inputs[name])
                graph.remove_node(cast)
    return module


def with_weights(
    weightless: Module,
    store: Callable[[str], Stored],
    target: Capabilities = UNRESTRICTED,
    journal: Journal | None = None,
) -> Module:
    """`store` is asked once for each matrix, however many signatures and nodes read it."""
    module, store, journal = weightless.clone(), cache(store), journal or Journal()
    for signature in module.signatures:
        graph, listed = signature.graph, len(signature.inputs)
        for matrix in graph.inputs[listed:]:
            for reader in matrix.users:
                _read_stored(graph, reader, matrix, store(matrix.name), target, journal)
        del graph.inputs[listed:]
    return module


def _read_stored(
    graph: Graph, node: Node, matrix: Value, form: Stored, target: Capabilities, journal: Journal
) -> None:
    with journal.editing(graph, node, precision_of(form)) as edit:
        if isinstance(form, Rounded):
            store_rounded(edit, node, matrix, form, target)
        elif form.dtype == np.float32:
            edit.rebuild(node, inputs=[form if x is matrix else x for x in node.inputs])
        else:
            _read_float16(edit, node, form)


def _read_float16(edit: Rewriter, node: Node, halves: Array) -> None:
    if isinstance(node.op, ops.Gather):
        rows = edit(node.op, halves, node.inputs[1])
        edit.replace(node.output, edit(ops.Cast(DType.FLOAT32), rows))
    else:
        x, _, *bias = node.inputs
        edit.rebuild(node, inputs=[x, edit(ops.Dequantize(), halves), *bias])


def precision_of(form: Stored) -> str:
    return DType.of((form.steps if isinstance(form, Rounded) else form).dtype).value


def in_float32(matrix: Array) -> Array:
    return stored(matrix.astype(np.float32, copy=False))


def in_float16(matrix: Array) -> Array:
    return stored(matrix.astype(np.float16, copy=False))


def in_int8(matrix: Array) -> Rounded:
    """One scale for each row. A table in float32 can take gigabytes, so it goes in parts."""
    parts = [round_to_nearest(matrix[rows].astype(np.float32), 0) for rows in row_ranges(matrix)]
    return _joined(parts, np.concatenate([part.scales for part in parts]))


def in_int8_with_one_scale(matrix: Array) -> Rounded:
    """For a runtime that is too old for more."""
    ranges = list(row_ranges(matrix))
    peak = max(np.abs(matrix[rows].astype(np.float32)).max() for rows in ranges)
    parts = [round_to_peaks(matrix[rows].astype(np.float32), 0, peak[None]) for rows in ranges]
    return _joined(parts, parts[0].scales)


def _joined(parts: list[Rounded], scales: Array) -> Rounded:
    release_pages()
    return Rounded(stored(np.concatenate([part.steps for part in parts])), scales, axis=0)
