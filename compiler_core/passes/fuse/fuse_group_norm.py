from compiler_core import ops
from compiler_core.ir import Dims, Node, product
from compiler_core.passes.analysis.matching import producer
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Reshaping, phase=Phase.RECOGNIZE)
def fuse_group_norm(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise group normalization, which then works in either layout, on four axes.

    reshape(layer_norm(reshape(x, [n, groups, -1])), shape(x))  →  group_norm(x)
    """
    norm = producer(node.inputs[0], ops.LayerNorm)
    split = producer(norm.inputs[0], ops.Reshaping) if norm else None
    if norm is None or split is None:
        return None
    assert isinstance(norm.op, ops.LayerNorm)
    x, grouped = split.inputs[0], split.output.shape
    kept = [axis for axis in range(1, len(grouped)) if axis not in norm.op.axes]
    if x.shape != node.output.shape or x.shape[:1] != grouped[:1]:
        return None
    if 0 in norm.op.axes or len(kept) != 1 or not isinstance(groups := grouped[kept[0]], int):
        return None
    if (axis := _channel_axis(x.shape, grouped[: kept[0]], groups)) is None:
        return Declined("the groups are not runs of channels")
    if len(norm.output.uses) > 1:
        return Declined(f"the result of {norm} is also used elsewhere")

    edit.replace(node.output, edit(ops.GroupNorm(norm.op.epsilon, groups, axis), x))
    return None


def _channel_axis(shape: Dims, before_groups: Dims, groups: int) -> int | None:
    """The axis whose leading factor the groups are."""
    for axis, size in enumerate(shape[1:], 1):
        is_in_place = product(shape[:axis]) == product(before_groups)
        if is_in_place and isinstance(size, int) and size > groups > 0 and size % groups == 0:
            return axis
    return None
