"""Ranges for the tensors before an output's sigmoid.

A score that stayed low on all the samples must be able to rise, or the file could never report what
the samples did not show. So its logit covers the whole sigmoid, and the linear layers that lead up
to it get room in proportion.
"""

from collections.abc import Mapping, Sequence

from compiler_core import ops
from compiler_core.ir import Graph, Value
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.quantize.encoding import Range
from compiler_core.quantize.spec import is_real, key, selects
from compiler_core.quantize.statistics import Spread

# Beyond this, a sigmoid is within a step of 8 bits from 0 or 1.
_SURE_LOGIT = 5.5


def ranges_for_scores(graph: Graph, spreads: Mapping[str, Spread]) -> dict[str, Range]:
    """By key, the range that a tensor must at least cover."""
    ranges: dict[str, Range] = {}

    def include(x: Value, low: float, high: float) -> None:
        so_far = ranges.get(key(x), (0, 0))
        ranges[key(x)] = min(so_far[0], low), max(so_far[1], high)

    scores = _moved_into(graph.outputs)
    for logit in (y.producer.inputs[0] for y in scores if y.producer and y.op == ops.Logistic()):
        if not (spread := spreads.get(logit.tap or "")) or not spread.is_finite:
            continue
        low, high = spread.extremes
        room = min(max(_SURE_LOGIT - high, 0) / max(high - low, 1), 1)
        for x in _moved_into([logit]):
            include(x, -_SURE_LOGIT, _SURE_LOGIT)
        for x in _linear_steps_before(logit):
            low, high = spreads[key(x)].extremes
            include(x, low - room * (high - low), high + room * (high - low))
    return ranges


def _linear_steps_before(logit: Value) -> list[Value]:
    """The results of earlier layers, from which no activation lies on the way to the logit."""
    steps = []
    for y in filter(_is_linear_result, _moved_into([logit])):
        assert y.producer is not None
        read = _moved_into(y.producer.inputs[:1])
        if any(map(_is_linear_result, read)):
            steps += [*read, *_linear_steps_before(y.producer.inputs[0])]
    return steps


def _is_linear_result(y: Value) -> bool:
    node = y.producer
    if node is None or not isinstance(node.op, ops.Linear):
        return False
    return activation_of(node) is ops.Activation.NONE


def _moved_into(ends: Sequence[Value]) -> list[Value]:
    """These, and the computed float tensors whose elements are only picked or moved into them."""
    found = list(ends)
    for value in found:
        if value.producer and selects(value.op):
            found += [x for x in value.producer.inputs if x not in found]
    return [value for value in found if is_real(value) and value.data is None]
