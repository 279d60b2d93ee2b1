"""Quantized forms that NNAPI lacks: kept in integers where that is exact, else done in float."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import SLICING, dequantized
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import quantization_of
from compiler_core.decompositions.quantized import requantized
from compiler_core.ir import (
    Builder,
    DType,
    Graph,
    Node,
    Op,
    Origin,
    TensorType,
    Value,
)
from compiler_core.rewrite import Declined, Rewriter

# The host copies their elements in any type.
_MOVING = (ops.Reshaping, ops.Identity, ops.Transpose, ops.Gather, ops.GatherNd, *SLICING)


@decomposition(ops.Quantize, needs=Needs.STATIC, on_request=True)
def requantize_through_float(node: Node, edit: Rewriter) -> Declined | None:
    """QUANTIZE takes floats only. At the interface the host converts, which splits no subnet."""
    (x,), y = node.inputs, node.output
    at_the_interface = x.producer is None or y.users == [edit.graph.sink]
    if quantization_of(x) and not at_the_interface:
        edit.rebuild(node, inputs=[edit(ops.Dequantize(), x)])
    return None


def _is_wide(*values: Value) -> bool:
    return any(value.dtype.numpy.itemsize > 1 for value in values)


@decomposition(ops.Quantize, needs=Needs.STATIC, on_request=True)
def keep_wide_in_float(node: Node, edit: Rewriter) -> Declined | None:
    """NNAPI has no 16-bit arithmetic, so between float operators a tensor keeps only its range."""
    (x,), y = node.inputs, node.output
    readers = [user for user in y.users if isinstance(user.op, ops.Dequantize)]
    if x.dtype is not DType.FLOAT32 or not _is_wide(y) or not readers:
        return None
    limits = np.iinfo(y.dtype.numpy)
    low, high = dequantized(np.array([limits.min, limits.max]), y.type.quantization)
    clamped = edit(ops.Minimum(), edit(ops.Maximum(), x, edit.like(x, low)), edit.like(x, high))
    for reader in readers:
        edit.replace(reader.output, clamped)
    if len(readers) == len(y.users):
        clamped.source = y.source
    return None


@decomposition(Op, needs=Needs.STATIC, on_request=True)
def compute_in_float(node: Node, edit: Rewriter) -> Declined | None:
    """Dequantize the inputs, and quantize the results."""
    values = [value for value in (*node.inputs, *node.outputs) if quantization_of(value)]
    if not values or isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Cast | ops.TopK):
        return None
    is_copy = isinstance(node.op, _MOVING) and len({v.type.quantization for v in values}) == 1
    if is_copy and not _is_wide(*values):
        return None
    inputs = [edit(ops.Dequantize(), x) if quantization_of(x) else x for x in node.inputs]
    if isinstance(node.op, ops.Linear) and (bias := node.op.bias_of(node)):
        scales = [quantization_of(value) for value in node.inputs[:2]]
        if bias.data is not None and scales[0] and scales[1]:
            # Kernels take the bias in this scale, whatever a file says.
            product = scales[0].scales[0] * np.array(scales[1].scales)
            real = (bias.data.ravel() * product).astype(np.float32)
            inputs[node.op.bias_position] = edit.constant(real)
    for old, new in zip(node.outputs, edit.node(node.op, inputs).outputs, strict=True):
        edit.replace(old, requantized(edit, new, old.type) if quantization_of(old) else new)
    return None


def make_unsigned(graph: Graph) -> int:
    """Below API level 30, int8 moves up by 128 into uint8, and the host converts the interface.

    Returns how many tensors moved.
    """
    values = {x: None for node in graph for x in (*node.inputs, *node.outputs)}
    signed = [
        (value, quantization)
        for value in values
        if value.dtype is DType.INT8 and value.encoded is None
        if (quantization := value.type.quantization) and not quantization.per_channel
        if not isinstance(value.op, ops.Densify)
    ]
    for value, quantization in signed:
        build, original = Builder(graph, Origin(value.name)), value.type
        shifted = replace(quantization, zero_points=(quantization.zero_points[0] + 128,))
        unsigned = TensorType(DType.UINT8, value.shape, shifted)
        inner = [use for use in value.uses if use.node is not graph.sink]
        outer = [use for use in value.uses if use.node is graph.sink]
        if value.producer is None:
            if value.data is None:
                moved = requantized(build, value, unsigned)
            else:
                moved = build.constant(value.data.view(np.uint8) ^ np.uint8(128), shifted)
            for node, position in inner:
                node.set_input(position, moved)
            continue
        value.type = unsigned
        if isinstance(value.op, ops.Quantize):
            value.producer.op = ops.Quantize(DType.UINT8)
        if outer:
            restored = requantized(build, value, original)
            for node, position in outer:
                node.set_input(position, restored)
    return len(signed)
