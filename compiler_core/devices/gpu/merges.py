"""The pairs of operators that the accelerator merges into one, and when that changes the result."""

import numpy as np

from compiler_core import ops
from compiler_core.devices.delegates import is_constant
from compiler_core.devices.gpu.images import as_image, fixed_shape
from compiler_core.ir import Node, Trait, Value
from compiler_core.ir.graph import Return

_LAYERS = (ops.Linear, ops.BatchMatMul)
_VIEWS = (ops.Reshape, ops.Slice, ops.StridedSlice)
# How many tensors a chain of elementwise steps is followed through.
_REACH = 64


def wrong_merge(node: Node) -> str | None:
    """Why the node must be kept apart from one that it reads."""
    if node.op.has(Trait.ELEMENTWISE) and _mixes_parts(node):
        return "it takes a later part of a split for the first"
    for x in merged_inputs(node):
        assert x.producer is not None
        if _is_output(x):
            return "it overwrites an output by merging the operator that reads it"
        if reason := _fault(x.producer, node):
            return reason
    return None


def merged_inputs(node: Node) -> list[Value]:
    """Those that the accelerator never stores, unless something else on the GPU reads them."""
    if isinstance(node.op, ops.Slice | ops.StridedSlice):
        x = _before_views(node.inputs[0])
        is_whole = as_image(x) == as_image(node.output)
        return [x] if x.producer and is_whole and _is_output(node.output) else []
    if not isinstance(node.op, (*_LAYERS, ops.Add, ops.Mul, ops.Pool2D)):
        return []
    operands = node.inputs if isinstance(node.op, ops.Arithmetic) else node.inputs[:1]
    before = (_before_views(x) for x in operands if not is_constant(x))
    return [x for x in before if x.producer and _may_merge(x.producer, node)]


def _mixes_parts(node: Node) -> bool:
    """Whether it reads a later part of a split, and what elementwise steps made of the first."""
    operands = [_before_views(x) for x in node.inputs]
    firsts = {
        x.producer.outputs[0] for x in operands if x.producer and x is not x.producer.outputs[0]
    }
    if not firsts:
        return False
    for x in operands:  # It grows.
        if x in firsts:
            return True
        if x.producer and x.producer.op.has(Trait.ELEMENTWISE) and len(operands) < _REACH:
            operands += [y for y in map(_before_views, x.producer.inputs) if y not in operands]
    return False


def _is_output(x: Value) -> bool:
    return any(isinstance(user.op, Return) for user in x.users)


def _before_views(x: Value) -> Value:
    """It takes out what leaves an image as it is."""
    while x.producer and isinstance(x.op, _VIEWS) and as_image(x.producer.inputs[0]) == as_image(x):
        x = x.producer.inputs[0]
    return x


def _may_merge(first: Node, second: Node) -> bool:
    if isinstance(first.op, ops.Linear | ops.Arithmetic) and first.op.activation:
        return False
    if _pads(first):
        is_windowed = isinstance(second.op, ops.Convolution | ops.Pool2D)
        before, after = as_image(_padded(first)), as_image(first.output)
        if is_windowed:
            return (before[0], before[3]) == (after[0], after[3])
        is_sum = isinstance(second.op, ops.Add) and not any(map(is_constant, second.inputs))
        return is_sum and before[:3] == after[:3]
    if _is_layer(second):
        fits = isinstance(first.op, ops.Mul) or isinstance(second.op, ops.Conv2D)
        return fits and _has_channel_constant(first)
    return _is_layer(first) and _has_channel_constant(second)


def _is_layer(node: Node) -> bool:
    return isinstance(node.op, _LAYERS) and is_constant(node.inputs[1])


def _fault(first: Node, second: Node) -> str | None:
    if isinstance(second.op, _VIEWS):
        return None
    if _pads(first):
        return _fault_after_padding(first, second)
    scaling = first if isinstance(second.op, _LAYERS) else second
    (x,) = (value for value in scaling.inputs if not is_constant(value))
    if as_image(x)[3] != as_image(scaling.output)[3]:
        return "it merges a broadcast into the layer beside it"
    is_grouped = isinstance(second.op, ops.Conv2D) and x.shape[-1:] != second.inputs[1].shape[3:]
    has_factors = isinstance(first.op, ops.Mul) and all(each.rank for each in first.inputs)
    if is_grouped and has_factors:
        return "it merges the first group's factors into every group of a convolution"
    return None


def _fault_after_padding(pad: Node, user: Node) -> str | None:
    fill = pad.inputs[2].data if isinstance(pad.op, ops.PadV2) else np.float32(0)
    if isinstance(user.op, ops.MaxPool2D) and fill is not None and fill <= np.finfo(np.float32).min:
        return None
    if isinstance(user.op, ops.Pool2D):
        return "it merges padding into a pool, which then leaves it out"
    if fill is None or fill.any():
        return "it merges padding into the next operator, and takes it for zeros"
    if isinstance(user.op, ops.Add) and user.inputs[0].shape != user.inputs[1].shape:
        return "it merges padding into a sum that broadcasts"
    return None


def _pads(node: Node) -> bool:
    """A join of a tensor and zeros becomes padding too."""
    if isinstance(node.op, ops.Concat) and len(node.inputs) == 2:
        return any(x.data is not None and not x.data.any() for x in node.inputs)
    return isinstance(node.op, ops.Pad | ops.PadV2)


def _padded(pad: Node) -> Value:
    return next((x for x in pad.inputs if not is_constant(x)), pad.inputs[0])


def _has_channel_constant(node: Node) -> bool:
    """Whether it adds or multiplies by one number, or by one for each channel."""
    if not isinstance(node.op, ops.Add | ops.Mul):
        return False
    constants = [fixed_shape(x) for x in node.inputs if is_constant(x)]
    return len(constants) == 1 and set(constants[0][:-1]) <= {1}
