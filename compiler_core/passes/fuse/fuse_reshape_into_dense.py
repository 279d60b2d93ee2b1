from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import (
    depends_on_last_bit,
    is_float,
    is_pointwise,
    producer,
    same_scale,
)
from compiler_core.rewrite import Declined, Rewriter, rule

_MAX_RANK = 4
_REACH = 8


@rule(ops.FullyConnected, ops.Reshaping)
def fuse_reshape_into_dense(node: Node, edit: Rewriter) -> Declined | None:
    """Drop the reshapes around dense layers, which read any tensor as rows by themselves.

    dense(reshape(x, [-1, n]))                →  dense(x)
    reshape(dense(gelu(dense(x))), [b, t, m]) →  the same layers, keeping x's axes
    """
    if isinstance(node.op, ops.Reshaping):
        return _keep_axes(node, edit)
    assert isinstance(node.op, ops.FullyConnected)
    if (reshape := producer(node.inputs[0], ops.Reshaping)) is None or node.output.rank != 2:
        return None
    x = reshape.inputs[0]
    if not 2 <= x.rank <= _MAX_RANK:
        return Declined(f"delegates take no dense layer on rank {x.rank}")
    if x.shape[-1] != node.inputs[1].shape[1]:
        return Declined("the reshape changes the last axis")
    if not same_scale(x, reshape.output) or _quantizes_rows(node):
        return Declined("the input would be quantized differently")
    edit.rebuild(node, replace(node.op, keep_num_dims=False), [x, *node.inputs[1:]])
    return None


def _quantizes_rows(layer: Node) -> bool:
    return is_float(layer.inputs[0]) and not is_float(layer.inputs[1])


def _keep_axes(reshape: Node, edit: Rewriter) -> Declined | None:
    value, result = reshape.inputs[0], reshape.output
    chain: list[Node] = []
    if value.shape[-1:] != result.shape[-1:] or not 2 <= result.rank <= _MAX_RANK:
        return None
    layer = producer(value, ops.FullyConnected)
    gives_rows = result.rank == 2 < value.rank and len(value.uses) == 1
    if layer and gives_rows and same_scale(value, result) and not _quantizes_rows(layer):
        assert isinstance(layer.op, ops.FullyConnected)
        edit.replace(result, edit.variant(layer, replace(layer.op, keep_num_dims=False)).output)
        return None
    while value.shape[:-1] != result.shape[:-1]:
        node = value.producer
        if node is None or len(value.uses) > 1 or len(chain) == _REACH or depends_on_last_bit(node):
            return None
        is_layer = isinstance(node.op, ops.FullyConnected) and is_pointwise(node)
        if not (is_layer or isinstance(node.op, ops.Unary)):
            return None
        if is_layer and _quantizes_rows(node):
            return Declined("the input would be quantized differently")
        chain.append(node)
        value = node.inputs[0]
    if not chain or not same_scale(reshape.inputs[0], result):
        return None
    for node in reversed(chain):
        op = node.op
        if isinstance(op, ops.FullyConnected):
            op = replace(op, keep_num_dims=True)
        value = edit.variant(node, op, [value, *node.inputs[1:]]).output
    edit.replace(result, value)
    return None
