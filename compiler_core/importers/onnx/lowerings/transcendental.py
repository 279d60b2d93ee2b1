"""Functions that TFLite lacks, from those that it has, in forms that stay accurate near 0."""

from compiler_core.importers.formulas import FORMULAS
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Value


@lowers(*FORMULAS)
def by_formula(build: Build, node: OnnxNode, x: Value) -> Value:
    return FORMULAS[node.op](build, x)
