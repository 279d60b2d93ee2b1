import random
from operator import add, floordiv, mod, mul, sub

from compiler_core.ir import Symbol, unknown

N, S = Symbol.named("n"), Symbol.named("s")


def test_arithmetic_cancels():
    assert N * 49 * 64 // (49 * 64) == N
    assert (N * S * 8) // (S * 2) == 4 * N
    assert N + 2 - N == 2
    assert (2 * S + 3) // 2 == S + 1
    assert (S + -S % 4) % 4 == 0


def test_an_inexact_quotient_is_a_symbol_of_its_own():
    assert (S + 1) // 2 == (S + 1) // 2
    assert (S + 1) // 2 != S // 2
    assert (S // 2) * 2 != S


def test_unknown_dimensions_equal_only_themselves():
    first = unknown()
    assert first + 0 == first != unknown()
    assert (str(first * 2), str(4 * N - 1)) == ("?", "4*n-1")


def test_whatever_folds_to_a_number_or_a_name_is_true_for_every_size():
    """Runs random expressions on a symbol and on numbers side by side."""
    generator, folded = random.Random(0), 0
    for _ in range(3000):
        symbolic, concrete = N, [1, 2, 7, 12]
        for _ in range(4):
            operand = generator.choice([N, 1, 2, 3, 4])
            operation = generator.choice([add, sub, mul, floordiv, mod])
            symbolic = operation(symbolic, operand)
            concrete = [
                operation(c, n if operand is N else operand)
                for c, n in zip(concrete, [1, 2, 7, 12], strict=True)
            ]
        if isinstance(symbolic, int) or symbolic == N:
            folded += 1
            assert concrete == ([1, 2, 7, 12] if symbolic == N else [symbolic] * 4)
    assert folded > 100


def test_long_chains_stay_small():
    size = S
    for _ in range(2000):
        size = (size * size + N) // 3
    assert len(repr(size.terms)) < 500
