"""Tests for infinity and NaN.

LiteRT's ADD stores -∞ as the lowest float. Attention adds a mask that holds -∞ to its scores, and
then looks for rows that were masked whole. So these tests look past sums, at the terms.
"""

from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Value

_REACH = 4


def _terms_minus_infinite(build: Build, x: Value, reach: int = _REACH) -> Value | None:
    """Where a sum, or the maximum of one, would be -∞. It broadcasts against x."""
    if x.producer is None or not reach:
        return None
    op, inputs = x.producer.op, x.producer.inputs
    if isinstance(op, ops.Add):
        terms = [term for term in inputs if not isinstance(term.op, ops.BatchMatMul)]
        tests = [is_minus_infinite(build, term, reach - 1) for term in terms]
        return reduce(lambda a, b: build(ops.LogicalOr(), a, b), tests) if tests else None
    if isinstance(op, ops.ReduceMax) and isinstance(inputs[0].op, ops.Add):
        every = is_minus_infinite(build, inputs[0], reach - 1)
        return build(ops.ReduceAll(op.axes, op.keep_dims), every)
    return None


def is_minus_infinite(build: Build, x: Value, reach: int = _REACH) -> Value:
    plain, hidden = build(ops.Equal(), x, -np.inf), _terms_minus_infinite(build, x, reach)
    return plain if hidden is None else build(ops.LogicalOr(), plain, hidden)


@lowers("IsInf")
def is_inf(build: Build, node: OnnxNode, x: Value) -> Value:
    above = build(ops.Equal(), x, np.inf if node["detect_positive"] else np.nan)
    return (
        build(ops.LogicalOr(), above, is_minus_infinite(build, x))
        if node["detect_negative"]
        else above
    )


@lowers("IsNaN")
def is_nan(build: Build, node: OnnxNode, x: Value) -> Value:
    """The softmax of a row of -∞ is NaN."""
    plain = build(ops.NotEqual(), x, x)
    if x.producer is None or not isinstance(x.op, ops.Softmax):
        return plain
    masked = _terms_minus_infinite(build, x.producer.inputs[0])
    if masked is None or not masked.rank:
        return plain
    return build(ops.LogicalOr(), plain, build(ops.ReduceAll((-1,), keep_dims=True), masked))
