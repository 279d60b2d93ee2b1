"""Matrix products and attention."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.common import size_of, typed
from compiler_core.importers.pytorch.lowerings.table import lowers, lowers_by_position
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.attention import attention
from compiler_core.nn.einsum import einsum
from compiler_core.nn.matmul import gemm, matmul
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.nn.sizes import positions
from compiler_core.ops import compose


@lowers("linear")
def linear(build: Builder, node: TorchNode, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2:
        return gemm(build, x, weight, bias, transpose_b=True)
    result = matmul(build, x, weight)
    return result if bias is None else build(ops.Add(), result, bias)


@lowers("matmul", "mm", "bmm", "mv", "dot")
def matrix_product(
    build: Builder,
    node: TorchNode,
    x: Value,
    other: Value | None = None,
    mat2: Value | None = None,
    vec: Value | None = None,
    tensor: Value | None = None,
) -> Value:
    """Each schema has another name for the second factor."""
    (right,) = filter(None, (other, mat2, vec, tensor))
    return matmul(build, x, right)


@lowers("addmm")
def add_product(
    build: Builder, node: TorchNode, x: Value, mat1: Value, mat2: Value, beta: float, alpha: float
) -> Value:
    return gemm(build, mat1, mat2, x, alpha=alpha, beta=beta)


@lowers("baddbmm")
def add_batched_product(
    build: Builder,
    node: TorchNode,
    x: Value,
    batch1: Value,
    batch2: Value,
    beta: float,
    alpha: float,
) -> Value:
    return gemm(build, batch1, batch2, x, alpha=alpha, beta=beta)


@lowers("_grouped_mm")
@lowers_by_position("transformers.grouped_mm_fallback.default")
def grouped_product(
    build: Builder, node: TorchNode, x: Value, mat2: Value, offs: Value | None
) -> Value:
    """A mixture of experts: the rows are sorted by expert, and `offs` has where each one's end."""
    if offs is None or (x.rank, mat2.rank) != (2, 3):
        raise Unsupported("other than rows and a stack of matrices")
    rows, count = size_of(build, x, 0), fixed(mat2.shape[0], "a stack")
    numbers = build(ops.ExpandDims(1), positions(build, rows))
    is_past = build(ops.GreaterEqual(), numbers, typed(build, offs, DType.INT32))
    passed = build(ops.Sum((1,), keep_dims=True), typed(build, is_past, DType.INT32))
    experts = build(ops.Squeeze((1,)), build(ops.Minimum(), passed, count - 1))
    if isinstance(rows, int) and rows <= count:  # A few rows read their own matrices.
        own = matmul(build, build(ops.ExpandDims(1), x), build(ops.Gather(), mat2, experts))
        result = build(ops.Squeeze((1,)), own)
    else:  # Every expert takes every row, which keeps all sizes apart from the data.
        by_row = compose.transpose(build, matmul(build, x, mat2), [1, 0, 2])
        result = build(ops.Gather(1, batch_dims=1), by_row, experts)
    return build(ops.Select(), build(ops.Less(), passed, count), result, 0)


@lowers("outer")
def outer(build: Builder, node: TorchNode, x: Value, vec2: Value) -> Value:
    column = build(ops.ExpandDims(1), typed(build, x, node.dtype))
    return build(ops.Mul(), column, typed(build, vec2, node.dtype))


@lowers("einsum")
def einstein_sum(
    build: Builder, node: TorchNode, equation: str, tensors: Sequence[Value], path: object
) -> Value:
    return einsum(build, equation, [typed(build, x, node.dtype) for x in tensors])


@lowers("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
def scaled_dot_product_attention(
    build: Builder,
    node: TorchNode,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: Value | float | None,
    enable_gqa: bool = False,
) -> Value:
    if scale is None and isinstance(features := size_of(build, query, -1), Value):
        scale = build(ops.Rsqrt(), typed(build, features, DType.FLOAT32))
    if isinstance(scale, Value):
        query, scale = build(ops.Mul(), query, typed(build, scale, query.dtype)), 1.0
    mask = attn_mask and _before_broadcast(attn_mask)
    return attention(build, query, key, value, mask, causal=is_causal, scale=scale)


def _before_broadcast(mask: Value) -> Value | None:
    """Attention broadcasts its mask by itself, and needs none that hides nothing."""
    while mask.producer and isinstance(mask.op, ops.BroadcastTo):
        mask = mask.producer.inputs[0]
    if mask.known is not None and (mask.known == (mask.dtype is DType.BOOL)).all():
        return None
    return mask
