"""Tests for infinity and NaN.

Attention adds a mask that holds -∞ to its scores, and then looks for rows that were masked whole.
Scores are finite, so there a look at the mask does the work of the general tests, for less.
"""

from functools import reduce

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import infinities

_REACH = 4


def is_masked_sum(x: Value) -> bool:
    """Whether x is scores plus masks, or the maximum of that."""
    if x.producer and isinstance(x.op, ops.ReduceMax):
        x = x.producer.inputs[0]
    for _ in range(_REACH):
        if x.producer is None or not isinstance(x.op, ops.Add):
            break
        if any(map(_is_scores, x.producer.inputs)):
            return True
        x = x.producer.inputs[0]
    return False


def _is_scores(x: Value) -> bool:
    """Whether x is a matrix product, perhaps scaled."""
    if x.producer and isinstance(x.op, ops.Mul | ops.Div) and x.producer.inputs[1].rank == 0:
        x = x.producer.inputs[0]
    return isinstance(x.op, ops.BatchMatMul)


def _terms_minus_infinite(build: Builder, x: Value, reach: int = _REACH) -> Value | None:
    """Where a sum, or the maximum of one, would be -∞. It broadcasts against x."""
    if x.producer is None or not reach:
        return None
    op, inputs = x.producer.op, x.producer.inputs
    if isinstance(op, ops.Add):
        terms = [term for term in inputs if not _is_scores(term)]
        tests = [is_minus_infinite(build, term, reach - 1) for term in terms]
        return reduce(lambda a, b: build(ops.LogicalOr(), a, b), tests) if tests else None
    if isinstance(op, ops.ReduceMax) and isinstance(inputs[0].op, ops.Add):
        every = is_minus_infinite(build, inputs[0], reach - 1)
        return build(ops.ReduceAll(op.axes, op.keep_dims), every)
    return None


def is_minus_infinite(build: Builder, x: Value, reach: int = _REACH) -> Value:
    hidden = _terms_minus_infinite(build, x, reach)
    if hidden is None:
        return infinities.is_infinite(build, x, positive=False)
    return build(ops.LogicalOr(), build(ops.Equal(), x, -np.inf), hidden)


@lowers("IsInf")
def is_inf(build: Builder, node: OnnxNode, x: Value) -> Value:
    positive, negative = bool(node["detect_positive"]), bool(node["detect_negative"])
    if negative and not positive and is_masked_sum(x):
        return is_minus_infinite(build, x)
    return infinities.is_infinite(build, x, positive, negative)


@lowers("IsNaN")
def is_nan(build: Builder, node: OnnxNode, x: Value) -> Value:
    """The softmax of a row of -∞ is NaN."""
    plain = infinities.is_nan(build, x)
    if x.producer is None or not isinstance(x.op, ops.Softmax):
        return plain
    masked = _terms_minus_infinite(build, x.producer.inputs[0])
    if masked is None or not masked.rank:
        return plain
    return build(ops.LogicalOr(), plain, build(ops.ReduceAll((-1,), keep_dims=True), masked))
