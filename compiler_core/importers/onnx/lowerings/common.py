"""Pieces that several families of lowerings share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.registry import Unsupported, known_ints
from compiler_core.ir import Dim, ShapeError, Value
from compiler_core.ops.compose import Size, element, int32, reshape, transpose
from compiler_core.ops.rules import dims_in


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def ints_of(node: OnnxNode, name: str, given: Value | None) -> tuple[int, ...] | None:
    """Integers that older opsets hold in an attribute, and newer ones in an input."""
    if given is not None:
        return known_ints(given, name)
    return None if (stated := node.get(name)) is None else tuple(stated)


def fixed(dim: Dim, what: str) -> int:
    if not isinstance(dim, int):
        raise Unsupported(f"{what} of open size (pin it with `input_shapes`)")
    return dim


def items_of(build: Build, vector: Value) -> list[Size]:
    """A shape-like tensor's elements: numbers where they are known, else int32 scalars."""
    vector = vector if vector.rank == 1 else reshape(build, vector, [-1])
    fixed(vector.shape[0], "a list of sizes")
    narrow = int32(build, vector)
    return [
        int(np.clip(dim, -(2**31), 2**31 - 1))
        if isinstance(dim, int)
        else element(build, narrow, at)
        for at, dim in enumerate(dims_in(vector))
    ]


def as_scalar(build: Build, x: Value) -> Value:
    return build.constant(x.known.reshape(())) if x.known is not None else reshape(build, x, [])


def permuted(build: Build, weights: Value, perm: Sequence[int]) -> Value:
    """A transpose that stored weights take in place, so that quantized ones stay quantized."""
    if weights.data is not None:
        scales = weights.type.quantization
        if scales and scales.per_channel:
            scales = replace(scales, axis=list(perm).index(scales.axis))
        return build.constant(weights.data.transpose(perm), scales)
    if (stored := _stored_form(weights)) is not None:
        return build(ops.Dequantize(), permuted(build, stored, perm))
    return transpose(build, weights, perm)


def with_new_axis(build: Build, weights: Value, axis: int) -> Value:
    """ExpandDims, in place as `permuted` is."""
    if weights.data is not None:
        scales = weights.type.quantization
        if scales and scales.per_channel and scales.axis >= axis:
            scales = replace(scales, axis=scales.axis + 1)
        return build.constant(np.expand_dims(weights.data, axis), scales)
    if (stored := _stored_form(weights)) is not None:
        return build(ops.Dequantize(), with_new_axis(build, stored, axis))
    return build(ops.ExpandDims(axis), weights)


def _stored_form(weights: Value) -> Value | None:
    if weights.producer is None or not isinstance(weights.op, ops.Dequantize):
        return None
    (stored,) = weights.producer.inputs
    return stored if stored.data is not None else None


def per_channel(build: Build, values: Value, rank: int, axis: int = 1) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    shape = [-1] + [1] * (rank - axis - 1)
    if values.data is not None:
        return build.constant(values.data.reshape(shape))
    return build(ops.Reshape(), values, build.ints(shape))
