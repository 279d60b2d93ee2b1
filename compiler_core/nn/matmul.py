"""Matrix products. See also `einsum`."""

from compiler_core import ops
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.activations import scaled
from compiler_core.ops.compose import cast


def matmul(build: Builder, a: Value, b: Value) -> Value:
    """NumPy's matmul: a vector stands for one row on the left, or one column on the right."""
    left = build(ops.ExpandDims(0), a) if a.rank == 1 else a
    right = build(ops.ExpandDims(1), b) if b.rank == 1 else b
    result = build(ops.BatchMatMul(), left, right)
    added = tuple(axis for axis, side in ((-2, a), (-1, b)) if side.rank == 1)
    return build(ops.Squeeze(added), result) if added else result


def gemm(
    build: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    """alpha · a · b + beta · c. a may be a vector or have batch axes, and c broadcasts.

    With `transpose_b` it is a linear layer whose weights are [out, in].
    """
    if a.rank == 1:
        row = build(ops.BatchMatMul(False, transpose_b), build(ops.ExpandDims(0), a), b)
        result = build(ops.Squeeze((0,)), row)
    else:
        result = build(ops.BatchMatMul(transpose_a, transpose_b), a, b)
    dtype = a.dtype if alpha == beta == 1 else DType.FLOAT32
    result = scaled(build, cast(build, result, dtype), alpha)
    if c is not None and beta != 0:
        result = build(ops.Add(), result, scaled(build, cast(build, c, dtype), beta))
    return cast(build, result, a.dtype)
