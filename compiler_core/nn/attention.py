"""Attention, and the rotary embedding and the cache that go with it."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import fixed
from compiler_core.nn.sizes import positions
from compiler_core.ops import compose
from compiler_core.ops.compose import Size


def attention(
    build: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Value:
    """Scaled dot-product attention on [..., heads, positions, features]: see `ops.Attention`.

    The scale is 1 / √features unless given. A query that may see no key gives zeros.
    """
    if scale is None:
        scale = fixed(query.shape[-1], "heads") ** -0.5
    masks = [] if mask is None else [mask]
    return build(ops.Attention(scale, causal, softcap), query, key, value, *masks)


def with_causal_mask(
    build: Builder, query: Value, key: Value, mask: Value | None, past: Size = 0
) -> Value:
    """The mask, which now also hides from query i the keys after `past` + i."""
    queries, keys = (positions(build, compose.size_of(build, x, -2)) for x in (query, key))
    if past != 0:
        queries = build(ops.Add(), queries, past)
    is_earlier = build(ops.LessEqual(), keys, compose.reshape(build, queries, [-1, 1]))
    if mask is None:
        return is_earlier
    if mask.dtype is DType.BOOL:
        return build(ops.LogicalAnd(), mask, is_earlier)
    return build(ops.Select(), is_earlier, mask, -np.inf)


def rotary_embedding(
    build: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool = False
) -> Value:
    """`cos` and `sin` have one number for each pair of features: see `ops.RotaryEmbedding`."""
    pairs = np.arange(fixed(cos.shape[-1], "angles"), dtype=np.int32)

    def for_each_feature(angles: Value) -> Value:
        if interleaved:
            return build(ops.Gather(-1), angles, pairs.repeat(2))
        return build(ops.Concat(-1), angles, angles)

    return build(ops.RotaryEmbedding(interleaved), x, *map(for_each_feature, (cos, sin)))


def update_cache(
    build: Builder, cache: Value, update: Value, start: Value | int, axis: int
) -> Value:
    """`start` is one position, or a vector with one for each index of the first axis."""
    start = compose.int32(build, compose.scalar(build, start))
    if start.shape == (1,):
        start = compose.reshape(build, start, [])
    return build(ops.CacheUpdate(axis), cache, update, start)
