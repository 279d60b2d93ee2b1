from collections.abc import Iterator
from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Array, Node, Value
from compiler_core.passes.analysis.affine import affine_before
from compiler_core.passes.analysis.matching import (
    activation_of,
    is_float,
    producer,
    scalar,
    with_scalar,
)
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Mul, ops.Div, phase=Phase.RECOGNIZE)
def fuse_normalization(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise layer, instance and RMS normalization, so that the device can choose their form.

    With d = x - mean(x), and with a division by the root in place of the product too:

        x · rsqrt(mean(x²) + ε)  →  rms_norm(x)
        d · rsqrt(mean(d²) + ε)  →  layer_norm(x)
        d · (rsqrt(...) · g)     →  layer_norm(x) · g
    """
    if not is_float(node.output) or (match := next(_matches(node), None)) is None:
        return None
    if activation_of(node) and match.gain is None:
        return Declined("an activation is fused into it")
    if not match.epsilon > 0:
        return Declined("its epsilon is not positive")
    if any(len(value.uses) > 1 for value in match.statistics):
        return Declined("the variance is also used elsewhere")
    rounds_alike = isinstance(match.statistics[0].op, ops.Rsqrt)
    if not rounds_alike and (refusal := refusal_to_round(node.output)):
        return refusal

    if (uncentred := _before_centring(match, node)) is not None:
        result = edit(ops.LayerNorm(match.epsilon, match.axes), uncentred)
    else:
        result = edit(ops.RmsNorm(match.epsilon, match.axes), match.x)
    if match.gain is not None:
        result = edit(ops.Mul(activation_of(node)), result, match.gain)
    edit.replace(node.output, result)
    return None


@dataclass(frozen=True)
class _Match:
    x: Value
    axes: tuple[int, ...]
    epsilon: float
    # From the factor back to the squares.
    statistics: list[Value]
    gain: Array | None


def _matches(node: Node) -> Iterator[_Match]:
    divides = isinstance(node.op, ops.Div)
    for x, factor in [node.inputs] if divides else [node.inputs, node.inputs[::-1]]:
        gain = affine_before(factor) if factor.op == ops.Mul() and not divides else None
        roots = _root(factor) if divides else _inverse_root(gain.x if gain else factor)
        if not roots or (total := roots[-1].inputs[0].producer) is None or total.op != ops.Add():
            continue
        if (terms := with_scalar(total)) is None or (mean := producer(terms[0], ops.Mean)) is None:
            continue
        assert isinstance(mean.op, ops.Mean)
        if mean.op.keep_dims and _is_square_of(mean.inputs[0], x):
            steps = [factor, *(step.output for step in (*roots, total, mean)), mean.inputs[0]]
            yield _Match(x, mean.op.axes, terms[1], steps, gain.scale if gain else None)


def _root(value: Value) -> list[Node]:
    return [root] if (root := producer(value, ops.Sqrt)) else []


def _inverse_root(value: Value) -> list[Node]:
    if (node := value.producer) is None:
        return []
    if node.op == ops.Div() and scalar(*node.inputs) == 1 and (root := _root(node.inputs[1])):
        return [node, *root]
    return [node] if isinstance(node.op, ops.Rsqrt) else []


def _is_square_of(squares: Value, x: Value) -> bool:
    if (node := squares.producer) is None:
        return False
    if isinstance(node.op, ops.SquaredDifference):
        return x.producer is not None and x.op == ops.Sub() and x.producer.inputs == node.inputs
    is_product = node.op == ops.Mul() and node.inputs == [x, x]
    return is_product or (isinstance(node.op, ops.Square) and node.inputs == [x])


def _before_centring(match: _Match, node: Node) -> Value | None:
    """y, if x is y - mean(y) over the same axes, and is needed for nothing else."""
    if match.x.producer is None or match.x.op != ops.Sub():
        return None
    uncentred, mean = match.x.producer.inputs
    if mean.producer is None or mean.op != ops.Mean(match.axes, keep_dims=True):
        return None
    is_private = set(match.x.users) <= {node, match.statistics[-1].producer}
    return uncentred if is_private and mean.producer.inputs == [uncentred] else None
