"""Building the graphs that branches and loops call."""

from collections.abc import Callable, Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Dim, Graph, TensorType, Value, unknown
from compiler_core.ir.subgraphs import add_results
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import as_scalar
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_BLOCK = 128

# body(build, its own inputs, the shared tensors as seen from inside) gives the results.
Body = Callable[[Builder, list[Value], list[Value]], Sequence[Value]]
# one_round(build, its number, the variables, the shared tensors) gives whether to go on, the new
# variables, and an element for each stack.
Round = Callable[[Builder, Value, list[Value], list[Value]], list[Value]]


class Subgraph:
    """A graph being built, and the caller's tensors that it has to be given."""

    def __init__(self, caller: Builder, role: str) -> None:
        self.graph = Graph(f"{caller.origin.name}/{role}")
        self.build = Builder(self.graph, caller.origin)
        self.arguments: list[Value] = []

    def parameter(self, outer: Value, type: TensorType) -> Value:
        """An input of which only the type is known, as it may differ from call to call."""
        self.arguments.append(outer)
        return self.graph.add_input(f"arg{len(self.graph.inputs)}", type)

    def captured(self, outer: Value) -> Value:
        """The caller's tensor as seen from inside. A constant stays one, and needs no input."""
        if outer.known is not None:
            return self.build.constant(outer.known)
        inner = self.parameter(outer, outer.type)
        inner.content = outer.content
        return inner

    def finish(self, results: Sequence[Value]) -> Graph:
        add_results(self.graph, results)
        return self.graph


class Widening:
    """Finds types that hold for a loop's variables in every round. The body is built again with
    the widened types until they no longer change."""

    def __init__(self) -> None:
        self._opened: set[Dim] = set()

    def widened(self, before: TensorType, after: TensorType) -> TensorType:
        """The type before a round, with the sizes open that the round changes."""
        if before.rank != after.rank:
            raise Unsupported("loop values whose rank varies")
        return before.with_shape(map(self._either, before.shape, after.shape))

    def _either(self, before: Dim, after: Dim) -> Dim:
        if before == after or before in self._opened:
            return before
        size = unknown()
        self._opened.add(size)
        return size


def subgraph(
    build: Builder,
    role: str,
    own: Sequence[Value],
    shared: Sequence[Value],
    body: Body,
    types: Sequence[TensorType] | None = None,
) -> Graph:
    """Its inputs are like `own`, or have these types; then come `passed_in(shared)`."""
    inner = Subgraph(build, role)
    inputs = list(map(inner.parameter, own, types or [value.type for value in own]))
    seen = {value: inner.captured(value) for value in dict.fromkeys(shared)}
    return inner.finish(body(inner.build, inputs, [seen[value] for value in shared]))


def passed_in(shared: Sequence[Value]) -> list[Value]:
    """Of the tensors that a subgraph shares with its caller, those that are not constants."""
    return [value for value in dict.fromkeys(shared) if value.known is None]


def while_loop(
    build: Builder, initial: Sequence[Value], shared: Sequence[Value], condition: Body, body: Body
) -> list[Value]:
    """The final values of the loop's variables, whose sizes may change from round to round."""

    def step(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        return [*body(inner, variables, captured), *inner.graph.inputs[len(initial) :]]

    types, widening = [value.type for value in initial], Widening()
    while True:
        graph = subgraph(build, "body", initial, shared, step, types)
        widened = list(map(widening.widened, types, (result.type for result in graph.outputs)))
        if widened == types:
            break
        types = widened
    op = ops.While(subgraph(build, "condition", initial, shared, condition, types), graph)
    return list(build.node(op, [*initial, *passed_in(shared)]).outputs[: len(initial)])


def counted_loop(
    build: Builder, count: Value, initial: Sequence[Value], shared: Sequence[Value], body: Body
) -> list[Value]:
    """Runs `count` times. The body's first input is the number of the round, from 0."""

    def goes_on(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        return [inner(ops.Less(), variables[0], captured[0])]

    def step(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        return [inner(ops.Add(), variables[0], 1), *body(inner, variables, captured[1:])]

    return while_loop(build, [build.like(count, 0), *initial], [count, *shared], goes_on, step)[1:]


def stacking_loop(
    build: Builder, count: Size, initial: Sequence[Value], shared: Sequence[Value], body: Body
) -> list[Value]:
    """A counted loop whose body gives one more result, shaped like the first variable. The
    stack of those follows the final tensors.

    LiteRT copies what a loop carries in every round. So an inner loop fills a short block, and only
    an outer one carries the whole stack.
    """
    total, row_sizes = compose.scalar(build, count), compose.sizes_of(build, initial[0])

    def blank(build: Builder, rows: Size, sizes: Sequence[Size]) -> Value:
        return build(ops.Fill(), compose.vector(build, [rows, *sizes]), build.like(initial[0], 0))

    def written(build: Builder, stack: Value, rows: Value, at: Value) -> Value:
        place = compose.vector(build, [at] + [0] * len(row_sizes))
        return build(ops.DynamicUpdateSlice(), stack, rows, place)

    def one_row(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        at, *states, block = variables
        *states, row = body(inner, [inner(ops.Add(), at, captured[0]), *states], captured[1:])
        return [*states, written(inner, block, inner(ops.ExpandDims(0), row), at)]

    def one_block(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        number, *states, stack = variables
        start = inner(ops.Mul(), number, _BLOCK)
        rounds = inner(ops.Minimum(), inner(ops.Sub(), captured[0], start), _BLOCK)
        block = blank(inner, _BLOCK, compose.sizes_of(inner, states[0]))
        *states, block = counted_loop(
            inner, rounds, [*states, block], [start, *captured[1:]], one_row
        )
        return [*states, written(inner, stack, block, start)]

    if isinstance(count, int) and count <= 2 * _BLOCK:
        stack = blank(build, count, row_sizes)
        return counted_loop(build, total, [*initial, stack], [build.ints(0), *shared], one_row)
    blocks = build(ops.FloorDiv(), build(ops.Add(), total, _BLOCK - 1), _BLOCK)
    stack = blank(build, build(ops.Mul(), blocks, _BLOCK), row_sizes)
    *final, stack = counted_loop(build, blocks, [*initial, stack], [total, *shared], one_block)
    size = compose.vector(build, [count, *row_sizes])
    return [*final, build(ops.Slice(), stack, build.ints([0] * stack.rank), size)]


def collecting_loop(
    build: Builder,
    limit: Value,
    goes_on: Value,
    initial: Sequence[Value],
    shared: Sequence[Value],
    one_round: Round,
) -> list[Value]:
    """Runs at most `limit` rounds, for as long as they say to go on.

    Gives the final variables, and then each round's elements stacked along a new first axis.
    """
    count = len(initial)

    def first_round(inner: Builder, own: list[Value], captured: list[Value]) -> list[Value]:
        return one_round(inner, own[0], own[1:], captured)

    trial = subgraph(build, "trial", [limit, *initial], shared, first_round)
    elements = [value.type for value in trial.outputs[1 + count :]]
    # Elements pile up flat, beside their shape, which only the body may know.
    piles = [build.constant(np.zeros(0, type.dtype.numpy)) for type in elements]
    shapes = [build.ints([1, *(n if isinstance(n, int) else 0 for n in t.shape)]) for t in elements]
    decisions = []

    def condition(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        number, again, *_ = variables
        return [inner(ops.LogicalAnd(), inner(ops.Less(), number, captured[0]), again)]

    def body(inner: Builder, variables: list[Value], captured: list[Value]) -> list[Value]:
        number, _, *rest = variables
        again, *results = one_round(inner, number, rest[:count], captured[1:])
        decisions.append(again)
        rows = [inner(ops.ExpandDims(0), element) for element in results[count:]]
        new_piles = [
            inner(ops.Concat(0), pile, compose.reshape(inner, row, [-1]))
            for pile, row in zip(rest[count:], rows, strict=False)
        ]
        counters = inner(ops.Add(), number, 1), as_scalar(inner, again)
        new_shapes = [compose.shape_of(inner, row) for row in rows]
        return [*counters, *results[:count], *new_piles, *new_shapes]

    start = [build.like(limit, 0), goes_on, *initial, *piles, *shapes]
    rounds, _, *final = while_loop(build, start, [limit, *shared], condition, body)
    # Only the body as last built holds for every round.
    never_stops = goes_on.known and decisions[-1].known
    length = compose.int32(build, limit if never_stops and limit.known is not None else rounds)
    piles, shapes = final[count : count + len(elements)], final[count + len(elements) :]
    stacks = [
        _stacked(build, pile, length, shape, type)
        for pile, shape, type in zip(piles, shapes, elements, strict=True)
    ]
    return [*final[:count], *stacks]


def _stacked(
    build: Builder, pile: Value, length: Value, shape: Value, element: TensorType
) -> Value:
    sizes = [
        dim if isinstance(dim, int) else compose.element(build, shape, axis)
        for axis, dim in enumerate(element.shape, 1)
    ]
    rows = build(ops.Maximum(), length, 0)
    return build(ops.Reshape(), pile, compose.vector(build, [rows, *sizes]))
