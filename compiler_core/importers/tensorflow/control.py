"""Lowers branches and loops. What is decided at compile time leaves no control flow behind."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial

from compiler_core import ops
from compiler_core.devices.cpu.tunings.loop_large_recurrence import is_faster_as_loop
from compiler_core.errors import CompileError
from compiler_core.importers.tensorflow.blocks import Block, Compound, has_effects, pruned_compound
from compiler_core.importers.tensorflow.items import Item, tensors_in, with_tensors
from compiler_core.importers.tensorflow.tensor_lists import Listed, Stacked, TensorList
from compiler_core.ir import Builder, Dims, DType, Node, TensorType, Value
from compiler_core.nn.loops import Subgraph, Widening
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops.compose import Size, scalar, size_product, sizes_of

Run = Callable[[Block, Builder, Sequence[Item]], list[Item]]
_Arm = Callable[[Builder, Sequence[Item]], list[Item]]

# An unrolled loop runs faster, and can be quantized and delegated, but its file grows.
MAX_UNROLLED_TRIPS = 64
MAX_UNROLLED_NODES = 2000


class Unrolling(Enum):
    """Which of the short loops are unrolled."""

    ALL = auto()
    SMALL_WEIGHTS = auto()
    # Those of one round, and those whose sizes would be open as a loop.
    UNAVOIDABLE = auto()


def lower_compound(
    run: Run, b: Builder, node: Compound, inputs: Sequence[Item], unrolling: Unrolling
) -> list[Item]:
    if node.op == "While":
        trips = _trips_to_unroll(run, b, node, inputs)
        if trips is None or _stays_a_loop(run, b, node, inputs, trips, unrolling):
            return _Loop(run, b, node, inputs).lower()
        for _ in range(trips):
            inputs = run(node.blocks[1], b, inputs)
        return list(inputs)
    arms = [partial(run, block) for block in node.blocks]
    if node.op == "Case":
        return _case(arms, 0, b, inputs)
    return _branch(b, _truth(b, inputs[0]), inputs[1:], arms)


def _seen_from(
    inner: Subgraph, items: Sequence[Item], changing: Mapping[int, list[TensorType]] | None = None
) -> list[Item]:
    """The items inside a subgraph. Of those that are `changing`, only the types are known."""
    inside = []
    for slot, item in enumerate(items):
        if changing and slot in changing:
            tensors = map(inner.parameter, tensors_in(item), changing[slot])
        else:
            tensors = map(inner.captured, tensors_in(item))
        inside.append(with_tensors(item, tensors))
    return inside


def _truth(b: Builder, item: Item) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if not isinstance(item, Value):
        raise Unsupported("a condition that is no tensor")
    if item.rank:
        item = scalar(b, size_product(b, sizes_of(b, item)))
    return item if item.dtype is DType.BOOL else b(ops.NotEqual(), item, b.like(item, 0))


def _case(arms: Sequence[_Arm], first: int, b: Builder, inputs: Sequence[Item]) -> list[Item]:
    """Halves the arms until one is left. An index out of range takes the last."""
    if len(arms) == 1:
        return arms[0](b, inputs[1:])
    index, half = inputs[0], len(arms) // 2
    if not isinstance(index, Value):
        raise Unsupported("an index that is no tensor")
    is_low = b(ops.Less(), index, b.like(index, first + half))
    is_low = b(ops.LogicalAnd(), is_low, b(ops.GreaterEqual(), index, b.like(index, first)))
    halves = [partial(_case, arms[:half], first), partial(_case, arms[half:], first + half)]
    return _branch(b, is_low, inputs, halves)


def _branch(b: Builder, flag: Value, inputs: Sequence[Item], arms: Sequence[_Arm]) -> list[Item]:
    if flag.known is not None:
        taken = arms[0] if flag.known else arms[1]
        return taken(b, inputs)
    sides = Subgraph(b, "then"), Subgraph(b, "else")
    first, second = (
        arm(side.build, _seen_from(side, inputs)) for arm, side in zip(arms, sides, strict=True)
    )
    for port, (x, y) in enumerate(zip(first, second, strict=True)):
        if isinstance(x, TensorList) and isinstance(y, TensorList):
            first[port], second[port] = _alike(sides[0].build, x, y), _alike(sides[1].build, y, x)
        elif x is not y:
            _require_same_kind(x, y, "results")
    graphs = [
        side.finish([tensor for item in results for tensor in tensors_in(item)])
        for side, results in zip(sides, (first, second), strict=True)
    ]
    outputs = iter(b.node(ops.If(*graphs), [flag, *sides[0].arguments]).outputs)
    return [with_tensors(item, [next(outputs) for _ in tensors_in(item)]) for item in first]


def _alike(b: Builder, ours: TensorList, theirs: TensorList) -> TensorList:
    """Our list in a form that theirs can take too."""
    element = theirs.element if ours.element is None else ours.element
    if element is None:
        raise Unsupported("a list that neither side writes to")
    if _is_even(ours) and _is_even(theirs) and ours.element == theirs.element:
        return ours.stacked(b)
    return ours.ragged(b, len(element)) if element else ours.stacked(b, [])


def _is_even(items: TensorList) -> bool:
    """Whether its elements are known to have one shape."""
    if isinstance(items, Stacked):
        return items.shapes is None
    return len({item.shape for item in items.items.values()}) <= 1


def _require_same_kind(x: Item, y: Item, what: str) -> None:
    if not (isinstance(x, Value) and isinstance(y, Value)):
        raise Unsupported(f"{what} that choose between variables")
    if x.rank != y.rank:
        raise Unsupported(f"{what} whose rank varies")


def _trips_to_unroll(run: Run, b: Builder, node: Compound, inputs: Sequence[Item]) -> int | None:
    """Runs the part of the loop that decides when it ends, for as long as that is known."""
    if any(map(has_effects, node.blocks[0].nodes)):
        return None
    condition, body = pruned_compound(node, set(), effects=False).blocks
    scratch = Subgraph(b, "count")
    values = _seen_from(scratch, inputs)
    most = min(MAX_UNROLLED_TRIPS, MAX_UNROLLED_NODES // max(_node_count(node.blocks[1]), 1))
    for trips in range(max(most, 1) + 1):
        goes_on = _truth(scratch.build, run(condition, scratch.build, values)[0]).known
        if goes_on is None:
            return None
        if not goes_on:
            return trips
        values = run(body, scratch.build, values)
    return None


def _stays_a_loop(
    run: Run, b: Builder, node: Compound, inputs: Sequence[Item], trips: int, unrolling: Unrolling
) -> bool:
    """Lowers it as a loop, on trial, and looks at the nodes of its body."""
    if unrolling is Unrolling.ALL or trips < 2:
        return False
    trial = Subgraph(b, "trial")
    try:
        _Loop(run, trial.build, node, _seen_from(trial, inputs)).lower()
    except (Unsupported, CompileError):
        return False
    loops = (each.op for each in trial.graph if isinstance(each.op, ops.While))
    body = [each for loop in loops for each in loop.body]
    if unrolling is Unrolling.SMALL_WEIGHTS:
        return is_faster_as_loop(trips, sum(map(_state_weight_bytes, body)))
    return all(y.type.is_static for each in body for y in each.outputs)


def _state_weight_bytes(node: Node) -> int:
    """Of a product of constant weights with what the round before handed on."""
    if not isinstance(node.op, ops.BatchMatMul | ops.FullyConnected):
        return 0
    state, weights = map(_unwrapped, node.inputs[:2])
    assert isinstance(state, Value) and isinstance(weights, Value)
    return weights.data.nbytes if state.producer is None and weights.data is not None else 0


def _node_count(block: Block) -> int:
    """About how many nodes the block may become."""
    count = 0
    for node in block.nodes:
        if isinstance(node, Compound):
            repeats = MAX_UNROLLED_TRIPS if node.op == "While" else 1
            count += repeats * sum(map(_node_count, node.blocks))
        elif node.inputs and node.op not in ("Identity", "_Forward"):
            count += 1
    return count


class _Loop:
    """Starts from the guess that the body changes nothing, and lowers it again with weaker
    guesses until they hold. So weights stay constants, and sizes stay fixed where they can."""

    def __init__(self, run: Run, b: Builder, node: Compound, inputs: Sequence[Item]) -> None:
        self._run, self._b, self._blocks = run, b, node.blocks
        self._inputs, self._starts = inputs, list(inputs)
        self._changing: dict[int, list[TensorType]] = {}
        self._widening = Widening()

    def lower(self) -> list[Item]:
        holds = False
        while not holds:
            body = Subgraph(self._b, "body")
            before = _seen_from(body, self._starts, self._changing)
            after = self._run(self._blocks[1], body.build, before)
            held = [self._check(body.build, slot, before, after) for slot in range(len(after))]
            holds = all(held)

        becomes = {
            old: new
            for slot in self._changing
            for old, new in zip(tensors_in(before[slot]), tensors_in(after[slot]), strict=True)
        }
        body.finish([becomes.get(value, value) for value in body.graph.inputs])
        test = Subgraph(self._b, "condition")
        (flag,) = self._run(
            self._blocks[0], test.build, _seen_from(test, self._starts, self._changing)
        )
        loop = self._b.node(
            ops.While(test.finish([_truth(test.build, flag)]), body.graph), body.arguments
        )
        final = dict(zip(body.graph.inputs, loop.outputs, strict=True))
        return [
            with_tensors(item, (final[value] for value in tensors_in(item)))
            if slot in self._changing
            else self._starts[slot]
            for slot, item in enumerate(before)
        ]

    def _check(self, inside: Builder, slot: int, before: list[Item], after: list[Item]) -> bool:
        """Whether the guess for this slot held. If not, it is weakened."""
        old, new = before[slot], after[slot]
        if slot not in self._changing and _unwrapped(new) is old:
            return True
        if isinstance(old, TensorList) and isinstance(new, TensorList):
            is_known = slot in self._changing and isinstance(old, Stacked)
            if not is_known or (_is_even(old) and not _is_even(new)):
                self._starts[slot] = start = self._list_start(self._inputs[slot], new)
                self._changing[slot] = [tensor.type for tensor in start.tensors()]
                return False
            new = new.stacked(inside) if _is_even(old) else _alike(inside, new, old)
            after[slot] = new
        else:
            _require_same_kind(old, new, "loop values")
        guessed = self._changing.get(slot)
        pairs = zip(tensors_in(old), tensors_in(new), strict=True)
        self._changing[slot] = [self._widening.widened(x.type, y.type) for x, y in pairs]
        return self._changing[slot] == guessed

    def _list_start(self, start: Item, written: TensorList) -> Stacked:
        """The list before the loop, with room for what the body writes to it."""
        assert isinstance(start, TensorList)
        element = written.element
        if element is None:
            raise Unsupported("a list that a loop changes but never writes to")
        sizes = self._sizes_outside(element) if isinstance(start, Listed) else []
        if _is_even(written) and sizes is not None:
            return start.stacked(self._b, sizes)
        return start.ragged(self._b, len(element))

    def _sizes_outside(self, shape: Dims) -> list[Size] | None:
        """These sizes, read off tensors that exist before the loop."""
        tensors = [tensor for item in self._inputs for tensor in tensors_in(item)]
        sizes: list[Size] = []
        for dim in shape:
            if isinstance(dim, int):
                sizes.append(dim)
            elif model := next((tensor for tensor in tensors if dim in tensor.shape), None):
                sizes.append(sizes_of(self._b, model)[model.shape.index(dim)])
            else:
                return None
        return sizes


def _unwrapped(item: Item) -> Item:
    while isinstance(item, Value) and item.producer and isinstance(item.op, ops.Identity):
        item = item.producer.inputs[0]
    return item
