"""Computing open sizes from the shapes of the graph's inputs, which all their users can share."""

from collections.abc import Sequence
from functools import reduce

from compiler_core import ops
from compiler_core.ir import Builder, Dim, Graph, Symbol, Value
from compiler_core.ops import compose


def follow_from_inputs(graph: Graph, sizes: Sequence[Dim]) -> bool:
    terms = (term for size in sizes if isinstance(size, Symbol) for term in size.terms)
    return all(_input_with(graph, Symbol.named(name)) for names, _ in terms for name in names)


def size_vector(build: Builder, sizes: Sequence[Dim]) -> Value:
    """An int32 vector of sizes that follow from the inputs."""
    for x in build.graph.inputs:
        rest = sizes[x.rank :]
        fixed = [size for size in rest if isinstance(size, int)]
        if not x.type.is_static and tuple(sizes[: x.rank]) == x.shape and len(fixed) == len(rest):
            shape = build(ops.Shape(), x)
            return build(ops.Concat(0), shape, build.ints(fixed)) if fixed else shape
    scalars = {size: size_scalar(build, size) for size in dict.fromkeys(sizes)}
    return compose.vector(build, [scalars[size] for size in sizes])


def size_scalar(build: Builder, size: Dim) -> Value:
    if isinstance(size, int):
        return build.ints(size)
    terms = [
        compose.size_product(build, [factor, *(_named_size(build, name) for name in names)])
        for names, factor in size.terms
    ]
    return reduce(lambda a, b: build(ops.Add(), a, b), (compose.scalar(build, t) for t in terms))


def _named_size(build: Builder, name: str) -> compose.Size:
    x = _input_with(build.graph, symbol := Symbol.named(name))
    assert x is not None, "the caller asks `follow_from_inputs`"
    return compose.size_of(build, x, x.shape.index(symbol))


def _input_with(graph: Graph, size: Symbol) -> Value | None:
    return next((x for x in graph.inputs if size in x.shape), None)
