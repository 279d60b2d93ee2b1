"""Matrix products."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import scaled
from compiler_core.nn.einsum import einsum
from compiler_core.ops.compose import cast


@lowers("MatMul")
def matmul(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    return matrix_product(build, a, b)


def matrix_product(build: Builder, a: Value, b: Value) -> Value:
    """NumPy's matmul: a vector stands for one row on the left, or one column on the right."""
    left = build(ops.ExpandDims(0), a) if a.rank == 1 else a
    right = build(ops.ExpandDims(1), b) if b.rank == 1 else b
    result = build(ops.BatchMatMul(), left, right)
    added = tuple(axis for axis, side in ((-2, a), (-1, b)) if side.rank == 1)
    return build(ops.Squeeze(added), result) if added else result


@lowers("Gemm")
def gemm(build: Builder, node: OnnxNode, a: Value, b: Value, c: Value | None = None) -> Value:
    alpha, beta = node["alpha"], node["beta"]
    rows = build(ops.ExpandDims(0), a) if a.rank == 1 else a
    op = ops.BatchMatMul(bool(node["transA"]) and a.rank > 1, bool(node["transB"]))
    result = build(ops.Squeeze((0,)), build(op, rows, b)) if a.rank == 1 else build(op, rows, b)
    dtype = a.dtype if alpha == beta == 1 else DType.FLOAT32
    result = scaled(build, cast(build, result, dtype), alpha)
    if c is not None and beta != 0:
        result = build(ops.Add(), result, scaled(build, cast(build, c, dtype), beta))
    return cast(build, result, a.dtype)


@lowers("Einsum")
def einstein_sum(build: Builder, node: OnnxNode, *operands: Value) -> Value:
    return einsum(build, node["equation"], operands)
