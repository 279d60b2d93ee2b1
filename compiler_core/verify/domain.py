"""Where a source's own answer is undefined: kernels disagree on what follows a NaN or an
overflow, C leaves a cast out of range open, and soft suppression takes tied scores in any order.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Trait, Value

# An infinity becomes NaN in arithmetic such as 0 · ∞, which is watched for this many steps.
_STEPS_AFTER = 4


def watched_values(nodes: Sequence[Node]) -> list[Value]:
    """The tensors that `undefined_values` wants to see."""
    watched: list[Value] = []
    steps_left: dict[Value, int] = {}
    for node in nodes:
        left = max((steps_left.get(x, 0) for x in node.inputs), default=0)
        is_partial = node.op.has(Trait.PARTIAL | Trait.OVERFLOWS)
        steps_left |= dict.fromkeys(node.outputs, _STEPS_AFTER if is_partial else left - 1)
        meets_infinity = left > 0 and isinstance(node.op, ops.Arithmetic)
        if is_partial or meets_infinity or isinstance(node.op, ops.Select):
            watched += [_named_result(value) for value in node.outputs]
        if node.op.has(Trait.NAN_BELOW_ZERO) or isinstance(node.op, ops.Cast):
            watched.append(node.inputs[0])
        if isinstance(node.op, ops.SoftNonMaxSuppression):
            watched.append(node.inputs[1])
    return [value for value in dict.fromkeys(watched) if value.dtype.is_float]


def undefined_values(nodes: Sequence[Node], seen: Mapping[Value, Array]) -> set[Value]:
    """Those computed from a tensor that left the domain. `seen` are the source's values."""
    undefined: set[Value] = set()
    for node in nodes:
        follows = not isinstance(node.op, ops.Shape) and not undefined.isdisjoint(node.inputs)
        if (follows and not _is_guard(node, seen, undefined)) or _leaves_domain(node, seen):
            undefined.update(node.outputs)
    return undefined


def _named_result(value: Value) -> Value:
    """One source operator may be several of ours, of which only the last has its name."""
    later = value
    while later.source is None and len(later.users) == 1 and len(later.users[0].outputs) == 1:
        later = later.users[0].output
    return later


def _leaves_domain(node: Node, seen: Mapping[Value, Array]) -> bool:
    op = node.op
    operand = seen.get(node.inputs[0]) if node.inputs else None
    if isinstance(op, ops.SoftNonMaxSuppression):
        scores = seen.get(node.inputs[1])
        return scores is not None and np.unique(scores).size < scores.size
    if isinstance(op, ops.Cast):
        if operand is None or not op.to.is_integer:
            return False
        limits = np.iinfo(op.to.numpy)
        return not ((operand > limits.min - 1.0) & (operand < limits.max + 1.0)).all()
    if not (op.has(Trait.PARTIAL | Trait.OVERFLOWS) or isinstance(op, ops.Arithmetic)):
        return False
    if op.has(Trait.NAN_BELOW_ZERO) and operand is not None and (operand < 0).any():
        return True
    results = [seen[named] for named in map(_named_result, node.outputs) if named in seen]
    # An infinity from a division by 0 is defined, and models guard against it.
    may_overflow = op.has(Trait.OVERFLOWS)
    return any(np.isnan(y).any() or (may_overflow and np.isinf(y).any()) for y in results)


def _is_guard(node: Node, seen: Mapping[Value, Array], undefined: set[Value]) -> bool:
    """As `where(x > 0, sqrt(x), 0)`, which drops every NaN, and the test `x != x`."""
    if isinstance(node.op, ops.Equal | ops.NotEqual):
        return node.inputs[0] is node.inputs[1]
    if not isinstance(node.op, ops.Select) or node.inputs[0] in undefined:
        return False
    result = seen.get(node.output)
    return result is not None and bool(np.isfinite(result).all())
