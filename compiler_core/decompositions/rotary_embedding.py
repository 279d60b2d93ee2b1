"""The rotary embedding in arithmetic, on no more than four axes or the input's."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose


def rotary_embedding(
    build: Builder, op: ops.RotaryEmbedding, x: Value, cos: Value, sin: Value
) -> Value:
    """x · cos + swap_pairs(x) · (∓sin). The signs go to the sines, which all layers share."""
    count = fixed(cos.shape[-1], "angles")
    if count != x.shape[-1]:
        turned = compose.slice_axes(build, x, {x.rank - 1: slice(count)})
        kept = compose.slice_axes(build, x, {x.rank - 1: slice(count, None)})
        return build(ops.Concat(-1), build(op, turned, cos, sin), kept)
    signs = np.tile([-1, 1], count // 2) if op.interleaved else np.repeat([-1, 1], count // 2)
    signed = build(ops.Mul(), sin, build.like(sin, signs))
    swapped = _swap_neighbours(build, x) if op.interleaved else _swap_halves(build, x)
    return build(ops.Add(), build(ops.Mul(), x, cos), build(ops.Mul(), swapped, signed))


def _swap_halves(build: Builder, x: Value) -> Value:
    first, second = build.node(ops.Split(-1, 2), [x]).outputs
    return build(ops.Concat(-1), second, first)


def _swap_neighbours(build: Builder, x: Value) -> Value:
    pairs = compose.reshape(build, x, [-1, 2])
    return compose.reshape_like(build, _swap_halves(build, pairs), x)
