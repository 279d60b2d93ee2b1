"""Questions that several passes ask of a graph."""

from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, DType, Node, Trait, Value
from compiler_core.ir.sharing import MAX_GROWTH, Freedom
from compiler_core.rewrite import Declined, Rewriter

# How many multiplications one rewrite may spend on weights.
MAX_PRODUCTS = 1 << 31

_SHARED = "the weights are shared, and a second copy would grow the file"


def producer(value: Value, *kinds: type) -> Node | None:
    """The node that computes `value`, if its operator is one of `kinds`."""
    return value.producer if isinstance(value.op, kinds) else None


def only_user(value: Value, *kinds: type) -> Node | None:
    """The one node that reads `value`, once, if its operator is one of `kinds`."""
    if len(value.uses) != 1:
        return None
    user = next(iter(value.uses)).node
    return user if isinstance(user.op, kinds) else None


def feeds_only_windows(value: Value) -> bool:
    return all(isinstance(user.op, ops.Convolution | ops.Pool2D) for user in value.users)


def refusal_to_grow(edit: Rewriter) -> Declined | None:
    """For rules that add operators to gain speed."""
    return None if not edit.graph.from_tflite else Declined("a TFLite upload is not made larger")


def refusal_to_copy(needed: Freedom, *constants: Value) -> Declined | None:
    """For rules that make a new constant from these, while other readers may keep the old."""
    if any(value.shared and value.shared.freedom < needed for value in constants):
        return Declined(_SHARED)
    return None


def activation_of(node: Node) -> ops.Activation:
    return getattr(node.op, "activation", ops.Activation.NONE)


def is_float(value: Value) -> bool:
    return value.dtype is DType.FLOAT32


def float_weights(layer: Node) -> tuple[Array, Array] | Declined:
    """A convolution's or dense layer's weights and bias, if new ones may take their place."""
    assert isinstance(layer.op, ops.Linear)
    weights = _replaceable_weights(layer)
    if isinstance(weights, Declined):
        return weights
    bias = layer.op.bias_of(layer)
    if bias is None:
        return weights, np.zeros(weights.shape[layer.op.channel_axis], np.float32)
    if bias.data is None or not is_float(bias):
        return Declined("the bias is not a float32 constant")
    return weights, bias.data.ravel()


def _replaceable_weights(layer: Node) -> Array | Declined:
    weights = layer.inputs[1]
    if not (is_float(layer.output) and is_float(weights)) or weights.data is None:
        return Declined("the weights are not a float32 constant")
    if len(weights.uses) > 1 and weights.data.nbytes > MAX_GROWTH:
        return Declined(_SHARED)
    return refusal_to_copy(Freedom.FUSE, *layer.inputs[1:]) or weights.data


def is_pointwise(node: Node) -> bool:
    """Whether it multiplies each vector along the last axis by one matrix."""
    if not isinstance(node.op, ops.Conv2D | ops.FullyConnected):
        return False
    x, weights = node.inputs[:2]
    plain = isinstance(node.op, ops.FullyConnected) or node.op.stride == (1, 1)
    return plain and weights.shape[1:] == (*[1] * (weights.rank - 2), x.shape[-1])


def depends_on_last_bit(node: Node) -> bool:
    """Whether it rounds or compares floats, one by one."""
    if isinstance(node.op, ops.Quantize):  # One step up or down is within its own error.
        return False
    is_step = node.op.has(Trait.ELEMENTWISE) and node.op.has(Trait.DISCONTINUOUS)
    return is_step and node.inputs[0].dtype.is_float


def same_scale(*values: Value) -> bool:
    return len({value.type.quantization for value in values}) == 1


def scalar(value: Value, beside: Value) -> float | None:
    """The number in a one-element constant that does not add axes to `beside`."""
    if value.data is None or value.data.size != 1 or value.rank > beside.rank:
        return None
    return float(value.data.item()) if value.type.quantization is None else None


def with_scalar(node: Node) -> tuple[Value, float] | None:
    """A binary node's variable operand and its scalar one. The scalar is second, or commutes."""
    a, b = node.inputs
    if (number := scalar(b, a)) is not None:
        return a, number
    if isinstance(node.op, ops.Binary) and node.op.commutes:
        number = scalar(a, b)
        return None if number is None else (b, number)
    return None


@dataclass(frozen=True)
class ChannelConstant:
    """linear(x, weights, bias) combined with one number for each output channel."""

    linear: Node
    op: ops.Linear
    numbers: Array
    # Zeros if the operator has none.
    bias: Array
    constant_is_first: bool

    def inputs(self, weights: Value | Array, bias: Array) -> list[Value | Array]:
        x, _, *between = self.linear.inputs[: self.op.bias_position]
        return [x, weights, *between, bias]

    def scaled_weights(self, factors: Array) -> Array | Declined:
        weights = _replaceable_weights(self.linear)
        if isinstance(weights, Declined):
            return weights
        along = [-1 if axis == self.op.channel_axis else 1 for axis in range(weights.ndim)]
        return np.asarray(weights * factors.reshape(along))


def channel_constant(node: Node) -> ChannelConstant | Declined | None:
    """Match a binary node whose operands are a convolution or dense layer, and a constant."""
    constant_is_first = node.inputs[0].data is not None
    result, constant = node.inputs[::-1] if constant_is_first else node.inputs
    linear = result.producer
    if constant.data is None or linear is None or not isinstance(linear.op, ops.Linear):
        return None
    depth, bias = result.shape[-1], linear.op.bias_of(linear)
    if not is_float(result):
        return Declined(f"the tensors are {result.dtype}, and merging would round differently")
    if linear.op.activation is not ops.Activation.NONE:
        return Declined("an activation lies between them")
    if len(result.uses) > 1:
        return Declined(f"the result of {linear} is also used elsewhere")
    if constant.rank > result.rank or (depth == 1 and constant.data.size > 1):
        return Declined("the constant widens the result")
    if any(size != 1 for size in constant.shape[:-1]):
        return Declined("the constant varies along an axis other than the channels")
    if not isinstance(depth, int):
        return Declined("the number of channels is open")
    if bias is not None and (bias.data is None or not is_float(bias)):
        return Declined("the bias is not a float32 constant")
    if refusal := refusal_to_copy(Freedom.FUSE, constant, *linear.inputs[2:]):
        return refusal
    numbers = np.broadcast_to(constant.data.ravel(), depth)
    old_bias = np.zeros(depth, np.float32) if bias is None else np.ravel(np.asarray(bias.data))
    return ChannelConstant(linear, linear.op, numbers, old_bias, constant_is_first)
