"""Running a connected set of operators in another layout, so that the changes around it cancel.

An *outer* tensor is one as it stands now, and its *inner* form is the same tensor in the other
layout. A `View` is the change from inner to outer: a transpose, or a reshape.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from compiler_core.ir import DType, Node, Trait, Value
from compiler_core.passes.analysis.matching import depends_on_last_bit
from compiler_core.rewrite import Rewriter

# What a layout change costs: 1 for the operator, and far more for each element that it moves.
Cost = int
PER_ELEMENT = 1 << 20

_USES_SEARCHED = 16
# A join of more inputs is weighed once in a sweep, not once for each of them.
_WIDE = 16


def is_elementwise(node: Node) -> bool:
    # To tell a tie from a fault, verification needs what is rounded in the source's own layout.
    return node.op.has(Trait.ELEMENTWISE) and not depends_on_last_bit(node)


class View(ABC):
    @abstractmethod
    def operands(self, node: Node) -> Sequence[Value] | None:
        """The leading inputs that the node needs in inner form; None if it cannot work so."""

    @abstractmethod
    def spans(self, value: Value) -> bool:
        """Whether the tensor may lie inside a region."""

    @abstractmethod
    def inner_node(self, edit: Rewriter, node: Node, inner: Sequence[Value]) -> Node:
        """The node again, with `inner` in place of its operands."""

    @abstractmethod
    def is_change(self, node: Node) -> bool:
        """Whether the node is a layout change that can merge with this one."""

    @abstractmethod
    def cost(self, value: Value) -> Cost:
        """Of a change between the two forms of this tensor."""

    @abstractmethod
    def cost_of(self, change: Node) -> Cost: ...

    @abstractmethod
    def merged_cost(self, change: Node, entering: bool) -> Cost:
        """Of a change before the region, or after it, once merged with ours."""

    @abstractmethod
    def enter(self, edit: Rewriter, value: Value, change: Node | None) -> Value:
        """The inner form of `value`, from the input of the `change` that made it, if given."""

    @abstractmethod
    def leave(self, edit: Rewriter, inner: Value, value: Value, change: Node | None) -> Value:
        """`value` from its inner form; or what `change` makes of `value`, if one is given."""

    def undoes(self, node: Node) -> bool:
        """Whether the node gives the inner form of its input."""
        return False

    def reads_inner(self, node: Node) -> bool:
        """Whether the node can give the very same result from the inner form of its input."""
        return False

    def read_inner(self, edit: Rewriter, node: Node, inner: Value) -> Value:
        raise NotImplementedError


def move(change: Node, view: View, edit: Rewriter) -> bool:
    """Push the view that `change` applies through what follows, if that saves anything.

    All that is connected moves at once, which undoes pairs across branches and residual sums.
    Failing that, one operator does. A move costs strictly less, or costs the same and goes
    towards the outputs, so moves come to an end.
    """
    for user in change.output.users:
        if len(user.inputs) > _WIDE:
            if (move, view, user) in edit.sweep_memo:
                continue
            edit.sweep_memo[move, view, user] = None
        if change.output not in (_operands(view, user) or ()):
            continue
        if (view, user) not in edit.sweep_memo:
            nodes = _connected(view, user)
            edit.sweep_memo.update(dict.fromkeys((view, node) for node in nodes))
            if _Region(view, nodes).move(edit):
                return True
        few_users = len(change.output.uses) <= len(user.inputs)
        if few_users and _Region(view, {user: None}).move(edit):
            return True
    return False


def _operands(view: View, node: Node) -> Sequence[Value] | None:
    if node.op.has_effects or node.is_unused or not all(map(view.spans, node.outputs)):
        return None
    operands = view.operands(node)
    for value in [*(operands or ()), *node.outputs]:
        scales = value.type.quantization
        if (scales and scales.per_channel) or not value.dtype.in_numpy or not value.type.ranked:
            return None
        if value.dtype is DType.FLOAT16 and value.data is None:
            return None
    return operands


def _connected(view: View, start: Node) -> dict[Node, None]:
    found, pending, seen = {start: None}, [start], set()
    while pending:
        node = pending.pop()
        for value in [*(_operands(view, node) or ()), *node.outputs]:
            if value in seen or value.data is not None or not view.spans(value):
                continue
            seen.add(value)
            neighbours = [
                user
                for user, position in value.uses
                if user not in found and position < len(_operands(view, user) or ())
            ]
            if value.producer not in found and value.producer and _operands(view, value.producer):
                neighbours.append(value.producer)
            pending += dict.fromkeys(neighbours)
            found.update(dict.fromkeys(neighbours))
    return found


@dataclass
class _Region:
    view: View
    nodes: dict[Node, None]

    def __post_init__(self) -> None:
        self.operands = {node: self.view.operands(node) or () for node in self.nodes}
        self.inside = {value: None for node in self.nodes for value in node.outputs}
        # Each with the change that made it, if ours can merge with that.
        self.entries = {
            value: value.producer if self._merges(value.producer) else None
            for operands in self.operands.values()
            for value in operands
            if value not in self.inside
        }
        # Entries whose inner form the graph computes already.
        self.twins = {
            value: user.output
            for value, change in self.entries.items()
            for user, _ in islice(value.uses, 0 if change else _USES_SEARCHED)
            if self.view.undoes(user) and user.output not in self.entries
        }
        self._read_inside = {(n, v) for n, operands in self.operands.items() for v in operands}

    def _merges(self, change: Node | None) -> bool:
        """A change that both leaves the region and enters it stays as it is."""
        if change is None or change.is_unused or not self.view.is_change(change):
            return False
        return change.inputs[0] not in self.inside or not any(
            user in self.nodes for user in change.output.users
        )

    def _outside_users(self, value: Value) -> list[Node]:
        return [user for user in value.users if (user, value) not in self._read_inside]

    def _absorbs(self, user: Node, value: Value) -> bool:
        return user.inputs[0] is value and (self._merges(user) or self.view.reads_inner(user))

    def _pays(self) -> bool:
        view, saved, entering, leaving = self.view, 0, 0, 0
        for value, change in self.entries.items():
            if change:
                entering += view.merged_cost(change, entering=True)
                stays = any((use.node, value) not in self._read_inside for use in value.uses)
                saved += 0 if stays else view.cost_of(change)
            elif value.data is None and value not in self.twins:
                entering += view.cost(value)
        for value in self.inside:
            users = self._outside_users(value)
            if not all(self._absorbs(user, value) for user in users):
                leaving += view.cost(value)
            for change in filter(self._merges, users):
                saved += view.cost_of(change)
                leaving += view.merged_cost(change, entering=False)
        gain = saved - entering - leaving
        return gain > 0 or (gain == 0 and saved > 0 and entering == 0)

    def move(self, edit: Rewriter) -> bool:
        if not self._pays():
            return False
        view = self.view
        exits = {value: self._outside_users(value) for value in self.inside}
        absorbing = {u for v, users in exits.items() for u in users if self._absorbs(u, v)}
        inner = {
            value: self.twins.get(value) or view.enter(edit, value, change)
            for value, change in self.entries.items()
        }
        for node in self._ordered():
            moved = view.inner_node(edit, node, [inner[value] for value in self.operands[node]])
            for old, new in zip(node.outputs, moved.outputs, strict=True):
                inner[old], new.name = new, old.name
        results: dict[Value, Value] = {}
        for value, users in exits.items():
            for user in users:
                if user in absorbing and view.is_change(user):
                    results[user.output] = view.leave(edit, inner[value], value, user)
                elif user in absorbing:
                    results[user.output] = view.read_inner(edit, user, inner[value])
                elif value not in results:
                    results[value] = view.leave(edit, inner[value], value, None)
        for old, new in results.items():
            edit.replace(old, new)
        return True

    def _ordered(self) -> Iterable[Node]:
        waiting = {n: sum(v in self.inside for v in set(vs)) for n, vs in self.operands.items()}
        ready = [node for node, count in waiting.items() if not count]
        for node in ready:
            for value in node.outputs:
                for user in value.users:
                    if (user, value) in self._read_inside:
                        waiting[user] -= 1
                        ready += [] if waiting[user] else [user]
        return ready
