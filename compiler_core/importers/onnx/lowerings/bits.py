"""Bitwise operators. TFLite has XOR alone, up to 32 bits, and the rest follow from it."""

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import formulas


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def bitwise(build: Builder, node: OnnxNode, *inputs: Value) -> Value:
    return formulas.bitwise(build, node.op, *inputs)
