import numpy as np

from compiler_core import ops
from compiler_core.ir import DType, Node, Value
from compiler_core.ops.compose import cast, reshape_target
from compiler_core.passes.analysis.matching import float_weights, is_pointwise, producer
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.FullyConnected, phase=Phase.FINISH)
def convert_one_hot_to_gather(node: Node, edit: Rewriter) -> Declined | None:
    """Turn a dense layer on one-hot vectors into a look-up. An index out of range still gives the
    row of a vector that has no one.

        dense(one_hot(i), w, b)                →  gather(wᵀ + b, i)
        dense(cast(i == [0, 1, 2, …]), w, b)   →  gather(wᵀ + b, i)
    """
    assert isinstance(node.op, ops.FullyConnected)
    if not isinstance(indices := _indices(node.inputs[0]), Value):
        return indices
    if not is_pointwise(node):
        return Declined("the layer does not read whole one-hot vectors")
    shape = node.output.shape[:-1]
    if indices.shape != shape and reshape_target(shape) is None:
        return Declined("a reshape cannot keep two dimensions open")
    if isinstance(constants := float_weights(node), Declined):
        return constants
    weights, bias = constants
    if not np.isfinite(weights).all():
        return Declined("the weights are not finite")

    indices = reshaped(edit, indices, shape)
    # The first and last rows are for indices out of range.
    table = node.op.activation.apply(np.pad(weights.T, ((1, 1), (0, 0))) + bias)
    bounded = edit(ops.Maximum(), indices, edit.like(indices, -1))
    bounded = edit(ops.Minimum(), bounded, edit.like(indices, len(table) - 2))
    rows = edit(ops.Add(), cast(edit, bounded, DType.INT32), edit.ints(1))
    edit.replace(node.output, edit(ops.Gather(), table, rows))
    return None


def _indices(vectors: Value) -> Value | Declined | None:
    if one_hot := producer(vectors, ops.OneHot):
        indices, _, on, off = one_hot.inputs
        if one_hot.op != ops.OneHot(indices.rank):
            return Declined("the vectors do not lie along the last axis")
        if on.data != 1 or off.data != 0:
            return Declined("the vectors are not made of the constants 0 and 1")
        return indices
    to_float = producer(vectors, ops.Cast)
    equal = producer(to_float.inputs[0], ops.Equal) if to_float else None
    for indices, counting in (equal.inputs, equal.inputs[::-1]) if equal else ():
        if counting.data is None or indices.shape != (*vectors.shape[:-1], 1):
            continue
        counts = np.array_equal(counting.data.ravel(), np.arange(counting.data.size))
        along_last = counting.shape[-1:] == (counting.data.size,)
        if counts and along_last and indices.dtype in (DType.INT32, DType.INT64):
            return indices
    return None
