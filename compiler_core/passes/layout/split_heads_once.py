from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from compiler_core import ops
from compiler_core.ir import Builder, Dims, Node, Value, product
from compiler_core.ops import compose
from compiler_core.ops.rules import replaced
from compiler_core.passes.analysis.boxes import sliced
from compiler_core.passes.analysis.matching import is_float, only_user, producer
from compiler_core.passes.analysis.permuting import inverse, moves_data
from compiler_core.passes.analysis.reshaping import can_reshape_to, reshaped
from compiler_core.passes.analysis.strides import CUTS, Strided
from compiler_core.rewrite import Declined, Rewriter, rule

_MOVES = (ops.Reshaping, ops.Transpose)
_MAX_RANK = 4
# XNNPACK takes no split into more parts.
_MOST_PARTS = 4


@rule(*CUTS)
def split_heads_once(node: Node, edit: Rewriter) -> Declined | None:
    """Take the queries, keys and values of a joint layer apart with one reshape, one transpose and
    one split, on four axes.

        unpack(transpose(reshape(x, [b, n, 3, h, d]), [2, 0, 3, 1, 4]))
            →  split(transpose(reshape(x, [b, n, 3·h, d]), [0, 2, 1, 3]), 3, axis=1)
    """
    whole = node.inputs[0]
    parts = [part for cut in whole.users for part in cut.outputs]
    if not is_float(whole) or whole.data is not None or not 2 <= len(parts) <= _MOST_PARTS:
        return None
    if not all(isinstance(cut.op, CUTS) and cut.inputs[0] is whole for cut in whole.users):
        return None
    base, before, view = _before(whole)
    branches = [list(_branch(view, part)) for part in parts]
    if (plan := next(_plans(base, branches), None)) is None:
        return None
    old = [*before, *whole.users, *(step for end in plan.ends for step in end.steps)]
    if not plan.saves_on(old, base):
        return None
    if not can_reshape_to(edit.graph, plan.stored_shape):
        return Declined("its open sizes do not follow from those of the inputs")

    for end, part in zip(plan.ends, plan.build(edit, base), strict=True):
        edit.replace(end.value, part)
    return None


def _before(whole: Value) -> tuple[Value, list[Node], Strided]:
    """The earliest tensor of which `whole` is a view, the nodes between them, and that view."""
    base, steps, found = whole, list[Node](), Strided.whole(whole.shape)
    while (step := producer(base, *_MOVES)) and len(step.inputs[0].uses) == 1:
        view: Strided | None = Strided.whole(step.inputs[0].shape)
        for later in (step, *steps):
            view = view and view.through(later, later.output)
        if view is None:
            break
        base, steps, found = step.inputs[0], [step, *steps], view
    return base, steps, found


@dataclass(frozen=True)
class _End:
    """A part of the cut, after these further reshapes and transposes."""

    value: Value
    view: Strided
    steps: tuple[Node, ...]


def _branch(whole: Strided, value: Value) -> Iterator[_End]:
    assert value.producer is not None
    view, steps = whole.through(value.producer, value), list[Node]()
    while view is not None:
        yield _End(value, view, tuple(steps))
        if (step := only_user(value, *_MOVES)) is None:
            return
        steps.append(step)
        value, view = step.output, view.through(step, step.output)


@dataclass(frozen=True)
class _Plan:
    """The ends lie side by side on `axis` of `shape`, whose axes the base stores in `order`."""

    ends: Sequence[_End]
    axis: int
    shape: Dims
    order: tuple[int, ...]

    @property
    def stored_shape(self) -> Dims:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def is_even(self) -> bool:
        return len({end.value.shape for end in self.ends}) == 1

    def saves_on(self, old: Sequence[Node], base: Value) -> bool:
        """Fewer operators on five axes, or else fewer in all; and never more to transpose."""
        transposes = moves_data(self.stored_shape, inverse(self.order))
        if transposes and not any(_transposes_data(step) for step in old):
            return False
        count = (self.stored_shape != base.shape) + (self.order != tuple(sorted(self.order)))
        count += 1 if self.is_even else len(self.ends)
        too_high = sum(step.inputs[0].rank > _MAX_RANK for step in old)
        return count < len(old) or (count == len(old) and too_high > (base.rank > _MAX_RANK))

    def build(self, build: Builder, base: Value) -> Sequence[Value]:
        stored = reshaped(build, base, self.stored_shape)
        joined = compose.transpose(build, stored, inverse(self.order))
        if self.is_even:
            return build.node(ops.Split(self.axis, len(self.ends)), [joined]).outputs
        sizes = [size for end in self.ends if isinstance(size := end.view.shape[self.axis], int)]
        spans = zip(sizes, accumulate(sizes), strict=True)
        return [sliced(build, joined, {self.axis: range(stop - n, stop)}) for n, stop in spans]


def _transposes_data(node: Node) -> bool:
    return isinstance(node.op, ops.Transpose) and moves_data(node.inputs[0].shape, node.op.perm)


def _plans(base: Value, branches: list[list[_End]]) -> Iterator[_Plan]:
    """Those that cover the most nodes first."""
    for model in reversed(branches[0]):
        # A head's features stay together, or the split would copy them one by one.
        if model.value.rank > _MAX_RANK or model.view.strides[-1:] != (1,):
            continue
        for axis in range(model.value.rank - 1):
            like = [[end for end in ends if _line_up(end, model, axis)] for ends in branches]
            if all(like) and (plan := _side_by_side(base, [ends[-1] for ends in like], axis)):
                yield plan


def _line_up(a: _End, b: _End, axis: int) -> bool:
    if a.value.rank != b.value.rank or not isinstance(a.view.offset + a.view.shape[axis], int):
        return False
    others = [at for at in range(a.value.rank) if at != axis]
    x, y = a.view, b.view
    return all(x.shape[at] == y.shape[at] and x.strides[at] == y.strides[at] for at in others)


def _side_by_side(base: Value, ends: list[_End], axis: int) -> _Plan | None:
    ends = sorted(ends, key=lambda end: end.view.offset if isinstance(end.view.offset, int) else 0)
    first, size = ends[0].view, sum(end.view.shape[axis] for end in ends)
    stride = first.strides[axis] or ends[1].view.offset
    start = first.offset
    for end in ends:
        if end.view.offset != start or end.view.strides[axis] not in (0, stride):
            return None
        start += end.view.shape[axis] * stride
    shape, strides = replaced(first.shape, axis, size), replaced(first.strides, axis, stride)
    order = Strided(shape, strides, first.offset).storage_order()
    if order is None or product(shape) != product(base.shape):
        return None
    return _Plan(ends, axis, shape, tuple(order))
