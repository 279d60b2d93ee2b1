"""Functions that TFLite lacks, from those that it has, in forms that stay accurate near 0."""

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.formulas import FORMULAS


@lowers(*FORMULAS)
def by_formula(build: Builder, node: OnnxNode, x: Value) -> Value:
    return FORMULAS[node.op](build, x)
