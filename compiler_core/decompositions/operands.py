"""What several decompositions ask of their operands, or do to them."""

from compiler_core import ops
from compiler_core.ir import Builder, Node, Quantization, TensorType, Value
from compiler_core.ops import compose

# Every runtime computes on this many axes.
FEW_AXES = 4


def static_shape(value: Value) -> tuple[int, ...]:
    """For a decomposition that needs static shapes."""
    assert value.type.is_static
    return tuple(dim for dim in value.shape if isinstance(dim, int))


def aligned(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape


def quantization_of(value: Value | TensorType) -> Quantization | None:
    """Some files leave ranges on float tensors, where they mean nothing."""
    type = value.type if isinstance(value, Value) else value
    return type.quantization if type.dtype.is_integer else None


def broadcast_shape(build: Builder, node: Node) -> Value:
    if node.output.type.is_static:
        return compose.shape_of(build, node.output)
    total = compose.shape_of(build, node.inputs[0])
    for value in node.inputs[1:]:
        total = build(ops.BroadcastArgs(), total, compose.shape_of(build, value))
    return total


def times(build: Builder, x: Value, factor: float) -> Value:
    return build(ops.Mul(), x, build.like(x, factor))


def plus(build: Builder, x: Value, term: float) -> Value:
    return build(ops.Add(), x, build.like(x, term))


def negative_part(build: Builder, x: Value) -> Value:
    """max(-x, 0), without a negation, which early runtimes lack."""
    return build(ops.Mul(ops.Activation.RELU), x, build.like(x, -1))
