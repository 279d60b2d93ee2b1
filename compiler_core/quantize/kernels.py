"""Integer operators whose own kernels are missing or slow, in terms of those that are not."""

from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, DType, Op, TensorType, Trait, Value
from compiler_core.quantize.encoding import Encoding, Range, encode
from compiler_core.rewrite import Rewriter


def suit_kernels(edit: Rewriter, op: Op, inputs: list[Value]) -> tuple[Op, list[Value]]:
    """The operator and the inputs that compute `op` on these integers."""
    x = inputs[0]
    is_int16 = x.dtype is DType.INT16
    if isinstance(op, ops.Add | ops.Sub) and is_int16:
        return replace(op, pot_scale_int16=False), inputs
    if op.has(Trait.HARD_GATED):
        # It has no int16 kernel, and XNNPACK leaves int8 to one that is ten times slower.
        add = ops.Add(ops.Activation.RELU6, pot_scale_int16=not is_int16)
        ramp = _with_number(edit, add, x, 3, (0, 6))
        return ops.Mul(), [x, _with_number(edit, ops.Mul(), ramp, 1 / 6, (0, 1))]
    if isinstance(op, ops.Relu0To1) and is_int16:
        return ops.Relu(), [clamp_to_unit(edit, x)]
    return op, inputs


def clamp_to_unit(edit: Rewriter, x: Value) -> Value:
    """x within [-1, 1]. No clamp to 1 has an int16 kernel, but a product can clamp."""
    return _with_number(edit, ops.Mul(ops.Activation.RELU_N1_TO_1), x, 1, (-1, 1))


def encoded_constant(edit: Rewriter, real: Array, form: Encoding) -> Value:
    type = TensorType(form.dtype, real.shape, form.quantization)
    return edit.constant(encode(real, type), form.quantization)


def _with_number(edit: Rewriter, op: Op, x: Value, number: float, limits: Range) -> Value:
    """op(x, number), whose result lies within `limits`."""
    form = Encoding.covering((0, number), x.dtype)
    constant = encoded_constant(edit, np.array(number, np.float32), form)
    return edit(op, x, constant, quantization=Encoding.covering(limits, x.dtype).quantization)
