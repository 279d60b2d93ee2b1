"""Building the graphs that branches and loops call."""

from collections.abc import Callable, Sequence

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.registry import Unsupported
from compiler_core.ir import Builder, Graph, TensorType, Value, unknown
from compiler_core.ir.subgraphs import build_subgraph

# body(build, its own inputs, the shared tensors as seen from inside) gives the results.
Body = Callable[[Build, list[Value], list[Value]], Sequence[Value]]


def passed_in(shared: Sequence[Value]) -> list[Value]:
    """Of the tensors that a subgraph shares with its caller, those that are not constants."""
    return [value for value in dict.fromkeys(shared) if value.known is None]


def subgraph(
    build: Build, role: str, types: Sequence[TensorType], shared: Sequence[Value], body: Body
) -> Graph:
    """Its inputs are its own, of these types, and then `passed_in(shared)`."""
    passed = passed_in(shared)

    def fill(plain: Builder, *inputs: Value) -> Sequence[Value]:
        inner = Build(plain.graph, plain.origin)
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
    build: Build, initial: Sequence[Value], shared: Sequence[Value], condition: Body, body: Body
) -> list[Value]:
    """The body is built again, with those sizes open, for as long as it changes further sizes."""
    types = [value.type for value in initial]
    opened: set[tuple[int, int]] = set()

    def step(inner: Build, carried: list[Value], views: list[Value]) -> list[Value]:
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
    build: Build, count: Value, initial: Sequence[Value], shared: Sequence[Value], body: Body
) -> list[Value]:
    """Runs `count` times. The body's first input is the number of the round, from 0."""

    def goes_on(inner: Build, carried: list[Value], views: list[Value]) -> list[Value]:
        return [inner(ops.Less(), carried[0], views[0])]

    def step(inner: Build, carried: list[Value], views: list[Value]) -> list[Value]:
        return [inner(ops.Add(), carried[0], 1), *body(inner, carried, views[1:])]

    return while_loop(build, [build.like(count, 0), *initial], [count, *shared], goes_on, step)[1:]
