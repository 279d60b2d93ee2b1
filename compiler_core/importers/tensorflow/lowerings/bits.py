"""Operators on the bits of numbers. Keras reads a float's sign with them."""

import numpy as np

from compiler_core import ops
from compiler_core.importers.tensorflow.lowerings.table import lowers
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.formulas import bitwise


@lowers("Bitcast")
def bitcast(b: Builder, node: TfNode, x: Value) -> Value:
    return b(ops.Bitcast(node.dtype("type")), x)


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert")
def combine_bits(b: Builder, node: TfNode, *inputs: Value) -> Value:
    x, mask = inputs[0], inputs[-1].known
    if node.op == "BitwiseAnd" and x.dtype.numpy.kind == "i" and mask is not None and not mask.ndim:
        lowest = np.iinfo(x.dtype.numpy).min
        if mask == lowest:  # The sign alone needs no bitwise kernel, which old runtimes lack.
            is_negative = b(ops.Less(), x, b.like(x, 0))
            return b(ops.Select(), is_negative, b.like(x, lowest), b.like(x, 0))
    return bitwise(b, node.op, *inputs)
