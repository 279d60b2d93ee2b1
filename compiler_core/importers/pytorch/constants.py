"""A program's constants, and what PyTorch computes from them alone at compile time.

Exported models build their masks and position tables anew on each call, in any operator and often
in float64. Computed here, they need no lowering and lose no precision.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from compiler_core import ops
from compiler_core.importers.pytorch.program import Meta, examples, leaves, mapped
from compiler_core.importers.pytorch.schemas import Schema
from compiler_core.ir import Array, Builder, Value
from compiler_core.ir.sharing import MAX_GROWTH

# Smaller ones are gains, biases and the like, which passes fold into the layers around them.
_WORTH_HALVING = 256
# A larger result is left to the passes, or to run time.
_MAX_COMPUTED_BYTES = 2**25
# A result may always take this much of the file.
_MAX_STORED_BYTES = 2**18
# These make a large tensor from a small one in a single operator.
_REPEATING = {
    "broadcast_to", "empty", "empty_like", "expand", "expand_as", "fill", "full", "full_like",
    "new_empty", "new_full", "new_ones", "new_zeros", "ones", "ones_like", "repeat", "zeros",
    "zeros_like",
}  # fmt: skip
# They look at how the elements lie in memory, which a constant does not keep.
_STRIDED = ("as_strided", "as_strided_copy", "as_strided_scatter")
_OPEN_ON_TIES = ("argsort", "sort", "topk")


class Constants:
    def __init__(self) -> None:
        # What is known of values that have no data, or have it in less precision.
        self._tensors: dict[Value, torch.Tensor] = {}

    def stored(self, build: Builder, array: Array) -> Value:
        """As float32 if it is a float. A float16 matrix or kernel keeps its size in the file."""
        if array.dtype == np.float16 and array.ndim > 1 and array.size > _WORTH_HALVING:
            return build(ops.Dequantize(), array)
        if array.dtype.kind in "biu":
            return build.constant(array)
        with np.errstate(over="ignore"):
            kind = np.complex64 if array.dtype.kind == "c" else np.float32
            value = build.constant(array.astype(kind, copy=False))
        if array.dtype.itemsize > value.dtype.numpy.itemsize:
            self._tensors[value] = _shared_with_torch(array)
        return value

    def compute(
        self, schema: Schema, arguments: dict[str, Any], metas: Sequence[Meta]
    ) -> list[torch.Tensor] | None:
        """A call's results, if they follow from constants and are not too large."""
        is_random = schema.has(torch.Tag.nondeterministic_seeded)
        if (
            is_random
            or schema.name in (*_STRIDED, *_OPEN_ON_TIES)
            or schema.name.startswith("quantized_decomposed.")
        ):
            return None
        if not all(map(self._is_known, _values_in(arguments))):
            return None
        if not metas or _stated_bytes(metas) > _MAX_COMPUTED_BYTES:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                results = schema.call_functional(mapped(arguments, self._for_torch))
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return None  # The lowering says what is wrong, or does without.
        if "empty" in schema.name:
            results.zero_()
        return list(leaves(results))

    def keep(
        self, build: Builder, schema: Schema, arguments: dict[str, Any], results: list[torch.Tensor]
    ) -> list[Value] | None:
        """The computed results as constants, unless that would make the file much larger."""
        size = sum(result.numel() * result.element_size() for result in results)
        sources = [x for x in _values_in(arguments) if x.data is not None and not x.uses]
        replaced = sum(x.data.nbytes for x in sources if x.data is not None)
        if schema.name in _REPEATING:
            room = MAX_GROWTH
        else:
            is_view = schema.may_view and all(x.data is not None for x in _values_in(arguments))
            room = size if is_view else max(replaced, _MAX_STORED_BYTES)
        if size > room:
            return None
        return [self.stored(build, result.numpy(force=True)) for result in results]

    def remember(self, values: Sequence[Value], results: Sequence[torch.Tensor]) -> None:
        self._tensors.update(zip(values, results, strict=False))

    def _is_known(self, value: Value) -> bool:
        return value in self._tensors or value.known is not None

    def _for_torch(self, argument: Any) -> Any:
        if argument is torch.float16 or argument is torch.bfloat16:
            return torch.float32
        if not isinstance(argument, Value):
            return argument
        if argument in self._tensors:
            return self._tensors[argument]
        assert argument.known is not None
        return _shared_with_torch(argument.known)


def _values_in(arguments: dict[str, Any]) -> list[Value]:
    return [leaf for leaf in leaves(arguments) if isinstance(leaf, Value)]


def _stated_bytes(metas: Sequence[Meta]) -> int:
    """An open size is one that has been pinned, since the arguments are known."""
    return sum(math.prod(examples(meta.sizes)) * meta.dtype.itemsize for meta in metas)


def _shared_with_torch(array: Array) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # It is read-only, and only ever read.
        return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)
