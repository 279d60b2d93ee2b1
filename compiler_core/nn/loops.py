"""Building the graphs that branches and loops call."""

from collections.abc import Callable, Sequence

from compiler_core import ops
from compiler_core.ir import Builder, Graph, TensorType, Value, unknown
from compiler_core.ir.subgraphs import build_subgraph
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose
from compiler_core.ops.compose import Size

_BLOCK = 128

# body(build, its own inputs, the shared tensors as seen from inside) gives the results.
Body = Callable[[Builder, list[Value], list[Value]], Sequence[Value]]


def passed_in(shared: Sequence[Value]) -> list[Value]:
    """Of the tensors that a subgraph shares with its caller, those that are not constants."""
    return [value for value in dict.fromkeys(shared) if value.known is None]


def subgraph(
    build: Builder, role: str, types: Sequence[TensorType], shared: Sequence[Value], body: Body
) -> Graph:
    """Its inputs are its own, of these types, and then `passed_in(shared)`."""
    passed = passed_in(shared)

    def fill(inner: Builder, *inputs: Value) -> Sequence[Value]:
        seen = dict(zip(passed, inputs[len(types) :], strict=True))
        for outer, value in seen.items():
            value.content = outer.content
        views = [
            seen[value] if value.known is None else inner.constant(value.known) for value in shared
        ]
        return body(inner, list(inputs[: len(types)]), views)

    name = f"{build.origin.name}/{role}"
    return build_subgraph(build, name, [*types, *(value.type for value in passed)], fill)


def while_loop(
    build: Builder, initial: Sequence[Value], shared: Sequence[Value], condition: Body, body: Body
) -> list[Value]:
    """The body is built again, with those sizes open, for as long as it changes further sizes."""
    types = [value.type for value in initial]
    opened: set[tuple[int, int]] = set()

    def step(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        return [*body(inner, carried, views), *inner.graph.inputs[len(initial) :]]

    while True:
        graph = subgraph(build, "body", types, shared, step)
        changed = set()
        for slot, (before, result) in enumerate(zip(types, graph.outputs, strict=False)):
            if before.rank != result.rank:
                raise Unsupported("a carried tensor whose rank changes")
            changed |= {(slot, a) for a, dim in enumerate(before.shape) if dim != result.shape[a]}
        if changed <= opened:
            break
        opened |= changed
        types = [
            type.with_shape(
                unknown() if (slot, a) in opened else n for a, n in enumerate(type.shape)
            )
            for slot, type in enumerate(types)
        ]
    op = ops.While(subgraph(build, "condition", types, shared, condition), graph)
    return list(build.node(op, [*initial, *passed_in(shared)]).outputs[: len(initial)])


def counted_loop(
    build: Builder, count: Value, initial: Sequence[Value], shared: Sequence[Value], body: Body
) -> list[Value]:
    """Runs `count` times. The body's first input is the number of the round, from 0."""

    def goes_on(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        return [inner(ops.Less(), carried[0], views[0])]

    def step(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        return [inner(ops.Add(), carried[0], 1), *body(inner, carried, views[1:])]

    return while_loop(build, [build.like(count, 0), *initial], [count, *shared], goes_on, step)[1:]


def stacking_loop(
    build: Builder, count: Size, initial: Sequence[Value], shared: Sequence[Value], body: Body
) -> list[Value]:
    """A counted loop whose body gives one more result, shaped like the first carried tensor. The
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

    def one_row(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        at, *states, block = carried
        *states, row = body(inner, [inner(ops.Add(), at, views[0]), *states], views[1:])
        return [*states, written(inner, block, inner(ops.ExpandDims(0), row), at)]

    def one_block(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        number, *states, stack = carried
        start = inner(ops.Mul(), number, _BLOCK)
        rounds = inner(ops.Minimum(), inner(ops.Sub(), views[0], start), _BLOCK)
        block = blank(inner, _BLOCK, compose.sizes_of(inner, states[0]))
        *states, block = counted_loop(inner, rounds, [*states, block], [start, *views[1:]], one_row)
        return [*states, written(inner, stack, block, start)]

    if isinstance(count, int) and count <= 2 * _BLOCK:
        stack = blank(build, count, row_sizes)
        return counted_loop(build, total, [*initial, stack], [build.ints(0), *shared], one_row)
    blocks = build(ops.FloorDiv(), build(ops.Add(), total, _BLOCK - 1), _BLOCK)
    stack = blank(build, build(ops.Mul(), blocks, _BLOCK), row_sizes)
    *final, stack = counted_loop(build, blocks, [*initial, stack], [total, *shared], one_block)
    size = compose.vector(build, [count, *row_sizes])
    return [*final, build(ops.Slice(), stack, build.ints([0] * stack.rank), size)]
