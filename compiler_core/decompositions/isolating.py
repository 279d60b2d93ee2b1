"""Steps that change no value, but keep a runtime from merging what it would merge wrongly."""

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import decomposition
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import Builder, DType, Node, Op, Value
from compiler_core.rewrite import Declined, Rewriter


def isolated(build: Builder, x: Value) -> Value:
    """x - 0. Runtimes take out a reshape, and fold a product or a sum into a layer."""
    if x.dtype is DType.BOOL:
        return build(ops.LogicalNot(), build(ops.LogicalNot(), x))
    scales = quantization_of(x)
    zero = build.constant(np.array(scales.zero_points[0] if scales else 0, x.dtype.numpy), scales)
    return build(ops.Sub(), x, zero, quantization=scales)


@decomposition(Op, on_request=True)
def isolate_from_inputs(node: Node, edit: Rewriter) -> Declined | None:
    """Each computed input passes through a step of its own."""
    edit.rebuild(node, inputs=[x if x.is_stored else isolated(edit, x) for x in node.inputs])
    return None


@decomposition(Op, on_request=True)
def isolate_repeated_inputs(node: Node, edit: Rewriter) -> Declined | None:
    """No tensor is read twice."""
    inputs = [isolated(edit, x) if x in node.inputs[:at] else x for at, x in enumerate(node.inputs)]
    edit.rebuild(node, inputs=inputs)
    return None
