"""Attention as two matrix products, on no more axes than its inputs have.

What is made of the mask depends on the mask alone, so layers that share it compute that once.
"""

from typing import NamedTuple

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import scaled
from compiler_core.nn.attention import with_causal_mask
from compiler_core.nn.infinities import is_infinite
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose


class _Masking(NamedTuple):
    # Added to the scores. No row of it is all -∞ if there is a gate.
    bias: Value | None = None
    # Multiplies the result: 0 for a query that sees no key, and 1 for the others.
    gate: Value | None = None


def attention(
    build: Builder,
    op: ops.Attention,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
) -> Value:
    """matmul(softmax(matmul(scale · query, keyᵀ) + bias), value)

    Query heads that share a key head become further rows of one product, so that the keys and the
    values, which may be a whole cache, are neither scaled nor repeated.
    """
    masking = _masking(build, op, query, key, mask)
    group = op.group_size(query, key)
    scale = op.scale / (op.softcap or 1)
    keys, features = key.shape[-2:]
    scales_scores = isinstance(keys, int) and isinstance(features, int) and keys < features

    rows = _stack_heads(build, query if scales_scores else scaled(build, query, scale), group)
    scores = build(ops.BatchMatMul(adj_y=True), rows, key)
    if scales_scores:
        scores = scaled(build, scores, scale)
    if op.softcap:
        scores = scaled(build, build(ops.Tanh(), scores), op.softcap)
    if masking.bias is not None:
        scores = _add_bias(build, scores, masking.bias, query, group)
    result = build(ops.BatchMatMul(), build(ops.Softmax(), scores), value)
    result = _unstack_heads(build, result, query, group)
    return result if masking.gate is None else build(ops.Mul(), result, masking.gate)


def _stack_heads(build: Builder, x: Value, group: int) -> Value:
    """[..., heads, queries, n] → [..., heads / group, group · queries, n]"""
    if group == 1:
        return x
    *batch, _, queries, width = compose.sizes_of(build, x)
    rows = compose.size_product(build, [group, queries])
    return compose.reshape(build, x, [*batch, fixed(x.shape[-3], "heads") // group, rows, width])


def _unstack_heads(build: Builder, x: Value, query: Value, group: int) -> Value:
    if group == 1:
        return x
    *batch, _, _, width = compose.sizes_of(build, x)
    *_, heads, queries, _ = compose.sizes_of(build, query)
    return compose.reshape(build, x, [*batch, heads, queries, width])


def _add_bias(build: Builder, scores: Value, bias: Value, query: Value, group: int) -> Value:
    *_, heads, queries, _ = (1, 1, 1, *bias.shape)
    if group == 1 or heads == queries == 1:
        return build(ops.Add(), scores, bias)
    if heads == 1 and queries == query.shape[-2]:
        return build(ops.Add(), scores, build(ops.Concat(-2), *[bias] * group))
    biased = build(ops.Add(), _unstack_heads(build, scores, query, group), bias)
    return _stack_heads(build, biased, group)


def _masking(
    build: Builder, op: ops.Attention, query: Value, key: Value, mask: Value | None
) -> _Masking:
    # The causal mask alone lets every query see the first key.
    needs_gate = op.zeroes_masked_rows and mask is not None
    if mask is not None and mask.rank == 0:
        mask = compose.reshape(build, mask, [1])
    if op.causal:
        mask = with_causal_mask(build, query, key, mask)
    if mask is None:
        return _Masking()
    zero = build.like(query, 0)
    if mask.dtype is DType.BOOL:
        # The lowest float weighs as little as -∞, and a whole row of it gives no NaN.
        bias = build(ops.Select(), mask, zero, compose.lowest(query.dtype))
        if not needs_gate:
            return _Masking(bias)
        sees_a_key = build(ops.ReduceAny((-1,), keep_dims=True), mask)
        return _Masking(bias, compose.cast(build, sees_a_key, query.dtype))
    if not needs_gate:
        return _Masking(mask)
    is_hidden = is_infinite(build, mask, positive=False)
    sees_none = build(ops.ReduceAll((-1,), keep_dims=True), is_hidden)
    bias = build(ops.Select(), sees_none, zero, mask)
    return _Masking(bias, build(ops.Select(), sees_none, zero, 1))
