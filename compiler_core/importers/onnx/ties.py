"""Which of the inputs' dimensions of one name really are one size.

onnxruntime does not hold inputs to their names, and exporters give one name to unrelated sizes. So
each starts as a symbol of its own, and two are tied only if the graph cannot run otherwise.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

from compiler_core import ops
from compiler_core.ir import Dim, Graph, Node, Symbol


def forced_ties(graph: Graph, names: Mapping[Symbol, str]) -> dict[Symbol, Symbol]:
    """For symbols that must equal an earlier one of their name, that one."""
    equal: dict[Dim, set[Dim]] = {}
    for node in graph:
        for a, b in _must_be_equal(node):
            if isinstance(a, Symbol) and isinstance(b, Symbol):
                _join(equal, a, b)
    # From `past + new = other_past + new` it follows that `past = other_past`.
    groups = {id(group): list(group) for group in equal.values()}.values()
    for group in groups:
        for a, b in combinations(group, 2):
            if pair := _opposed_symbols(a - b):
                _join(equal, *pair)
    ties = {}
    for symbol, name in names.items():
        peers = equal.get(symbol, {symbol})
        first = next(other for other in names if names[other] == name and other in peers)
        if first != symbol:
            ties[symbol] = first
    return ties


def _must_be_equal(node: Node) -> Iterator[tuple[Dim, Dim]]:
    shapes = [x.shape for x in node.inputs]
    if isinstance(node.op, ops.Concat | ops.Pack):
        joined = node.op.axis if isinstance(node.op, ops.Concat) else None
        for shape in shapes[1:]:
            pairs = enumerate(zip(shapes[0], shape, strict=True))
            yield from (pair for axis, pair in pairs if axis != joined)
    elif isinstance(node.op, ops.BatchMatMul):
        yield shapes[0][-2 if node.op.adj_x else -1], shapes[1][-1 if node.op.adj_y else -2]
    elif isinstance(node.op, ops.Attention):
        keys = shapes[1][-2]
        yield keys, shapes[2][-2]
        if len(shapes) > 3 and shapes[3] and _is_sum(keys):
            yield keys, shapes[3][-1]
    elif isinstance(node.op, ops.Binary | ops.Select):
        # A size of 1 would broadcast, but the length of two joined tensors is not meant to be 1.
        for axis in range(-node.output.rank, 0):
            dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
            dims = [dim for dim in dims if isinstance(dim, Symbol)]
            if any(map(_is_sum, dims)):
                yield from ((dim, node.output.shape[axis]) for dim in dims)


def _is_sum(dim: Dim) -> bool:
    return isinstance(dim, Symbol) and len(dim.terms) > 1 and all(f > 0 for _, f in dim.terms)


def _opposed_symbols(gap: Dim) -> tuple[Symbol, Symbol] | None:
    """a and b, if the gap is a - b."""
    if not isinstance(gap, Symbol) or sorted(factor for _, factor in gap.terms) != [-1, 1]:
        return None
    a, b = (Symbol(((names, 1),)) for names, _ in gap.terms)
    return a, b


def _join(equal: dict[Dim, set[Dim]], a: Dim, b: Dim) -> None:
    group = equal.get(a, {a}) | equal.get(b, {b})
    equal.update(dict.fromkeys(group, group))
