"""Layers that stay whole through the general passes, and that the device then decomposes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_core.ir import Dims, DType, Op, TensorType, Trait, Value
from compiler_core.ops.rules import (
    broadcast,
    replaced,
    require,
    require_same_dtype,
    same_dim,
    same_shape,
)


class Composite(Op):
    """No file format has it. Its forms in simpler operators are in `decompositions/`."""


@dataclass(frozen=True)
class Normalization(Composite):
    """A gain and an offset are a Mul and an Add after it, which the next layer may absorb."""

    epsilon: float

    traits = Trait.PARTIAL

    def infer(self, x: Value) -> TensorType:
        require(x.dtype.is_float, f"the input must hold floats, but is {x.type}")
        return x.type


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """(x - mean) / √(variance + epsilon), over `axes`."""

    axes: tuple[int, ...] = (-1,)


@dataclass(frozen=True)
class RmsNorm(Normalization):
    """x / √(mean(x²) + epsilon), over `axes`."""

    axes: tuple[int, ...] = (-1,)


@dataclass(frozen=True)
class GroupNorm(Normalization):
    """LayerNorm of each group of neighbouring channels, over all axes but the first."""

    groups: int
    # Where the channels are.
    axis: int = -1

    def infer(self, x: Value) -> TensorType:
        channels = x.shape[self.axis]
        require(self.axis != 0, "the first axis is the batch, and cannot hold the channels")
        require(
            isinstance(channels, int) and self.groups > 0 and channels % self.groups == 0,
            f"{channels} channels do not make {self.groups} equal groups",
        )
        return super().infer(x)


@dataclass(frozen=True)
class Attention(Composite):
    """softmax(scale · query · keyᵀ + mask) · value, on [..., heads, positions, features].

    The mask is optional, and broadcasts against [..., heads, queries, keys]. It is added, or is
    boolean and true where a query may see a key. With fewer key and value heads than query heads,
    each serves a run of neighbouring query heads.
    """

    scale: float
    # Query i sees the keys up to i, whatever the two lengths are.
    causal: bool = False
    # If not 0, the scores become softcap · tanh(scores / softcap) before the mask.
    softcap: float = 0.0
    # A query whose mask is all false or all -∞ gives zeros. Without this, what it gives is open.
    zeroes_masked_rows: bool = True

    traits = Trait.SUMS_PRODUCTS | Trait.PARTIAL

    @staticmethod
    def group_size(query: Value, key: Value) -> int:
        """How many query heads share a key head, where broadcasting does not cover it."""
        if min(query.rank, key.rank) < 3:
            return 1
        heads, shared = query.shape[-3], key.shape[-3]
        if not (isinstance(heads, int) and isinstance(shared, int) and 1 < shared < heads):
            return 1
        require(heads % shared == 0, f"{heads} query heads cannot share {shared} key heads")
        return heads // shared

    def infer(
        self, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> TensorType:
        require_same_dtype(query, key, value)
        require(min(query.rank, key.rank, value.rank) >= 2, "the inputs need at least two axes")
        same_dim(query.shape[-1], key.shape[-1], "the features of queries and keys")
        keys = same_dim(key.shape[-2], value.shape[-2], "the numbers of keys and values")
        leading = broadcast(key.shape[:-2], value.shape[:-2])
        if self.group_size(query, key) > 1:
            leading = (*leading[:-1], 1)
        scores: Dims = (*broadcast(query.shape[:-2], leading), query.shape[-2], keys)
        if mask is not None:
            require(mask.dtype in (DType.BOOL, query.dtype), f"the mask cannot be {mask.dtype}")
            scores = broadcast(scores, mask.shape)
        return query.type.with_shape((*scores[:-1], value.shape[-1]))

    def macs(self, inputs: Sequence[tuple[int, ...]], output: tuple[int, ...]) -> int:
        *_, keys, features = inputs[1]
        return math.prod(output[:-1]) * keys * (features + output[-1])


@dataclass(frozen=True)
class RotaryEmbedding(Composite):
    """x · cos + turned(x) · sin, where turning makes (-b, a) of each pair of features (a, b).

    `cos` and `sin` have one number for each of the first n features, and broadcast against x on
    the other axes. Any further features stay as they are.
    """

    # Pair i is the features (2i, 2i + 1), and otherwise (i, n / 2 + i).
    interleaved: bool = False

    def infer(self, x: Value, cos: Value, sin: Value) -> TensorType:
        require_same_dtype(x, cos, sin)
        require(x.rank >= cos.rank >= 1, f"angles of {cos.type} do not fit an input of {x.type}")
        *leading, turned = same_shape(cos.shape, sin.shape, "the cosines and the sines")
        features = x.shape[-1]
        require(
            isinstance(features, int) and turned in range(2, features + 1, 2),
            f"{turned} of {features} features cannot be turned in pairs",
        )
        broadcast(x.shape[:-1], tuple(leading))
        return x.type


@dataclass(frozen=True)
class CacheUpdate(Composite):
    """The cache, with the update written along `axis` from the position `start` on.

    `start` is an int32 scalar, or has one position for each index of the first axis. A start at
    which the update would not fit is moved until it does.
    """

    axis: int

    def infer(self, cache: Value, update: Value, start: Value) -> TensorType:
        require_same_dtype(cache, update)
        same_shape(
            replaced(cache.shape, self.axis),
            replaced(update.shape, self.axis),
            "the cache and the update",
        )
        room, length = cache.shape[self.axis], update.shape[self.axis]
        if isinstance(room, int) and isinstance(length, int):
            require(length <= room, f"{length} positions do not fit into a cache of {room}")
        require(start.dtype is DType.INT32, f"the start must be int32, not {start.dtype}")
        if start.rank:
            require(self.axis != 0, "an update along the first axis has only one start")
            same_shape(start.shape, cache.shape[:1], "the starts and the batch")
        return cache.type
