from collections.abc import Sequence
from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Dim, Dims, Graph, Node, Value, product
from compiler_core.passes.analysis.matching import producer, same_scale
from compiler_core.passes.analysis.reshaping import can_reshape_to, reshaped
from compiler_core.rewrite import Declined, Rewriter, rule

_REACH = 8
_DELEGATE_RANK, _KERNEL_RANK = 4, 5


@rule(ops.Transpose, ops.Reshaping)
def merge_reshapes_and_transposes(node: Node, edit: Rewriter) -> Declined | None:
    """Collapse a chain of reshapes and transposes into at most one transpose, of the lowest rank
    that does the job.

        transpose(reshape(transpose(x, NHWC → NCHW), [n, c, h·w]), [0, 2, 1])  →  reshape(x)
    """
    chain = [node]
    while len(chain) < _REACH and len((x := chain[0].inputs[0]).uses) == 1:
        if (link := producer(x, ops.Transpose, ops.Reshaping)) is None:
            break
        chain.insert(0, link)
    declined = None
    for start in range(len(chain)):
        links, x = chain[start:], chain[start].inputs[0]
        ranks = [link.output.rank for link in links if isinstance(link.op, ops.Transpose)]
        if not ranks or x.data is not None or (len(links) == 1 and x.rank <= _DELEGATE_RANK):
            continue
        if not same_scale(x, *(link.output for link in links)):
            declined = Declined("the scale changes along the chain")
        elif (plan := _best_plan(edit.graph, links)) is None:
            declined = Declined("a reshape cuts across the axes that a transpose moves")
        elif plan.cost < _cost(ranks, len(links), isinstance(node.op, ops.Transpose)):
            edit.replace(node.output, plan.build(edit, x))
            return None
    return declined


def _cost(ranks: Sequence[int], operators: int, ends_in_transpose: bool) -> tuple[int, ...]:
    """On a tie the transpose goes last, from where it can move on."""
    too_high = sum(max(0, rank - _DELEGATE_RANK) for rank in ranks)
    return len(ranks), too_high, operators, bool(ranks) and not ends_in_transpose


@dataclass(frozen=True)
class _Plan:
    """Reshape from `source` to `shape`, transpose by `perm`, and reshape to `result`."""

    source: Dims
    shape: Dims
    perm: tuple[int, ...]
    result: Dims

    @property
    def moves(self) -> bool:
        return self.perm != tuple(sorted(self.perm))

    @property
    def reshapes(self) -> list[Dims]:
        moved = tuple(self.shape[axis] for axis in self.perm)
        return [new for old, new in ((self.source, self.shape), (moved, self.result)) if old != new]

    @property
    def cost(self) -> tuple[int, ...]:
        ends_in_transpose = tuple(self.shape[axis] for axis in self.perm) == self.result
        ranks = [len(self.perm)] * self.moves
        return _cost(ranks, len(self.reshapes) + self.moves, ends_in_transpose)

    def build(self, edit: Rewriter, x: Value) -> Value:
        x = reshaped(edit, x, self.shape)
        return reshaped(edit, edit(ops.Transpose(self.perm), x) if self.moves else x, self.result)


@dataclass(eq=False)
class _Factor:
    """A part of an axis that the whole chain keeps in one piece."""

    size: Dim


def _best_plan(graph: Graph, links: Sequence[Node]) -> _Plan | None:
    source, result = links[0].inputs[0].shape, links[-1].output.shape
    if 0 in source:
        return None
    before = [_Factor(size) for size in source if size != 1]
    after = list(before)
    for link in links:
        if isinstance(link.op, ops.Transpose):
            if (axes := _grouped(after, link.inputs[0].shape, before)) is None:
                return None
            after = [factor for axis in link.op.perm for factor in axes[axis]]

    # The axes to transpose by: the source's, the result's, or the fewest that there can be.
    by_result = _grouped(after, result, before)
    choices = [_grouped(before, source, after), by_result, _runs(before, after)]
    plans = [_plan(axes, before, after, source, result) for axes in choices if axes is not None]
    usable = (
        plan
        for plan in plans
        if plan
        and (len(plan.perm) <= _KERNEL_RANK or not plan.moves)
        and all(can_reshape_to(graph, shape) for shape in plan.reshapes)
    )
    return min(usable, key=lambda plan: plan.cost, default=None)


def _grouped(order: list[_Factor], shape: Dims, other: list[_Factor]) -> list[list[_Factor]] | None:
    """The factors of each axis. One that straddles two axes is cut, in both orders."""
    axes, position = [], 0
    for size in shape:
        start = position
        while size != 1:
            if position == len(order):
                return None
            factor = order[position]
            if (rest := _quotient(size, factor.size)) is None:
                if (minor := _quotient(factor.size, size)) is None:
                    return None
                factor.size, rest, cut_off = size, 1, _Factor(minor)
                for factors in (order, other):
                    factors.insert(factors.index(factor) + 1, cut_off)
            size, position = rest, position + 1
        axes.append(order[start:position])
    return axes if position == len(order) else None


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return a // b if a // b * b == a else None


def _runs(before: list[_Factor], after: list[_Factor]) -> list[list[_Factor]]:
    runs: list[list[_Factor]] = []
    for factor in after:
        if runs and before.index(factor) == before.index(runs[-1][-1]) + 1:
            runs[-1].append(factor)
        else:
            runs.append([factor])
    return runs


def _plan(
    axes: list[list[_Factor]],
    before: list[_Factor],
    after: list[_Factor],
    source: Dims,
    result: Dims,
) -> _Plan | None:
    """None unless these axes stay whole. Those of size 1 keep their places."""

    def arranged(order: list[_Factor]) -> list[int] | None:
        filled = [index for index, axis in enumerate(axes) if axis]
        by_place = sorted(filled, key=lambda index: order.index(axes[index][0]))
        if [factor for index in by_place for factor in axes[index]] != order:
            return None
        return [by_place.pop(0) if axis else index for index, axis in enumerate(axes)]

    if (first := arranged(before)) is None or (second := arranged(after)) is None:
        return None
    shape = tuple(product(factor.size for factor in axes[index]) for index in first)
    return _Plan(source, shape, tuple(map(first.index, second)), result)
