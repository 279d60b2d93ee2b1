import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Dims, Node, product
from compiler_core.passes.analysis.affine import Affine, affine_before
from compiler_core.passes.analysis.matching import producer
from compiler_core.passes.analysis.reshaping import widened
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Reshaping, phase=Phase.RECOGNIZE)
def fuse_group_norm(node: Node, edit: Rewriter) -> Declined | None:
    """Recognise group normalization, which then works in either layout, on four axes.

    reshape(layer_norm(reshape(x, [n, groups, -1])) · g + t, shape(x))  →  group_norm(x) · g + t
    """
    result, steps = node.inputs[0], list[Affine]()
    while len(steps) < 2 and (step := affine_before(result)):
        result, steps = step.x, [step, *steps]
    norm = producer(result, ops.LayerNorm)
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
    constants = [
        (op, _along_channels(numbers, grouped, kept[0], x.shape[axis:]))
        for step in steps
        for op, numbers in ((ops.Mul(), step.scale), (ops.Add(), step.shift))
        if numbers is not None
    ]
    if node.inputs[0].shape != grouped or any(numbers is None for _, numbers in constants):
        return Declined("the gain or the offset is not one for each channel")

    result = edit(ops.GroupNorm(norm.op.epsilon, groups, axis), x)
    for op, numbers in constants:
        result = edit(op, result, np.asarray(numbers))
    edit.replace(node.output, result)
    return None


def _along_channels(numbers: Array, grouped: Dims, group_axis: int, rest: Dims) -> Array | None:
    """A constant for the grouped tensor, as one for a tensor that ends in `rest`: the channels and
    the axes after them."""
    sizes = widened(numbers.shape, len(grouped))
    channels, groups = rest[0], grouped[group_axis]
    has_width_axis = grouped[group_axis + 1 : group_axis + 2] == (channels // groups,)
    varying = sizes[group_axis : group_axis + 1 + has_width_axis]
    if product(varying) != numbers.size:
        return None
    rows = numbers.reshape(np.array([varying[0], -1]))
    every = np.broadcast_to(rows, np.array([groups, channels // groups]))
    return every.reshape([-1] + [1] * (len(rest) - 1))


def _channel_axis(shape: Dims, before_groups: Dims, groups: int) -> int | None:
    """The axis whose leading factor the groups are."""
    for axis, size in enumerate(shape[1:], 1):
        is_in_place = product(shape[:axis]) == product(before_groups)
        if is_in_place and isinstance(size, int) and size > groups > 0 and size % groups == 0:
            return axis
    return None
