"""Looking through arithmetic with scalar constants, which every exporter spells differently."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isclose, isfinite, isnan

from compiler_core import ops
from compiler_core.ir import Builder, Node, Value
from compiler_core.passes.analysis.matching import (
    activation_of,
    only_user,
    producer,
    scalar,
    with_scalar,
)
from compiler_core.rewrite import Rewriter

# Frameworks write constants with float32's precision.
_ROUNDING = 1e-6
_LONGEST_RAMP = 6


def near(a: float, b: float) -> bool:
    return isclose(a, b, rel_tol=_ROUNDING)


def scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if near(factor, 1) else build(ops.Mul(), x, build.like(x, factor))


def multiples(value: Value, depth: int = 3) -> Iterator[tuple[Value, float]]:
    """Pairs (x, k) such that value = k · x, going back through a few scalar products."""
    factor = 1.0
    yield value, factor
    for _ in range(depth):
        node = producer(value, ops.Neg, ops.Mul, ops.Div)
        if node is None or activation_of(node):
            return
        match = (node.inputs[0], -1.0) if isinstance(node.op, ops.Neg) else with_scalar(node)
        if match is None:
            return
        value, number = match
        if number == 0 or not isfinite(number):
            return
        factor *= 1 / number if isinstance(node.op, ops.Div) else number
        yield value, factor


def unscaled(value: Value, depth: int = 3) -> tuple[Value, float]:
    """The earliest of the multiples."""
    return list(multiples(value, depth))[-1]


def replace_by_multiple(edit: Rewriter, old: Value, new: Value, factor: float) -> None:
    """Replace `old` by factor · new. A pattern's own factor may come last, and then cancels."""
    if after := only_user(old, ops.Mul, ops.Div):
        source, last = unscaled(after.output, depth=1)
        if source is old:
            old, factor = after.output, factor * last
    edit.replace(old, scaled(edit, new, factor))


@dataclass(frozen=True)
class Ramp:
    """The function clamp(slope · x + offset, low, high). Two in a row make a third."""

    slope: float = 1.0
    offset: float = 0.0
    low: float = -inf
    high: float = inf

    def __call__(self, x: float) -> float:
        return min(max(self.slope * x + self.offset, self.low), self.high)

    def after(self, first: "Ramp") -> "Ramp":
        low, high = sorted((self(first.low), self(first.high)))
        return Ramp(self.slope * first.slope, self.slope * first.offset + self.offset, low, high)


def ramps(value: Value) -> Iterator[tuple[Value, Ramp]]:
    """Pairs (x, f) such that value = f(x), going back through the graph from `value` itself."""
    total = Ramp()
    for _ in range(_LONGEST_RAMP):
        yield value, total
        step = _as_ramp(value.producer) if value.producer else None
        if step is None:
            return
        value, earlier = step
        total = total.after(earlier)


def _as_ramp(node: Node) -> tuple[Value, Ramp] | None:
    op, bounds = node.op, activation_of(node).bounds
    if isinstance(op, ops.Clamp):
        return node.inputs[0], Ramp(1, 0, *op.bounds)
    if isinstance(op, ops.Neg):
        return node.inputs[0], Ramp(-1)
    if isinstance(op, ops.Sub) and (first := scalar(*node.inputs)) is not None:
        return (node.inputs[1], Ramp(-1, first, *bounds)) if isfinite(first) else None
    match = with_scalar(node) if isinstance(op, ops.Binary) else None
    if match is None:
        return None
    x, number = match
    match op:
        case ops.Maximum() if not isnan(number):
            return x, Ramp(low=number)
        case ops.Minimum() if not isnan(number):
            return x, Ramp(high=number)
        case ops.Add() | ops.Sub() if isfinite(number):
            return x, Ramp(1, number if isinstance(op, ops.Add) else -number, *bounds)
        case ops.Mul() | ops.Div() if isfinite(number) and number:
            return x, Ramp(number if isinstance(op, ops.Mul) else 1 / number, 0, *bounds)
    return None
