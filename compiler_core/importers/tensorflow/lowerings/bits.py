"""Operators on the bits of numbers. Keras reads a float's sign with them."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import bits


@lowers("Bitcast")
def bitcast(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Bitcast(node.dtype("type")), x)


@lowers("BitwiseAnd")
def bitwise_and(b: Builder, node: TfNode, x: Value, mask: Value) -> Value:
    if x.dtype.numpy.kind == "i" and mask.known is not None and not mask.rank:
        sign_bit = int(np.iinfo(x.dtype.numpy).min)
        if mask.known == sign_bit:  # It needs no bitwise kernel, which old runtimes lack.
            return b(ops.Select(), b(ops.Less(), x, 0), b.like(x, sign_bit), b.like(x, 0))
    return bits.bitwise_and(b, x, mask)


@lowers("BitwiseOr")
def bitwise_or(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return bits.bitwise_or(b, x, y)


@lowers("BitwiseXor")
def bitwise_xor(b: Builder, node: TfNode, x: Value, y: Value) -> Value:
    return bits.bitwise_xor(b, x, y)


@lowers("Invert")
def invert(b: Builder, node: TfNode, x: Value) -> Value:
    return bits.bitwise_not(b, x)
