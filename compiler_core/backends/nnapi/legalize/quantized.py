"""Quantized forms that NNAPI lacks: kept in integers where that is exact, else done in float."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import (
    SLICING,
    dequantized,
    quantization_of,
    shape_of,
)
from compiler_core.ir import (
    Builder,
    DType,
    Graph,
    Node,
    Op,
    Origin,
    Quantization,
    TensorType,
    Value,
)
from compiler_core.rewrite import Declined, Priority, Rewriter, rule

# The host copies their elements in any type.
_MOVING = (ops.Reshaping, ops.Identity, ops.Transpose, ops.Gather, ops.GatherNd, *SLICING)


def _converted(build: Builder, x: Value, type: TensorType) -> Value:
    return build(ops.Quantize(type.dtype), x, quantization=type.quantization)


@rule(ops.Concat, ops.Pack)
def requantize_parts(node: Node, edit: Rewriter) -> Declined | None:
    """The parts of a join take the output's scale first."""
    wanted = quantization_of(node.output)
    if wanted and any(part.type.quantization != wanted for part in node.inputs):
        parts = [
            part if part.type.quantization == wanted else _converted(edit, part, node.output.type)
            for part in node.inputs
        ]
        edit.rebuild(node, inputs=parts)
    return None


@rule(ops.ReduceMax, ops.ReduceMin)
def requantize_result(node: Node, edit: Rewriter) -> Declined | None:
    """These give one of their inputs, in the input's scale; the output's comes after."""
    (x,), y = node.inputs, node.output
    if quantization_of(x) and x.type.quantization != y.type.quantization:
        edit.replace(y, _converted(edit, edit(node.op, x), y.type))
    return None


@rule(ops.Mean)
def mean_by_convolving(node: Node, edit: Rewriter) -> Declined | None:
    """MEAN cannot change the scale. A depthwise kernel of ones can, and rounds only once."""
    assert isinstance(node.op, ops.Mean)
    (x,), y = node.inputs, node.output
    if x.rank != 4 or node.op.axes != (1, 2) or x.dtype.numpy.itemsize != 1:
        return None
    _, height, width, depth = shape_of(x)
    if not quantization_of(x) or height * width > 2**16:
        return None
    ones = np.ones((1, height, width, depth), x.dtype.numpy)
    kernel = edit.constant(ones, Quantization((1 / (height * width),), (0,)))
    means = edit(ops.DepthwiseConv2D(), x, kernel, quantization=y.type.quantization)
    edit.replace(y, edit(ops.Reshape(), means, edit.ints(shape_of(y))))
    return None


@rule(ops.Quantize)
def requantize_through_float(node: Node, edit: Rewriter) -> Declined | None:
    """QUANTIZE takes floats only. At the interface the host converts, which splits no subnet."""
    (x,), y = node.inputs, node.output
    at_the_interface = x.producer is None or y.users == [edit.graph.sink]
    if quantization_of(x) and not at_the_interface:
        edit.rebuild(node, inputs=[edit(ops.Dequantize(), x)])
    return None


def _is_wide(*values: Value) -> bool:
    return any(value.dtype.numpy.itemsize > 1 for value in values)


@rule(ops.Quantize)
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


@rule(Op, priority=Priority.LAST)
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
        edit.replace(old, _converted(edit, new, old.type) if quantization_of(old) else new)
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
                moved = _converted(build, value, unsigned)
            else:
                moved = build.constant(value.data.view(np.uint8) ^ np.uint8(128), shifted)
            for node, position in inner:
                node.set_input(position, moved)
            continue
        value.type = unsigned
        if isinstance(value.op, ops.Quantize):
            value.producer.op = ops.Quantize(DType.UINT8)
        if outer:
            restored = _converted(build, value, original)
            for node, position in outer:
                node.set_input(position, restored)
    return len(signed)
