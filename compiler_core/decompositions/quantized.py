"""Quantized operators, with their changes of scale apart, or in float."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import decomposition
from compiler_core.decompositions.operands import (
    quantization_of,
)
from compiler_core.ir import (
    Builder,
    DType,
    Node,
    TensorType,
    Value,
)
from compiler_core.ops.magnitudes import may_be_huge
from compiler_core.rewrite import Declined, Rewriter

# Past the range of every quantized type.
_MANY_STEPS = 2**17


@decomposition(ops.Quantize, on_request=True)
def round_before_quantizing(node: Node, edit: Rewriter) -> Declined | None:
    """Given whole steps, a kernel that rounds in another way has nothing left to decide."""
    assert isinstance(node.op, ops.Quantize)
    (x,), scales = node.inputs, node.output.type.quantization
    if node.op.rounds_to_even and x.dtype.is_float and scales and not scales.per_channel:
        step = edit.like(x, scales.scales[0])
        if may_be_huge(x, _MANY_STEPS):  # The kernel counts steps in int32 before it saturates.
            x = edit(ops.Minimum(), edit.like(x, _MANY_STEPS * scales.scales[0]), x)
            x = edit(ops.Maximum(), edit.like(x, -_MANY_STEPS * scales.scales[0]), x)
        whole = edit(ops.Mul(), edit(ops.Round(), edit(ops.Div(), x, step)), step)
        edit.rebuild(node, replace(node.op, rounds_to_even=False), [whole])
    return None


@decomposition(ops.Concat, ops.Pack, on_request=True)
def requantize_parts(node: Node, edit: Rewriter) -> Declined | None:
    """The parts of a join take the output's scale first."""
    wanted = quantization_of(node.output)
    if wanted and any(part.type.quantization != wanted for part in node.inputs):
        parts = [
            part if part.type.quantization == wanted else requantized(edit, part, node.output.type)
            for part in node.inputs
        ]
        edit.rebuild(node, inputs=parts)
    return None


@decomposition(ops.ReduceMax, ops.ReduceMin, on_request=True)
def requantize_result(node: Node, edit: Rewriter) -> Declined | None:
    """These give one of their inputs, in the input's scale; the output's comes after."""
    (x,), y = node.inputs, node.output
    if quantization_of(x) and x.type.quantization != y.type.quantization:
        edit.replace(y, requantized(edit, edit(node.op, x), y.type))
    return None


def requantized(build: Builder, x: Value, type: TensorType) -> Value:
    return build(ops.Quantize(type.dtype), x, quantization=type.quantization)


@decomposition(ops.Gelu, ops.Exp, on_request=True)
def look_up_in_table(node: Node, edit: Rewriter) -> Declined | None:
    """An int8 function has 256 results, and a GATHER picks among them."""
    (x,), y = node.inputs, node.output
    before, after = quantization_of(x), quantization_of(y)
    if not (before and after and x.dtype is y.dtype is DType.INT8):
        return None
    real = (np.arange(-128, 128) - before.zero_points[0]) * before.scales[0]
    with np.errstate(over="ignore"):
        results = np.asarray(node.op.evaluate(real))
        steps = np.rint(results / after.scales[0]) + after.zero_points[0]
    table = edit.constant(steps.clip(-128, 127).astype(np.int8), after)
    edit.rebuild(node, ops.Gather(), [table, edit(ops.Add(), edit(ops.Cast(DType.INT32), x), 128)])
    return None
