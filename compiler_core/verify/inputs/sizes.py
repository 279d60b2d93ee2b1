"""Sizes for a signature's open dimensions."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from compiler_core import ops
from compiler_core.ir import Dim, Signature, SizeRange, Symbol
from compiler_core.verify.inputs.fitting import Fit, Misfit, Shapes, fit_shapes

_LENGTHS = (32, 64, 8, 5, 96, 128, 224, 256, 512, 3, 2, 1, 2048, 16000)
# Added to a length that suits the model: odd if possible, else as far from a round size as it goes.
_AWKWARD_STEPS = (5, 1, 2, 4, 8, 16, 32)
_MAX_FIXED_LENGTHS, _MAX_RELATIONS, _MAX_THRESHOLD = 12, 24, 4096
# Bounds on the search: shape rules applied, and misfits offered to the source all the same.
_MAX_RULES, _MAX_MISFITS = 200_000, 8


@dataclass(frozen=True)
class Layout:
    """A size for each open dimension, from a batch and a length."""

    batch: int
    length: int
    # How much longer each axis is than the one before. Unequal sides show swapped axes.
    growth: int = 0
    # A dimension that follows from others, as a decoder's mask is past + new long.
    relation: tuple[Dim, Symbol] | None = None


class Sizer:
    def __init__(self, signature: Signature) -> None:
        self._signature, self._nodes = signature, signature.graph.ordered()
        # Each open dimension, with the axis at which it first occurs.
        self._axes: dict[Dim, int] = {}
        for value in signature.graph.inputs:
            for axis, dim in enumerate(value.shape):
                if not isinstance(dim, int):
                    self._axes.setdefault(dim, axis)
        self._fits: dict[tuple[tuple[int, ...], ...], Fit] = {}
        self._rules_applied = 0

    @property
    def has_open_sizes(self) -> bool:
        return bool(self._axes)

    def fit(self, shapes: Shapes) -> Fit:
        key = tuple(shapes[name] for name in self._signature.inputs)
        if key not in self._fits:
            self._fits[key] = fit_shapes(self._signature, self._nodes, shapes)
            self._rules_applied += len(self._fits[key].concrete)
        return self._fits[key]

    def shapes(self, layout: Layout) -> Shapes:
        sizes = {
            dim: layout.batch if axis == 0 else layout.length + layout.growth * min(axis - 1, 2)
            for dim, axis in self._axes.items()
        }
        if layout.relation:
            dim, formula = layout.relation
            sizes[dim] = max(_evaluate(formula, sizes, layout.length), 1)
        if self._signature.size_ranges:
            sizes = _as_declared(sizes, self._signature.size_ranges)
        return {
            name: tuple(dim if isinstance(dim, int) else sizes[dim] for dim in value.shape)
            for name, value in self._signature.input_values.items()
        }

    def candidates(self) -> Iterator[Layout]:
        """Likeliest first. Our shape rules order them, but the source has the last word."""
        seen: set[tuple[tuple[int, ...], ...]] = set()
        misfits = []
        for layout in self._layouts():
            shapes = self.shapes(layout)
            if tuple(shapes.values()) in seen:
                continue
            if seen and self._rules_applied > _MAX_RULES:
                break
            seen.add(tuple(shapes.values()))
            misfit = self.fit(shapes).misfit
            if misfit is None:
                yield layout
            elif misfit in (Misfit.SHAPES_DISAGREE, Misfit.EMPTY_TENSOR):
                misfits.append(layout)
        yield from misfits[:_MAX_MISFITS]

    def larger(self, usual: Layout) -> list[Shapes]:
        """Alternatives, of which the first that the source takes will do. So are the next ones."""
        awkward = [replace(usual, length=usual.length + step) for step in _AWKWARD_STEPS]
        doubled = replace(usual, length=2 * usual.length, growth=2 * usual.growth)
        longer = [*awkward, doubled]
        batched = [replace(layout, batch=usual.batch + 1) for layout in (*longer, usual)]
        return self._other_shapes([*batched, *longer], usual)

    def variations(self, usual: Layout) -> dict[str, list[Shapes]]:
        lengths = range(max(usual.length - 9, 1), usual.length)
        layouts = {
            "size 1": [replace(usual, batch=1, length=1, growth=0)],
            "small sizes": [
                replace(usual, batch=batch, length=length, growth=min(usual.growth, 1))
                for batch in (3, usual.batch)
                for length in (2, 3, 6, *lengths[:2])
            ],
            "even sizes": [
                replace(usual, length=usual.length + step, growth=min(usual.growth, 1))
                for step in (2, 4, 6)
            ],
            "a long first axis": [replace(usual, batch=usual.batch + 36)],
        }
        for threshold in self._thresholds():
            size = threshold + 1
            layouts[f"a size over {threshold}"] = [
                replace(usual, length=size),
                replace(usual, batch=size),
            ]
        return {label: self._other_shapes(options, usual) for label, options in layouts.items()}

    def unlike_sizes(self, usual: Layout) -> Iterator[Shapes]:
        """One input's open axis at 1 or 2, where the others have more: the source may not tie
        them, even if they share a name."""
        shapes = self.shapes(replace(usual, batch=usual.batch + 2))
        inputs = self._signature.input_values
        open_axes = {
            name: [axis for axis, dim in enumerate(value.shape) if not isinstance(dim, int)]
            for name, value in inputs.items()
        }
        names = [name for name, axes in open_axes.items() if axes]
        for name in names[:2] if len(names) > 1 else ():
            for axis in open_axes[name][:2]:
                for size in (1, 2):
                    shape = (*shapes[name][:axis], size, *shapes[name][axis + 1 :])
                    if self.is_worth_trying(shapes | {name: shape}):
                        yield shapes | {name: shape}

    def is_worth_trying(self, shapes: Shapes) -> bool:
        """Shapes that only our graph rejects may be just what shows it wrong."""
        return self.fit(shapes).misfit not in (Misfit.SMALLER_THAN_A_WINDOW, Misfit.TOO_LARGE)

    def _other_shapes(self, layouts: Iterable[Layout], usual: Layout) -> list[Shapes]:
        distinct = {tuple(shapes.values()): shapes for shapes in map(self.shapes, layouts)}
        distinct.pop(tuple(self.shapes(usual).values()), None)
        return list(distinct.values())

    def _layouts(self) -> Iterator[Layout]:
        # A size that occurs in the graph may be one that an open dimension has to match.
        occurring = dict.fromkeys(d for n in self._nodes for x in n.inputs for d in x.shape)
        fixed = (d for d in occurring if isinstance(d, int) and d and d not in _LENGTHS)
        examples = (each.example for each in self._signature.size_ranges.values() if each.example)
        lengths = [*_LENGTHS, *examples, *islice(fixed, _MAX_FIXED_LENGTHS)]
        relations = list(islice(self._relations(occurring), _MAX_RELATIONS))
        for length in lengths:
            for batch in (1, 2):
                yield Layout(batch, length, growth=length)
                yield Layout(batch, length)
                for relation in relations if batch == 1 else ():
                    yield Layout(batch, length, growth=length, relation=relation)
                    yield Layout(batch, length, relation=relation)
        # Last, a first axis that is no batch.
        yield from (Layout(length, length) for length in lengths)

    def _relations(self, occurring: Iterable[Dim]) -> Iterator[tuple[Dim, Symbol]]:
        """Sizes that the graph computes from open ones, which another open one may have to be."""
        # A mask has few axes, and a decoder has many caches.
        by_rank = sorted(self._signature.graph.inputs, key=lambda value: value.rank)
        lengths = dict.fromkeys(d for x in by_rank for d in x.shape if self._axes.get(d))
        for formula in occurring:
            if isinstance(formula, int) or formula in self._axes:
                continue
            used = {Symbol.named(name) for names, _ in formula.terms for name in names}
            if len(formula.terms) > 1 and not used.isdisjoint(self._axes):
                others = islice((dim for dim in lengths if dim not in used), 4)
                yield from ((dim, formula) for dim in others)

    def _thresholds(self) -> list[int]:
        """Numbers that the graph compares an open size with."""
        found = set()
        for node in self._nodes:
            compares = isinstance(node.op, ops.Comparison | ops.Minimum | ops.Maximum)
            if compares and any(x.content is not None and x.known is None for x in node.inputs):
                numbers = (x.known.ravel() for x in node.inputs if x.known is not None)
                found |= {int(number) for array in numbers for number in array}
        return sorted(number for number in found if 2 < number <= _MAX_THRESHOLD)[-2:]


def _as_declared(wishes: dict[Dim, int], ranges: Mapping[Symbol, SizeRange]) -> dict[Dim, int]:
    """Sizes near these that keep to the source's ranges, and to formulas such as 32 · h."""
    chosen: dict[Dim, int] = {}
    for symbol, (least, most, _) in ranges.items():
        wish = wishes.get(symbol) or _wish_in_formula(symbol, wishes)
        # Shifted and wrapped, where clamping would give the same size for most wishes.
        above_least = wish - least if wish >= least else wish - 1
        chosen[symbol] = least + (above_least % max(most - least + 1, 1) if most else above_least)
    return {
        dim: max(_evaluate(dim, chosen, wish), 1) if isinstance(dim, Symbol) else dim
        for dim, wish in wishes.items()
    }


def _wish_in_formula(symbol: Symbol, wishes: dict[Dim, int]) -> int:
    for dim, wish in wishes.items():
        for names, factor in dim.terms if isinstance(dim, Symbol) else ():
            if symbol in map(Symbol.named, names):
                return math.ceil(wish / abs(factor))
    return 1


def _evaluate(formula: Symbol, sizes: dict[Dim, int], length: int) -> int:
    """A size that the graph has lost track of is taken for one more length."""
    return sum(
        factor * math.prod(sizes.get(Symbol.named(name), length) for name in names)
        for names, factor in formula.terms
    )
