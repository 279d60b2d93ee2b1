from dataclasses import replace
from math import inf, isnan

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.passes.analysis.matching import is_float, with_scalar
from compiler_core.rewrite import Declined, Rewriter, rule

Bounds = tuple[float, float]

_FUSED = {activation.bounds: activation for activation in ops.Activation}
_STANDALONE = {op.bounds: op for op in (ops.Relu(), ops.Relu6(), ops.ReluN1To1())}


@rule(ops.Clamp, ops.Maximum, ops.Minimum, aliases=("UseFuseReluPass",))
def fuse_relu(node: Node, edit: Rewriter) -> Declined | None:
    """Fuse ReLU, ReLU6 and clamps into the convolution, dense layer, pool or arithmetic before
    them.

        relu(conv(x))         →  conv(x, activation=RELU)
        min(max(a + b, 0), 6) →  add(a, b, activation=RELU6)
        min(max(x, -1), 1)    →  relu_n1_to_1(x)
    """
    if (outer := _as_clamp(node)) is None:
        return None
    x, bounds = outer
    # Half of a clamp may mean nothing alone, as max(x, -1) does, so take two at once.
    inner = _as_clamp(x.producer) if x.producer and len(x.uses) == 1 and is_float(x) else None
    if inner and (both := _composed(inner[1], bounds)) in _STANDALONE:
        edit.replace(node.output, edit(_STANDALONE[both], inner[0]))
        return None

    before = x.producer
    if before is None or not isinstance(before.op, ops.Linear | ops.Pool2D | ops.Arithmetic):
        return None
    if not is_float(x):
        return Declined(f"the tensors are {x.dtype}, and only float32 operators are fused")
    if len(x.uses) > 1:
        return Declined(f"the result of {before} is also used elsewhere")
    low, high = _composed(before.op.activation.bounds, bounds)
    if (low, high) not in _FUSED:
        return Declined(f"TFLite has no fused activation for the range [{low:g}, {high:g}]")

    fused = edit.variant(before, replace(before.op, activation=_FUSED[low, high]))
    edit.replace(node.output, fused.output)
    return None


def _as_clamp(node: Node) -> tuple[Value, Bounds] | None:
    if isinstance(node.op, ops.Clamp):
        return node.inputs[0], node.op.bounds
    if not isinstance(node.op, ops.Maximum | ops.Minimum):
        return None
    match = with_scalar(node)
    if match is None or isnan(match[1]):
        return None
    x, bound = match
    return x, ((bound, inf) if isinstance(node.op, ops.Maximum) else (-inf, bound))


def _composed(first: Bounds, second: Bounds) -> Bounds:
    """The one clamp that equals `first` followed by `second`."""
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return low, high
