"""Reshapes to shapes that are known up to one open dimension."""

from compiler_core import ops
from compiler_core.ir import Builder, Dims, Value
from compiler_core.ops.compose import reshape_target


def reshaped(build: Builder, x: Value, shape: Dims) -> Value:
    if x.shape == shape:
        return x
    target = reshape_target(shape)
    assert target is not None, "the caller checks for a second open dimension"
    return build(ops.Reshape(), x, build.ints(target))


def widened(shape: Dims, rank: int) -> Dims:
    """With the leading axes that broadcasting adds."""
    return (1,) * (rank - len(shape)) + shape
