"""Erf and Erfc in elementary functions, exact up to float32 rounding."""

from compiler_core import ops
from compiler_core.decompositions.library import decomposition
from compiler_core.ir import Builder, Node, Value
from compiler_core.ops.compose import polynomial
from compiler_core.rewrite import Declined, Rewriter

# tanh(x · P(x²)) is within 1e-7 of erf(x), relatively, on [-4, 4]; beyond that erf is ±1 in
# float32. The coefficients of P, highest power first, are a minimax fit.
_ERF_POLYNOMIAL = (
    1.41893443e-07,
    -5.66902313e-06,
    8.76398382e-05,
    -6.19789493e-04,
    -1.91827015e-04,
    1.02769055e-01,
    1.12837927,
)
_ERF_REACH = 4.0
# For z ≥ 0 and t = 2 / (2 + z), erfc(z) = t · exp(P(t) - z²). This P is a least-squares fit.
_ERFC_POLYNOMIAL = (
    0.174263528,
    -0.830580889,
    1.48551631,
    -1.10239907,
    0.229775212,
    -0.149903629,
    0.0815174533,
    0.377730635,
    0.999570314,
    -1.2654896,
)


@decomposition(ops.Erf)
def spell_out_erf(node: Node, edit: Rewriter) -> Declined | None:
    """tanh(x · P(x²))"""
    (x,) = node.inputs
    x = edit(ops.Minimum(), x, edit.like(x, _ERF_REACH))
    x = edit(ops.Maximum(), x, edit.like(x, -_ERF_REACH))
    factor = polynomial(edit, edit(ops.Mul(), x, x), _ERF_POLYNOMIAL)
    edit.replace(node.output, edit(ops.Tanh(), edit(ops.Mul(), x, factor)))
    return None


@decomposition(ops.Erfc)
def spell_out_erfc(node: Node, edit: Rewriter) -> Declined | None:
    """erfc(|x|), or 2 minus that where x is negative."""
    (x,) = node.inputs
    tail, two = erfc_of_nonnegative(edit, edit(ops.Abs(), x)), edit.like(x, 2)
    is_negative = edit(ops.Less(), x, edit.like(x, 0))
    edit.replace(node.output, edit(ops.Select(), is_negative, edit(ops.Sub(), two, tail), tail))
    return None


def erfc_of_nonnegative(build: Builder, z: Value) -> Value:
    two = build.like(z, 2)
    t = build(ops.Div(), two, build(ops.Add(), z, two))
    exponent = build(ops.Sub(), polynomial(build, t, _ERFC_POLYNOMIAL), build(ops.Mul(), z, z))
    return build(ops.Mul(), t, build(ops.Exp(), exponent))
