"""Running a connected set of operators in another layout, so that the changes around it cancel.

    transpose(x) → relu → add → transpose back      becomes      x → relu → add

A *change* is a node that changes a layout: a transpose or a reshape. The *region* is the operators
between changes, here relu and add. An *outer* tensor is one as it stands now, and its *inner* form
is the same tensor in the other layout. A `Relayout` says how the two forms relate.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice

from compiler_core.ir import DType, Node, SourceTensor, Trait, Value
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


class Relayout(ABC):
    """One way in which outer tensors follow from inner ones, such as a certain transpose."""

    # Whether it moves towards the outputs where that saves nothing yet.
    moves_on_tie = True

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
    def cost_of(self, change: Node) -> Cost:
        """Of a change as it stands."""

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

    def inner_source(self, value: Value) -> SourceTensor | None:
        """What the inner form of a result is in the source, so that verification can compare it."""
        return None

    def reads_inner(self, node: Node) -> bool:
        """Whether the node can give the very same result from the inner form of its input."""
        return False

    def read_inner(self, edit: Rewriter, node: Node, inner: Value) -> Value:
        """The result of a node that `reads_inner`."""
        raise NotImplementedError


def move(change: Node, relayout: Relayout, edit: Rewriter) -> bool:
    """Push `change` through the operators that follow it, if that saves anything.

    All that is connected moves at once, which undoes pairs across branches and residual sums.
    Failing that, one operator does. A move costs strictly less, or costs the same and goes
    towards the outputs, so moves come to an end.
    """
    # Nodes that this sweep has tried, which keeps a sweep's time linear.
    in_tried_regions: set[Node] = edit.sweep_memo.setdefault((relayout, "regions"), set())
    tried_joins: set[Node] = edit.sweep_memo.setdefault((relayout, "joins"), set())
    for user in change.output.users:
        if user in tried_joins:
            continue
        if len(user.inputs) > _WIDE:
            tried_joins.add(user)
        if change.output not in _operands(relayout, user):
            continue
        if user not in in_tried_regions:
            nodes = _connected(relayout, user)
            in_tried_regions.update(nodes)
            if _Region(relayout, nodes).move_if_cheaper(edit):
                return True
        has_few_users = len(change.output.uses) <= len(user.inputs)
        if has_few_users and _Region(relayout, [user]).move_if_cheaper(edit):
            return True
    return False


def _operands(relayout: Relayout, node: Node) -> Sequence[Value]:
    """The inputs that the node needs in inner form; none if it cannot be part of a region."""
    if node.op.has_effects or node.is_unused or not all(map(relayout.spans, node.outputs)):
        return ()
    operands = relayout.operands(node) or ()
    return operands if all(map(_can_change_layout, [*operands, *node.outputs])) else ()


def _can_change_layout(value: Value) -> bool:
    scales = value.type.quantization
    if scales and scales.per_channel:
        return False
    is_computed_float16 = value.dtype is DType.FLOAT16 and value.data is None
    return value.dtype.in_numpy and value.type.ranked and not is_computed_float16


def _connected(relayout: Relayout, start: Node) -> list[Node]:
    """The largest region around a node."""
    found, pending, seen = {start: None}, [start], set()
    while pending:
        node = pending.pop()
        for value in [*_operands(relayout, node), *node.outputs]:
            if value in seen or value.data is not None or not relayout.spans(value):
                continue
            seen.add(value)
            neighbours = [
                user
                for user, position in value.uses
                if user not in found and position < len(_operands(relayout, user))
            ]
            if (
                value.producer
                and value.producer not in found
                and _operands(relayout, value.producer)
            ):
                neighbours.append(value.producer)
            pending += dict.fromkeys(neighbours)
            found.update(dict.fromkeys(neighbours))
    return list(found)


class _Region:
    def __init__(self, relayout: Relayout, nodes: Sequence[Node]) -> None:
        self._relayout = relayout
        # By the region's nodes: the inputs that they need in inner form.
        self._operands = {node: relayout.operands(node) or () for node in nodes}
        self._reads = {(node, x) for node, operands in self._operands.items() for x in operands}
        # What the region computes, as an ordered set.
        self._results = {value: None for node in nodes for value in node.outputs}
        # What it reads from outside, each with the change that made it if ours can merge with that.
        self._entries = {
            value: value.producer if self._merges(value.producer) else None
            for operands in self._operands.values()
            for value in operands
            if value not in self._results
        }
        self._existing_inner = self._find_existing_inner()

    def move_if_cheaper(self, edit: Rewriter) -> bool:
        if not self._is_cheaper():
            return False
        # Asked before any node is built, as new nodes are users too.
        exits = {value: self._outside_users(value) for value in self._results}
        absorbing = {
            user for value, users in exits.items() for user in users if self._absorbs(user, value)
        }
        relayout, inner = self._relayout, self._build_inner(edit)
        replacements: dict[Value, Value] = {}
        for value, users in exits.items():
            for user in users:
                if user in absorbing and relayout.is_change(user):
                    replacements[user.output] = relayout.leave(edit, inner[value], value, user)
                elif user in absorbing:
                    replacements[user.output] = relayout.read_inner(edit, user, inner[value])
                elif value not in replacements:
                    replacements[value] = relayout.leave(edit, inner[value], value, None)
        for old, new in replacements.items():
            edit.replace(old, new)
        return True

    def _find_existing_inner(self) -> dict[Value, Value]:
        """The inner forms of entries that the graph computes already."""
        found = {}
        for value in (value for value, change in self._entries.items() if change is None):
            for user, _ in islice(value.uses, _USES_SEARCHED):
                if self._relayout.undoes(user) and user.output not in self._entries:
                    found[value] = user.output
        return found

    def _merges(self, change: Node | None) -> bool:
        """Whether the node is a change that ours can merge with."""
        if change is None or change.is_unused or not self._relayout.is_change(change):
            return False
        # One that both leaves the region and enters it again stays as it is.
        leaves = change.inputs[0] in self._results
        return not (leaves and any(user in self._operands for user in change.output.users))

    def _outside_users(self, value: Value) -> list[Node]:
        return [user for user in value.users if (user, value) not in self._reads]

    def _absorbs(self, user: Node, value: Value) -> bool:
        """Whether a user outside can do without the outer form of `value`."""
        return user.inputs[0] is value and (self._merges(user) or self._relayout.reads_inner(user))

    def _is_cheaper(self) -> bool:
        removed_before, added_before = self._costs_at_entries()
        removed_after, added_after = self._costs_at_exits()
        removed, added = removed_before + removed_after, added_before + added_after
        goes_towards_outputs = removed > 0 and added_before == 0
        takes_tie = goes_towards_outputs and self._relayout.moves_on_tie
        return added < removed or (added == removed and takes_tie)

    def _costs_at_entries(self) -> tuple[Cost, Cost]:
        """Of the changes that a move removes, and of those that it adds."""
        removed = added = 0
        for value, change in self._entries.items():
            if change:
                added += self._relayout.merged_cost(change, entering=True)
                if all((use.node, value) in self._reads for use in value.uses):
                    removed += self._relayout.cost_of(change)
            elif value.data is None and value not in self._existing_inner:
                added += self._relayout.cost(value)
        return removed, added

    def _costs_at_exits(self) -> tuple[Cost, Cost]:
        """Of the changes that a move removes, and of those that it adds."""
        removed = added = 0
        for value in self._results:
            users = self._outside_users(value)
            if not all(self._absorbs(user, value) for user in users):
                added += self._relayout.cost(value)
            for change in filter(self._merges, users):
                removed += self._relayout.cost_of(change)
                added += self._relayout.merged_cost(change, entering=False)
        return removed, added

    def _build_inner(self, edit: Rewriter) -> dict[Value, Value]:
        """The region again in the other layout. Returns the inner form of each of its tensors."""
        inner = {
            value: self._existing_inner.get(value) or self._relayout.enter(edit, value, change)
            for value, change in self._entries.items()
        }
        for node in self._ordered():
            moved = self._relayout.inner_node(edit, node, [inner[x] for x in self._operands[node]])
            for old, new in zip(node.outputs, moved.outputs, strict=True):
                new.name, new.source = old.name, self._relayout.inner_source(old)
                inner[old] = new
        return inner

    def _ordered(self) -> list[Node]:
        """The region's nodes, each after those whose results it reads."""
        waiting = {
            node: sum(value in self._results for value in set(operands))
            for node, operands in self._operands.items()
        }
        ready = [node for node, count in waiting.items() if not count]
        for node in ready:
            for value in node.outputs:
                for user in value.users:
                    if (user, value) in self._reads:
                        waiting[user] -= 1
                        if not waiting[user]:
                            ready.append(user)
        return ready
