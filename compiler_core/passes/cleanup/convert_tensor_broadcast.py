from functools import reduce

from compiler_core import ops
from compiler_core.ir import Node, Value
from compiler_core.ops.rules import broadcast, dims_in
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(
    ops.BroadcastTo,
    ops.Tile,
    ops.Fill,
    aliases=("ConvertTensorBroadcast",),
)
def convert_tensor_broadcast(node: Node, edit: Rewriter) -> Declined | None:
    """Drop an explicit broadcast where the operator that uses it broadcasts by itself.

    Tiling axes of size 1 and filling a shape count as broadcasts.

        a + broadcast_to(b, shape(a))  →  a + b
    """
    if (small := _broadcast_source(node)) is None:
        return None
    declined = None
    for user in node.output.users:
        if not isinstance(user.op, ops.Binary | ops.Select):
            declined = Declined(f"{user} does not broadcast its inputs")
            continue
        inputs = [small if value is node.output else value for value in user.inputs]
        if small.type.quantization != node.output.type.quantization:
            declined = Declined("the broadcast changes the scale")
        elif reduce(broadcast, (value.shape for value in inputs)) != user.output.shape:
            declined = Declined(f"without it, the result of {user} would be smaller")
        else:
            edit.rebuild(user, inputs=inputs)
    return declined


def _broadcast_source(node: Node) -> Value | None:
    first, second = node.inputs
    if isinstance(node.op, ops.Fill):
        return second
    if isinstance(node.op, ops.Tile):
        axes = zip(first.shape, dims_in(second, first.rank), strict=True)
        return first if all(1 in axis for axis in axes) else None
    return first
