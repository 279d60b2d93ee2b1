"""Reshapes to shapes that may have open dimensions."""

from compiler_core import ops
from compiler_core.ir import Builder, Dims, Graph, Value
from compiler_core.ops.compose import reshape_target
from compiler_core.passes.analysis.open_sizes import follow_from_inputs, size_vector


def can_reshape_to(graph: Graph, shape: Dims) -> bool:
    return reshape_target(shape) is not None or follow_from_inputs(graph, shape)


def reshaped(build: Builder, x: Value, shape: Dims) -> Value:
    """With more than one open dimension, the caller asks `can_reshape_to`."""
    if x.shape == shape:
        return x
    target = reshape_target(shape)
    sizes = size_vector(build, shape) if target is None else build.ints(target)
    return build(ops.Reshape(), x, sizes)


def widened(shape: Dims, rank: int) -> Dims:
    """With the leading axes that broadcasting adds."""
    return (1,) * (rank - len(shape)) + shape
