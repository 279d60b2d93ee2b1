"""Some positions along one axis of a tensor, and which positions of its operands they need."""

from dataclasses import dataclass, replace

from compiler_core import ops
from compiler_core.ir import Builder, Dim, Dims, Node, Value, is_static, product
from compiler_core.ops.rules import dims_in
from compiler_core.passes.analysis.boxes import box_of, sliced
from compiler_core.passes.analysis.matching import float_weights, is_pointwise
from compiler_core.passes.analysis.regions import is_elementwise
from compiler_core.rewrite import Declined


@dataclass(frozen=True)
class Part:
    """A part has as many axes as its tensor."""

    axis: int
    # A range of a fixed axis, one index of an open axis, or a vector of indices. Coordinates, as
    # [count, 1, 2], pick from axes 0 and 1 at once, as in each sample's last token.
    picks: range | int | Value

    @property
    def has_coordinates(self) -> bool:
        return isinstance(self.picks, Value) and self.picks.rank > 1

    @property
    def length(self) -> Dim:
        if isinstance(self.picks, Value):
            return self.picks.shape[0]
        return len(self.picks) if isinstance(self.picks, range) else 1

    def only_index(self, size: Dim) -> Dim | None:
        """Counted from the front of an axis of this size. None if it picks more."""
        if self.length != 1:
            return None
        if isinstance(self.picks, Value):
            return dims_in(self.picks)[0]
        if isinstance(self.picks, range):
            return self.picks.start
        return self.picks if self.picks >= 0 else size + self.picks

    def on(self, axis: int) -> "Part":
        return replace(self, axis=axis)

    def of(self, build: Builder, x: Value) -> Value:
        if isinstance(self.picks, range):
            return sliced(build, x, {self.axis: self.picks})
        if isinstance(self.picks, Value):
            op = ops.GatherNd() if self.has_coordinates else ops.Gather(self.axis)
            return build(op, x, self.picks)
        # Unlike a range, an index has a length that does not depend on the open size.
        dropped = 1 << self.axis
        whole = (1 << x.rank) - 1 - dropped
        begin = [self.picks if axis == self.axis else 0 for axis in range(x.rank)]
        bounds = map(build.ints, (begin, [at + 1 for at in begin], [1] * x.rank))
        return build(
            ops.ExpandDims(self.axis), build(ops.StridedSlice(whole, whole, dropped), x, *bounds)
        )

    def hull(self, other: "Part") -> "Part | None":
        """The least part that holds both, if there is one."""
        a, b = self.picks, other.picks
        if self.axis == other.axis and isinstance(a, range) and isinstance(b, range):
            return Part(self.axis, range(min(a.start, b.start), max(a.stop, b.stop)))
        return self if self == other else None

    def within(self, hull: "Part") -> "Part":
        assert isinstance(self.picks, range) and isinstance(hull.picks, range)
        start = self.picks.start - hull.picks.start
        return Part(self.axis, range(start, start + len(self.picks)))

    def is_all_of(self, x: Value) -> bool:
        return isinstance(self.picks, range) and len(self.picks) == x.shape[self.axis]


# By position. An operand that is not listed is needed whole.
OperandParts = dict[int, Part]


def operand_parts(node: Node, part: Part) -> OperandParts | None:
    """What this part of the node's results is made from. None if it cannot be computed alone."""
    op, axis, result = node.op, part.axis, node.outputs[0]
    if any(value.type.quantization or not value.type.ranked for value in (*node.inputs, result)):
        return None
    if part.has_coordinates:
        return _at_coordinates(node, part)
    is_last = axis == result.rank - 1
    if is_elementwise(node) or (isinstance(op, ops.RotaryEmbedding) and not is_last):
        return _broadcast(node, part, list(range(len(node.inputs))))
    match op:
        case ops.Attention():
            return _of_attention(node, op, part)
        case ops.BatchMatMul():
            return _of_product(node, op, part)
        case ops.FullyConnected() | ops.Conv2D() if is_last:
            return {} if _has_own_channels(node) and isinstance(part.picks, range) else None
        case ops.FullyConnected() if is_pointwise(node):
            return {0: part} if result.rank == node.inputs[0].rank else None
        case ops.Conv2D() | ops.DepthwiseConv2D() | ops.Pool2D() if axis in (1, 2):
            return _under_windows(node, op, part)
        case ops.Pad() | ops.PadV2():
            return _before_padding(node, part)
        case ops.Reshaping():
            before = _before_reshape(node.inputs[0].shape, result.shape, part)
            return None if before is None else {0: before}
        case ops.Transpose():
            return {0: part.on(op.perm[axis])}
        case ops.Reduce() if not op.keep_dims:
            kept = [at for at in range(node.inputs[0].rank) if at not in op.axes]
            return {0: part.on(kept[axis])}
        case ops.Reduce() | ops.LayerNorm() | ops.RmsNorm() if axis not in op.axes:
            return {0: part}
        case ops.AlongLastAxis() if not is_last:
            return {0: part}
        case ops.Split() | ops.SplitV() if axis != op.axis:
            return {0: part}
        case ops.Concat() if axis != op.axis:
            return dict.fromkeys(range(len(node.inputs)), part)
        case ops.Pack() if axis != op.axis:
            return dict.fromkeys(range(len(node.inputs)), part.on(axis - (axis > op.axis)))
        case ops.Recurrent() if axis == 0:
            return _of_steps(node, op, part)
        case ops.Gather(axis=0, batch_dims=0) if axis < node.inputs[1].rank:
            return {1: part}
    box = box_of(node)
    return {0: part} if box is not None and axis not in box else None


def _at_coordinates(node: Node, part: Part) -> OperandParts | None:
    """The node must work position by position along both axes, and leave them where they are."""
    if isinstance(node.op, ops.Reshaping):
        return None
    by_sample, by_token = (operand_parts(node, Part(axis, 0)) for axis in (0, 1))
    if not by_sample or not by_token or by_sample.keys() != by_token.keys():
        return None
    if any((by_sample[at].axis, by_token[at].axis) != (0, 1) for at in by_sample):
        return None
    return dict.fromkeys(by_sample, part)


def _of_steps(node: Node, op: ops.Recurrent, part: Part) -> OperandParts | None:
    """The step that runs first needs no other, and the one that runs last is the final state."""
    if op.has_lengths or any(state.uses for state in node.outputs[1:]):
        return None
    steps = node.outputs[0].shape[0]
    runs_first, runs_last = (steps - 1, 0) if op.backwards else (0, steps - 1)
    if (index := part.only_index(steps)) == runs_first:
        return {0: part}
    return {} if index == runs_last else None


def _broadcast(node: Node, part: Part, positions: list[int]) -> OperandParts | None:
    parts, result = {}, node.output
    for position in positions:
        x = node.inputs[position]
        axis = part.axis - result.rank + x.rank
        if axis < 0 or x.shape[axis] == 1:
            continue
        if x.shape[axis] != result.shape[part.axis]:
            return None  # It is open, and may turn out to be 1.
        parts[position] = part.on(axis)
    return parts or None


def _of_attention(node: Node, op: ops.Attention, part: Part) -> OperandParts | None:
    """A query's result needs all keys and values, but no other query."""
    query, key, _, *masks = node.inputs
    if part.axis != node.output.rank - 2 or query.shape[-2] != node.output.shape[-2]:
        return None
    if not op.causal:
        return _broadcast(node, part, [0, 3] if masks else [0])
    # The causal mask is then spelled out, from sizes that must not need all the queries.
    has_length = isinstance(query.shape[-2], int) or query.shape[-2] == key.shape[-2]
    return {0: part.on(query.rank - 2)} if has_length else None


def _of_product(node: Node, op: ops.BatchMatMul, part: Part) -> OperandParts | None:
    (a, b), axes_after = node.inputs, node.output.rank - 1 - part.axis
    if axes_after == 0:
        return {1: part.on(b.rank - (2 if op.adj_y else 1))}
    if axes_after == 1:
        return {0: part.on(a.rank - (1 if op.adj_x else 2))}
    return _broadcast(node, part, [0, 1])


def _has_own_channels(layer: Node) -> bool:
    """Whether each channel has a row of weights that may be cut out, and reads all the input."""
    x, weights = layer.inputs[:2]
    is_grouped = isinstance(layer.op, ops.Conv2D) and x.shape[-1] != weights.shape[-1]
    return not (is_grouped or weights.shared or isinstance(float_weights(layer), Declined))


def _under_windows(node: Node, op: ops.Convolution | ops.Pool2D, part: Part) -> OperandParts | None:
    at = part.axis - 1
    if isinstance(op, ops.Pool2D):
        reach = op.window[at]
    elif is_static(kernel := node.inputs[1].shape):
        reach = (kernel[part.axis] - 1) * op.dilation[at] + 1
    else:
        return None
    if reach == op.stride[at] == 1:
        return {0: part}
    if op.padding is not ops.Padding.VALID or not isinstance(part.picks, range):
        return None
    first, last = part.picks[0] * op.stride[at], part.picks[-1] * op.stride[at]
    return {0: Part(part.axis, range(first, last + reach))}


def _before_padding(node: Node, part: Part) -> OperandParts | None:
    margins, size = node.inputs[1].data, node.inputs[0].shape[part.axis]
    if margins is None:
        return None
    before, after = margins.reshape(-1, 2)[part.axis].tolist()
    if before == after == 0:
        return {0: part}
    if not isinstance(part.picks, range) or not isinstance(size, int):
        return None
    inside = range(max(part.picks.start - before, 0), min(part.picks.stop - before, size))
    return {0: Part(part.axis, inside)} if inside else None


def _before_reshape(old: Dims, new: Dims, part: Part) -> Part | None:
    """The axis must start where an old one does: it is that axis, or the outer factor of it."""
    size, leading = new[part.axis], product(new[: part.axis])
    for axis, old_size in enumerate(old):
        if old_size == 1 or product(old[:axis]) != leading:
            continue
        if old_size == size:
            return part.on(axis)
        if isinstance(part.picks, range) and isinstance(old_size, int) and isinstance(size, int):
            inner, rest = divmod(old_size, size)
            if inner and not rest:
                return Part(axis, range(part.picks.start * inner, part.picks.stop * inner))
    return None
