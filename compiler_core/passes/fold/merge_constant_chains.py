from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.sharing import MAX_GROWTH
from compiler_core.ops.signs import SMALLEST_NORMAL
from compiler_core.passes.analysis.affine import (
    LARGEST_MOVED_SHIFT,
    Affine,
    affine_before,
    as_affine,
)
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.passes.analysis.rounding import refusal_to_absorb, refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Arithmetic, ops.Neg)
def merge_constant_chains(node: Node, edit: Rewriter) -> Declined | None:
    """Shorten a run of sums and products with constants to at most one of each.

    (x · a) / b      →  x · (a / b)
    (x + a) · b + c  →  x · b + (a · b + c)
    """
    last = as_affine(node)
    if last is None or (before := affine_before(last.x)) is None:
        return None
    steps = [before, last]
    if _length(_composed(steps)) > 1:
        if (first := affine_before(before.x)) is None:
            return None
        steps.insert(0, first)
    if refusal := refusal_to_round(node.output):
        return refusal
    total = _composed(steps)
    constants = [c for step in steps for c in (step.scale, step.shift) if c is not None]
    merged = [c for c in (total.scale, total.shift) if c is not None]
    if sum(c.nbytes for c in merged) > sum(c.nbytes for c in constants) + MAX_GROWTH:
        return Declined("the merged constants would grow the file")
    if not all(np.isfinite(c).all() for c in merged):
        return Declined("the merged constants would not be finite")
    if _underflows(steps, total):
        return Declined("the merged factor would underflow")
    moved = _composed([*steps[:-1], replace(last, shift=None)]).shift
    if moved is not None and np.abs(moved).max(initial=0) > LARGEST_MOVED_SHIFT:
        return Declined("a large offset would be applied later, which loses precision")
    if refusal := _refusal_to_lose_epsilon(steps):
        return refusal

    x, activation = total.x, activation_of(node)
    if total.scale is not None:
        x = edit(
            ops.Mul(activation if total.shift is None else ops.Activation.NONE), x, total.scale
        )
    if total.shift is not None:
        x = edit(ops.Add(activation), x, total.shift)
    edit.replace(node.output, x)
    return None


def _length(step: Affine) -> int:
    return (step.scale is not None) + (step.shift is not None)


def _underflows(steps: Sequence[Affine], total: Affine) -> bool:
    if total.scale is None:
        return False
    lost = np.abs(total.scale) < SMALLEST_NORMAL
    for step in steps:
        if step.scale is not None:
            lost = lost & (np.abs(step.scale) >= SMALLEST_NORMAL)
    return bool(lost.any())


def _refusal_to_lose_epsilon(steps: Sequence[Affine]) -> Declined | None:
    for count, step in enumerate(steps[1:], 1):
        earlier = _composed([*steps[:count], replace(step, shift=None)]).shift
        if earlier is None or step.shift is None:
            continue
        if refusal := refusal_to_absorb(earlier, step.shift):
            return refusal
    return None


def _composed(steps: Sequence[Affine]) -> Affine:
    scale, shift = steps[0].scale, steps[0].shift
    with np.errstate(all="ignore"):
        for step in steps[1:]:
            if step.scale is not None:
                scale = step.scale if scale is None else np.asarray(scale * step.scale)
                shift = None if shift is None else np.asarray(shift * step.scale)
            if step.shift is not None:
                shift = step.shift if shift is None else np.asarray(shift + step.shift)
    return Affine(steps[0].x, scale, shift)
