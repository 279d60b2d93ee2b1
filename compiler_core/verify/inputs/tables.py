"""Finds the rows of a large table that are worth looking up.

No number of runs reads all rows of an embedding. So the table is compared with the source's, and
the rows that differ become a case. That case alone decides: a pass may have changed the table
rightly.
"""

from collections.abc import Iterator

import numpy as np

from compiler_core.ir import Array, Node, Signature
from compiler_core.verify.cases import Case, Claim
from compiler_core.verify.inputs.roles import lookups
from compiler_core.verify.running import CannotRun, Kernels, Runner

_ROWS_AT_ONCE = 4096


def suspect_rows(
    signature: Signature, imported: Signature, reference: Runner, case: Case
) -> Iterator[Case]:
    """`case` is one that the source takes; `imported` is the signature before any pass."""
    for name, indices in signature.input_values.items():
        originals = lookups(imported.input_values[name])
        for lookup in lookups(indices):
            ours, key = lookup.inputs[0].data, _source_table(lookup, originals)
            if ours is None or key is None:
                continue
            try:
                theirs = reference.run(signature.key, case.calls[:1], Kernels.BUILTIN, [key])
            except CannotRun:
                continue
            if (rows := _most_changed_rows(theirs[0].taps[key], ours)).size:
                calls = [
                    call | {name: np.resize(rows, call[name].shape).astype(call[name].dtype)}
                    for call in case.calls
                ]
                yield Case(f"changed rows of {key!r}", calls, claim=Claim.MAY_BE_REFUSED)


def _source_table(lookup: Node, originals: list[Node]) -> str | None:
    """The source's key for the table that `lookup` descends from."""
    names = set(lookup.origin.names())
    return next((node.inputs[0].tap for node in originals if node.name in names), None)


def _most_changed_rows(theirs: Array, ours: Array) -> Array:
    """A pass that folds a scale or a shift changes all rows alike, so rows are ranked by how far
    they are from the best such fit."""
    if theirs.shape != ours.shape or ours.dtype.kind not in "fiu" or not ours.size:
        return np.empty(0, int)
    theirs, ours = (table.reshape(len(table), -1) for table in (theirs, ours))
    starts = range(0, len(ours), _ROWS_AT_ONCE)
    blocks = [slice(start, start + _ROWS_AT_ONCE) for start in starts]
    if all(np.array_equal(theirs[block], ours[block]) for block in blocks):
        return np.empty(0, int)
    step = len(ours) // _ROWS_AT_ONCE + 1
    before, after = theirs[::step].astype(np.float32), ours[::step].astype(np.float32)
    with np.errstate(all="ignore"):
        covariance = ((before - before.mean(0)) * (after - after.mean(0))).mean(0)
        scale = np.nan_to_num(covariance / before.var(0))
        shift = after.mean(0) - scale * before.mean(0)
        gaps = [np.abs(theirs[block] * scale + shift - ours[block]).max(1) for block in blocks]
    return np.argsort(-np.nan_to_num(np.concatenate(gaps), nan=np.inf))
