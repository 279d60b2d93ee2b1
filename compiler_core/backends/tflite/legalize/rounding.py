"""Kernels that round worse than the source's. A TFLite upload keeps them: they are its meaning."""

from dataclasses import replace

from compiler_core import ops
from compiler_core.decompositions.arithmetic import root_by_power, spell_out_floor_div
from compiler_core.ir import DType, Node, product
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule

_LONG_SUM = 2**14


@rule(ops.Sum, ops.Mean)
def split_long_sum(node: Node, edit: Rewriter) -> Declined | None:
    """The kernels add one float after another, so a long sum drifts. Two shorter ones do not."""
    assert isinstance(node.op, ops.Reduce)
    (x,), axes = node.inputs, node.op.axes
    count = product(x.shape[axis] for axis in axes)
    is_long = isinstance(count, int) and count >= _LONG_SUM and len(axes) > 1
    if is_long and x.dtype.is_float and not node.output.from_tflite:
        inner = edit(replace(node.op, axes=axes[-1:]), x)
        edit.replace(node.output, edit(replace(node.op, axes=axes[:-1]), inner))
    return None


@rule(ops.FloorDiv)
def floor_the_float32_quotient(node: Node, edit: Rewriter) -> Declined | None:
    """The kernel divides in float64, where 1 / float32(0.1) is just below 10."""
    if node.output.dtype is DType.FLOAT32 and not edit.graph.from_tflite:
        return spell_out_floor_div.apply(node, edit)
    return None


@rule(ops.Sqrt)
def take_exact_root(node: Node, edit: Rewriter) -> Declined | None:
    """XNNPACK's root of n² can be just below n, which a floor or a comparison would show."""
    is_ours = node.output.dtype is DType.FLOAT32 and not edit.graph.from_tflite
    return root_by_power.apply(node, edit) if is_ours and refusal_to_round(node.output) else None
