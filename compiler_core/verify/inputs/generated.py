"""Cases for a model that came without samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

from compiler_core import ops
from compiler_core.ir import Node, Signature
from compiler_core.verify.cases import Case, Claim
from compiler_core.verify.inputs import recipes
from compiler_core.verify.inputs.fitting import Shapes
from compiler_core.verify.inputs.maker import InputMaker
from compiler_core.verify.inputs.plan import Plan
from compiler_core.verify.inputs.recipes import Recipe
from compiler_core.verify.inputs.roles import compared_numbers, nested_nodes
from compiler_core.verify.inputs.sizes import Layout
from compiler_core.verify.running import CannotRun, Kernels, Runner, Tensors

_MAX_SIZES_TRIED = 48
# Integers that are valid for most uses that we cannot see, such as lengths and divisors.
_TAME_INTEGERS = ((1, 1), (0, 0))
# An input with fewer elements needs several draws to reach each side of every threshold.
_FEW_ELEMENTS, _DRAWS_FOR_FEW = 16, 8
_MORE_ROWS = 4


class GeneratedCases:
    """Iterating gives only cases that the source took, the most telling first."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._maker, self._sizer = plan, plan.maker, plan.maker.sizer
        self._nodes = nested_nodes(plan.signature.graph)
        # Such a loop may never end on numbers that its author did not think of.
        positive_only = any(map(_loops_on_floats, plan.module.nodes()))
        first, further = (
            [recipe for recipe in group if recipe.is_positive or not positive_only]
            for group in (recipes.FIRST, recipes.FURTHER)
        )
        if any(map(_has_upper_bound, [*self._nodes, *nested_nodes(plan.imported.graph)])):
            first = [recipes.LARGER if recipe is recipes.LARGE else recipe for recipe in first]
        if not positive_only and (thresholds := compared_numbers(self._nodes)):
            further.insert(0, recipes.near(thresholds))
        count = len(recipes.FIRST)
        self._first, self._further = (first + further)[:count], (first + further)[count:]

    def __iter__(self) -> Iterator[Case]:
        if not self._plan.signature.inputs:
            calls = self._plan.long_run_calls({}) if self._plan.calls > 1 else 1
            yield from self._plan.first_taken([Case("no inputs", [{}] * calls)])
            return
        if (found := self._first_case()) is None:
            return
        case, layout = found
        usual = self._sizer.shapes(layout)
        yield case
        yield from self._larger_case(layout)
        for recipe in self._first[2:]:
            yield from self._cases(recipe, [usual])
        if self._plan.calls > 1:
            calls = self._plan.long_run_calls(usual)
            yield from self._cases(self._first[0], [usual], f"{calls} calls", calls)
        roles = self._maker.roles(usual)
        if any(self._maker.takes_timestamps(name, role) for name, role in roles.items()):
            yield from self._cases(recipes.TIMESTAMPS, [usual])
        yield from self._other_sizes(layout)
        for recipe in self._further:
            if self._plan.affords(usual) or self._plan.lacks_evidence():
                yield from self._cases(recipe, [usual])
        yield from self._more_draws(usual)
        yield from self._several_rows(layout)

    def _first_case(self) -> tuple[Case, Layout] | None:
        """It finds the usual sizes."""
        for layout in islice(self._sizer.candidates(), _MAX_SIZES_TRIED):
            for case in self._cases(self._first[0], [self._sizer.shapes(layout)]):
                return case, layout
        # Perhaps it was the values that the source refused.
        for layout in islice(self._sizer.candidates(), 1):
            for recipe in [*self._first[1:], *self._further]:
                for case in self._cases(recipe, [self._sizer.shapes(layout)]):
                    return case, layout
        return None

    def _larger_case(self, layout: Layout) -> Iterator[Case]:
        recipe = self._first[1]
        for case in self._cases(recipe, self._sizer.larger(layout)):
            yield case
            return
        if self._sizer.has_open_sizes:
            self._plan.note("The source accepted no larger size of its open dimensions.")
        yield from self._cases(recipe, [self._sizer.shapes(layout)])

    def _other_sizes(self, layout: Layout) -> Iterator[Case]:
        variations = self._sizer.variations(layout)
        for (label, options), recipe in zip(variations.items(), cycle(self._first[:2])):
            options = [shapes for shapes in options if self._sizer.is_worth_trying(shapes)]
            if options and self._plan.affords(options[0]):
                yield from self._cases(recipe, options, label)
        undeclared = replace(self._first[1], claim=Claim.MAY_BE_REFUSED)
        for shapes in self._sizer.unlike_sizes(layout):
            if self._plan.affords(shapes):
                yield from self._cases(undeclared, [shapes], "unlike sizes")

    def _more_draws(self, usual: Shapes) -> Iterator[Case]:
        """Until every row of a table was looked up, and a small input had many values."""
        roles = self._maker.roles(usual)
        numbers = sum(map(math.prod, usual.values()))
        for draw, recipe in enumerate(cycle([self._first[0], self._first[-1]])):
            has_unread_rows = any(
                role.index_bound and not self._maker.has_drawn_all(name, role.index_bound)
                for name, role in roles.items()
            )
            wants_more = has_unread_rows or (numbers < _FEW_ELEMENTS and draw < _DRAWS_FOR_FEW)
            if not (wants_more and self._plan.affords(usual)):
                return
            yield from self._cases(recipe, [usual], f"draw {draw + 2}")

    def _several_rows(self, layout: Layout) -> Iterator[Case]:
        """A model that relates its rows to each other, as by distances, shows nothing on one."""
        shapes = self._sizer.shapes(replace(layout, batch=layout.batch + _MORE_ROWS))
        if shapes != self._sizer.shapes(layout) and self._plan.lacks_evidence():
            for recipe in self._first:
                yield from self._cases(recipe, [shapes], "several rows")

    def _cases(
        self, recipe: Recipe, options: Sequence[Shapes], detail: str = "", calls: int = 0
    ) -> Iterator[Case]:
        """At most one: at the first of these shapes that the source takes."""
        label = f"{recipe.label}; {detail}" if detail else recipe.label
        count = calls or self._plan.calls

        def attempts() -> Iterator[Case]:
            for shapes in filter(self._sizer.is_worth_trying, options):
                for variant in self._with_tame_integers(recipe, shapes):
                    made = [self._maker.make(variant, shapes) for _ in range(count)]
                    yield Case(label, made, claim=recipe.claim)

        return self._plan.first_taken(attempts())

    def _with_tame_integers(self, recipe: Recipe, shapes: Shapes) -> list[Recipe]:
        roles, inputs = self._maker.roles(shapes), self._plan.signature.input_values
        has_free_integers = any(
            value.dtype.is_integer and not (roles[name].index_bound or roles[name].is_mask)
            for name, value in inputs.items()
        )
        if not has_free_integers or recipe.claim is Claim.NEEDS_64_BITS:
            return [recipe]
        return [recipe, *(replace(recipe, integers=tame) for tame in _TAME_INTEGERS)]


def typical_inputs(signature: Signature, runner: Runner | None = None) -> Iterator[Tensors]:
    """Without end: centred values and fractions in turn, at the likeliest sizes that run."""
    usual = recipes.CENTRED, recipes.FRACTIONS
    tamed = [[replace(recipe, integers=tame) for recipe in usual] for tame in _TAME_INTEGERS]
    maker, refusal = InputMaker(signature), "no sizes suit the open dimensions"
    for layout in islice(maker.sizer.candidates(), _MAX_SIZES_TRIED):
        shapes = maker.sizer.shapes(layout)
        for group in (usual, *tamed):
            first = [maker.make(recipe, shapes) for recipe in group]
            try:
                if runner:
                    runner.run(signature.key, first, Kernels.XNNPACK)
            except CannotRun as error:
                refusal = str(error)
                continue
            return chain(first, (maker.make(recipe, shapes) for recipe in cycle(group)))
    raise CannotRun(refusal)


def _has_upper_bound(node: Node) -> bool:
    op = node.op
    clamp = op if isinstance(op, ops.Clamp) else getattr(op, "activation", ops.Activation.NONE)
    return math.isfinite(clamp.bounds[1])


def _loops_on_floats(node: Node) -> bool:
    conditions = node.op.subgraphs[:1] if node.op.name.upper() == "WHILE" else ()
    return any(v.dtype.is_float for graph in conditions for inner in graph for v in inner.inputs)
