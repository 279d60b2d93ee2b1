"""Dimensions: an integer, a named symbol, or unknown.

A symbol is a polynomial over names, so `batch*49*64 // (49*64)` is `batch` again and shape
arithmetic folds while the batch stays open. An unknown dimension is a symbol with a name of its
own that nobody chose: it equals itself, and nothing else.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

Monomial: TypeAlias = tuple[str, ...]

# Past these sizes an expression becomes one opaque name, so that long chains stay cheap.
_MAX_TERMS = 8
_MAX_DEGREE = 8
_MAX_NAME = 60

_serial = itertools.count()


@dataclass(frozen=True, slots=True)
class Symbol:
    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def named(name: str) -> Symbol:
        return Symbol((((name,), 1),))

    def __add__(self, other: Dim) -> Dim:
        total = Counter(dict(self.terms))
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        total: Counter[Monomial] = Counter()
        for (left, a), (right, b) in itertools.product(self.terms, _terms(other).items()):
            total[tuple(sorted(left + right))] += a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        if self == other:
            return 1
        quotient = _exact_quotient(self, other)
        return _opaque(f"({_spell(self)})//({_spell(other)})") if quotient is None else quotient

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _opaque(f"({_spell(other)})//({_spell(self)})")

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __str__(self) -> str:
        text = _spell(self)
        return "?" if "?" in text else text

    __repr__ = __str__


Dim: TypeAlias = int | Symbol
Dims: TypeAlias = tuple[Dim, ...]


def unknown() -> Symbol:
    return Symbol.named(f"?{next(_serial)}")


class _BroadcastName(str):
    """The name of the size to which some open sizes broadcast."""

    parts: frozenset[Symbol]


def broadcast_size(a: Symbol, b: Symbol) -> Symbol:
    """The one of the two that is not 1. The same sizes give the same symbol, however they are
    grouped, so a mask that every layer adds again makes no new one."""
    parts = _broadcast_parts(a) | _broadcast_parts(b)
    spelled = repr(sorted(part.terms for part in parts))
    name = _BroadcastName("?" + hashlib.sha256(spelled.encode()).hexdigest()[:24])
    name.parts = parts
    return Symbol.named(name)


def _broadcast_parts(size: Symbol) -> frozenset[Symbol]:
    match size.terms:
        case (((_BroadcastName() as name,), 1),):
            return name.parts
    return frozenset([size])


def is_static(dims: Dims) -> TypeGuard[tuple[int, ...]]:
    return all(isinstance(dim, int) for dim in dims)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dict(dim.terms) if isinstance(dim, Symbol) else {(): int(dim)}


def _from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = tuple(sorted((names, factor) for names, factor in terms.items() if factor))
    if not any(names for names, _ in kept):
        return sum(factor for _, factor in kept)
    if len(kept) > _MAX_TERMS or any(len(names) > _MAX_DEGREE for names, _ in kept):
        return _opaque(f"({_spell(Symbol(kept))})")
    return Symbol(kept)


def _exact_quotient(dividend: Symbol, divisor: Dim) -> Dim | None:
    if len(_terms(divisor)) != 1 or divisor == 0:
        return None
    ((divisor_names, step),) = _terms(divisor).items()
    quotient = {}
    for names, factor in dividend.terms:
        # Only the constant term of a division by an integer may leave a remainder.
        if Counter(divisor_names) - Counter(names) or (names and factor % step):
            return None
        remaining = Counter(names) - Counter(divisor_names)
        quotient[tuple(sorted(remaining.elements()))] = factor // step
    return _from_terms(quotient)


def _opaque(expression: str) -> Symbol:
    if len(expression) > _MAX_NAME:
        expression = "?" + hashlib.sha256(expression.encode()).hexdigest()[:24]
    return Symbol.named(expression)


def _spell(dim: Dim) -> str:
    def spell_term(names: Monomial, factor: int) -> str:
        factors = [f"({name})" if "/" in name else name for name in names]
        return "*".join(factors if names and factor == 1 else [str(factor), *factors])

    terms = sorted(_terms(dim).items(), key=lambda term: not term[0])
    return "+".join(spell_term(*term) for term in terms).replace("+-", "-")
