import math

from compiler_core import ops
from compiler_core.ir import Node, Op, Value
from compiler_core.passes.analysis.affine import affine_before
from compiler_core.passes.analysis.matching import activation_of, is_float, producer
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Add, ops.Sub, ops.Mul)
def shorten_normalization(node: Node, edit: Rewriter) -> Declined | None:
    """Bring layer and instance normalization into the form with the fewest passes over the tensor,
    which also leaves its gain and offset where the next layer can absorb them.

    With m = mean(x) and d = x - m:

        mean(d²) - mean(d)²   →  mean(d²)
        x · s + (b - m · s)   →  d · s + b
        d · (rsqrt(v) · g)    →  (d · rsqrt(v)) · g
    """
    if not is_float(node.output):
        return None
    if isinstance(node.op, ops.Sub):
        _drop_correction(node, edit)
        return None
    for a, b in (node.inputs, node.inputs[::-1]):
        rewrite = _centre_first if isinstance(node.op, ops.Add) else _gain_last
        if (shorter := rewrite(node, a, b, edit)) is not None:
            edit.replace(node.output, shorter)
            break
    return None


def _operands(value: Value, op: Op) -> list[Value]:
    """The inputs of the node that makes `value` for one user, if it is exactly this operator."""
    return (
        value.producer.inputs if value.producer and value.op == op and len(value.uses) == 1 else []
    )


def _is_mean_of(mean: Value, x: Value) -> bool:
    node = producer(mean, ops.Mean)
    return bool(node and node.inputs[0] is x and getattr(node.op, "keep_dims", False))


def _drop_correction(node: Node, edit: Rewriter) -> None:
    variance, correction = node.inputs
    square = producer(correction, ops.Square)
    residue = producer(square.inputs[0], ops.Mean) if square else None
    if residue is None or variance.op != residue.op or variance.producer is None:
        return
    centred, squares = residue.inputs[0], producer(variance.producer.inputs[0], ops.Square)
    if not (squares and squares.inputs[0] is centred and centred.producer):
        return
    if centred.op != ops.Sub() or activation_of(node).bounds[1] != math.inf:
        return
    x, mean = centred.producer.inputs
    # The mean of d is zero, and a ReLU leaves a mean of squares as it is.
    if _is_mean_of(mean, x) and mean.op == residue.op:
        edit.replace(node.output, variance)


def _centre_first(node: Node, scaled: Value, shift: Value, edit: Rewriter) -> Value | None:
    if not (factors := _operands(scaled, ops.Mul())):
        return None
    offset = None
    if terms := _operands(shift, ops.Sub()):
        offset, shift = terms
    shift_factors = _operands(shift, ops.Mul())
    for x, scale in (factors, factors[::-1]):
        for mean, other in (shift_factors, shift_factors[::-1]) if shift_factors else ():
            if offset is None:  # Without an offset, the mean comes negated.
                if not (negated := _operands(mean, ops.Neg())):
                    continue
                (mean,) = negated
            if other is scale and _is_mean_of(mean, x):
                centred, activation = edit(ops.Sub(), x, mean), activation_of(node)
                if offset is None:
                    return edit(ops.Mul(activation), centred, scale)
                return edit(ops.Add(activation), edit(ops.Mul(), centred, scale), offset)
    return None


def _gain_last(node: Node, x: Value, scale: Value, edit: Rewriter) -> Value | None:
    step = affine_before(scale)
    if step is None or step.scale is None or step.shift is not None or x.data is not None:
        return None
    # Where the gain does not widen the factor to the whole tensor, applying it there is cheaper.
    if not isinstance(step.x.op, ops.Rsqrt) or scale.shape != x.shape or step.x.shape == x.shape:
        return None
    return edit(ops.Mul(activation_of(node)), edit(ops.Mul(), x, step.x), step.scale)
