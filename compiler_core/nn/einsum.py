"""Einstein summation as transposes, sums and matrix products, for any source format."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.ops import compose

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@dataclass(frozen=True)
class _Term:
    value: Value
    # One for each axis. An ellipsis's axes are "0", "1", ..., counted from its end.
    labels: list[str]

    def size(self, build: Builder, label: str) -> compose.Size:
        return compose.size_of(build, self.value, self.labels.index(label))

    def arranged(self, build: Builder, labels: Sequence[str]) -> Value:
        return compose.transpose(build, self.value, [self.labels.index(x) for x in labels])


def einsum(build: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's einsum, with ellipses, diagonals and an implicit output. Raises ShapeError."""
    terms, wanted = _parse(equation.replace(" ", ""), operands)
    result, *rest = (_diagonal(build, term) for term in terms)
    while rest:
        other, *rest = rest
        result = _contract(build, result, other, {*wanted, *(x for t in rest for x in t.labels)})
    return _summed(build, result, wanted).arranged(build, wanted)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    fault = f"the equation {equation[:80]!r} does not suit its inputs"
    if len(texts) != len(operands) or not all(re.fullmatch(_TERM, t) for t in [*texts, right]):
        raise ShapeError(fault)
    spare = [x.rank - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=True)]
    terms = list(map(_Term, operands, map(_labels, texts, spare)))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if x.isalpha() and counts[x] == 1))
    wanted = _labels(right, max(spare))
    if any(len(term.labels) != term.value.rank for term in terms):
        raise ShapeError(fault)
    if len(set(wanted) & counts.keys()) != len(wanted):
        raise ShapeError(fault)
    return terms, wanted


def _labels(text: str, spare: int) -> list[str]:
    head, dots, tail = text.partition("...")
    return [*head, *map(str, reversed(range(spare if dots else 0))), *tail]


def _diagonal(build: Builder, term: _Term) -> _Term:
    """While a label is repeated: its two axes, flattened, hold the diagonal at every n + 1."""
    while len(set(term.labels)) < len(term.labels):
        repeated = next(label for label in term.labels if term.labels.count(label) > 1)
        pair = [axis for axis, label in enumerate(term.labels) if label == repeated][:2]
        others = [axis for axis in range(len(term.labels)) if axis not in pair]
        square = compose.transpose(build, term.value, others + pair)
        *sizes, rows, columns = compose.sizes_of(build, square)
        if isinstance(rows, int) and isinstance(columns, int) and rows != columns:
            raise ShapeError(f"the label {repeated!r} has the sizes {rows} and {columns}")
        flat = compose.reshape(build, square, [*sizes, compose.size_product(build, [rows, rows])])
        step = build(ops.Add(), compose.scalar(build, rows), build.ints(1))
        value = compose.slice_axes(build, flat, {len(sizes): slice(None, None, step)})
        value = compose.reshape(build, value, [*sizes, rows])
        term = _Term(value, [*(term.labels[axis] for axis in others), repeated])
    return term


def _summed(build: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    value = build(ops.Sum(axes), term.value) if axes else term.value
    return _Term(value, [label for label in term.labels if label in kept])


def _without_broadcast_axes(build: Builder, term: _Term, other: _Term) -> _Term:
    """Drops the axes of size 1 that broadcast against the other term's."""
    theirs = dict(zip(other.labels, other.value.shape, strict=True))
    sizes = zip(term.labels, term.value.shape, strict=True)
    axes = tuple(a for a, (x, size) in enumerate(sizes) if size == 1 and theirs.get(x, 1) != 1)
    value = build(ops.Squeeze(axes), term.value) if axes else term.value
    return _Term(value, [label for axis, label in enumerate(term.labels) if axis not in axes])


def _contract(build: Builder, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _without_broadcast_axes(build, a, b), _without_broadcast_axes(build, b, a)
    a, b = _summed(build, a, kept | set(b.labels)), _summed(build, b, kept | set(a.labels))
    batch = [x for x in a.labels if x in b.labels and x in kept]
    inner = [x for x in a.labels if x not in kept]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]
    labels = batch + rows + columns

    def grouped(term: _Term, groups: Sequence[Sequence[str]]) -> Value:
        """Each group of labels becomes one axis."""
        sizes = [compose.size_product(build, [term.size(build, x) for x in g]) for g in groups]
        value = term.arranged(build, [x for group in groups for x in group])
        is_plain = all(len(group) == 1 for group in groups)
        return value if is_plain else compose.reshape(build, value, sizes)

    if not inner:
        sides = (grouped(t, [[x] if x in t.labels else [] for x in labels]) for t in (a, b))
        return _Term(build(ops.Mul(), *sides), labels)

    # Batch axes stay apart, so that they broadcast; against a plain matrix the rows can too.
    apart = [[x] for x in batch]
    row_groups = [rows] if batch or not rows else [[x] for x in rows]
    flipped = b.labels == batch + columns + inner
    left = grouped(a, [*apart, *row_groups, inner])
    right = grouped(b, [*apart, *([columns, inner] if flipped else [inner, columns])])
    result = build(ops.BatchMatMul(adj_y=flipped), left, right)
    if any(len(group) != 1 for group in [*row_groups, columns]):
        sizes = [compose.size_of(build, result, axis) for axis in range(len(batch))]
        sizes += [a.size(build, x) for x in rows] + [b.size(build, x) for x in columns]
        result = compose.reshape(build, result, sizes)
    return _Term(result, labels)
