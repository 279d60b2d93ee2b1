"""What can be settled now that every shape is fixed, and weights that NNAPI cannot unpack."""

from typing import Any

import numpy as np

from compiler_core import ops
from compiler_core.backends.nnapi.geometry import dequantized, shape_of, size_of
from compiler_core.backends.tflite.schema import listed
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import Array, DType, Node, Op, Trait
from compiler_core.ir.evaluation import evaluate
from compiler_core.rewrite import Declined, Rewriter, rule

# A result with more elements than this beyond its inputs' is left to run time.
_MAX_GROWTH = 2**20
_SPARSE_CSR = 1


@rule(Op)
def resolve_constants(node: Node, edit: Rewriter) -> Declined | None:
    """Compute what depends on constants and shapes alone, and drop what nothing reads."""
    if node.is_unused:
        edit.remove(node)
    elif results := _results(node):
        for output, result in zip(node.outputs, results, strict=True):
            edit.replace(output, edit.constant(result, output.type.quantization))
    return None


def _results(node: Node) -> list[Array] | None:
    if not all(y.type.is_static and y.dtype.in_numpy for y in node.outputs):
        return None
    if len(known := [y.known for y in node.outputs if y.known is not None]) == len(node.outputs):
        return known
    if not (size := sum(map(size_of, node.outputs))):
        return [np.zeros(shape_of(y), y.dtype.numpy) for y in node.outputs]
    if isinstance(node.op, ops.Densify) and (sparse := node.inputs[0].sparse):
        elements = sparse.stored_bytes.view(node.output.dtype.numpy)
        return [_dense(elements, shape_of(node.output), sparse.layout)]
    arrays = [x.data for x in node.inputs if x.data is not None]
    if len(arrays) < len(node.inputs) or size > sum(a.size for a in arrays) + _MAX_GROWTH:
        return None
    if isinstance(node.op, ops.Dequantize):
        return [dequantized(arrays[0], quantization_of(node.inputs[0]))]
    moves = isinstance(node.op, ops.Reshaping | ops.Transpose | ops.BroadcastTo | ops.Slice)
    is_quantized = any(map(quantization_of, (*node.inputs, *node.outputs)))
    return evaluate(node, arrays) if node.op.can_evaluate and (moves or not is_quantized) else None


def _dense(elements: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """TFLite stores one level for each axis and each block axis, dense or as compressed rows."""
    order, blocked = listed(sparsity.traversalOrder), listed(sparsity.blockMap)
    levels: list[Array] = []
    lengths: Array
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == _SPARSE_CSR:
            lengths = np.diff(np.asarray(level.arraySegments.values, np.int64))
            indices = np.asarray(level.arrayIndices.values, np.int64)
        else:
            lengths = np.full(count, level.denseSize)
            indices = np.tile(np.arange(level.denseSize), count)
        levels, count = [*(np.repeat(outer, lengths) for outer in levels), indices], len(indices)
    place = [levels[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(blocked, len(shape)):
        at = order.index(block)
        place[axis] = place[axis] * sparsity.dimMetadata[at].denseSize + levels[at]
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(place)] = elements[:count]
    return dense


@rule(ops.Reshaping, ops.Identity)
def merge_reshapes(node: Node, edit: Rewriter) -> Declined | None:
    """Two reshapes are one, and one that changes nothing is none."""
    x, y = node.inputs[0], node.output
    if x.type == y.type:
        edit.replace(y, x)
    elif x.producer and isinstance(x.op, ops.Reshaping) and y.type.is_static:
        first = x.producer.inputs[0]
        if first.type.quantization == y.type.quantization and size_of(y):
            edit.replace(y, edit(ops.Reshape(), first, edit.ints(shape_of(y))))
    return None


@rule(ops.Linear, ops.BatchMatMul)
def dequantize_hybrid_weights(node: Node, edit: Rewriter) -> Declined | None:
    """NNAPI has no float layer with integer weights, so they become floats."""
    if is_hybrid(node):
        x, weights, *rest = node.inputs
        edit.rebuild(node, inputs=[x, edit(ops.Dequantize(), weights), *rest])
    return None


def is_hybrid(node: Node) -> bool:
    is_layer = node.op.has(Trait.SUMS_PRODUCTS)
    return is_layer and node.inputs[0].dtype is DType.FLOAT32 and node.inputs[1].dtype.is_integer
