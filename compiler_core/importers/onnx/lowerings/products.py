"""Matrix products."""

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.einsum import einsum
from compiler_core.nn.matmul import gemm, matmul


@lowers("MatMul")
def matrix_product(build: Builder, node: OnnxNode, a: Value, b: Value) -> Value:
    return matmul(build, a, b)


@lowers("Gemm")
def general_product(
    build: Builder, node: OnnxNode, a: Value, b: Value, c: Value | None = None
) -> Value:
    return gemm(
        build,
        a,
        b,
        c,
        alpha=node["alpha"],
        beta=node["beta"],
        transpose_a=bool(node["transA"]),
        transpose_b=bool(node["transB"]),
    )


@lowers("Einsum")
def einstein_sum(build: Builder, node: OnnxNode, *operands: Value) -> Value:
    return einsum(build, node["equation"], operands)
