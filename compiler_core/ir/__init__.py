"""The one intermediate representation that every stage reads and writes."""

from compiler_core.ir.builder import Builder, Operand
from compiler_core.ir.dims import Dim, Dims, Symbol, is_static, product, unknown
from compiler_core.ir.graph import ABSENT, Graph, Node, Origin, Use, Value
from compiler_core.ir.module import Module, Signature, SizeRange
from compiler_core.ir.op import Builtin, Op, ShapeError
from compiler_core.ir.source_tensor import SourceTensor
from compiler_core.ir.traits import Trait
from compiler_core.ir.types import Array, Blocks, DType, Quantization, TensorType

__all__ = [
    "ABSENT",
    "Array",
    "Blocks",
    "Builder",
    "Builtin",
    "DType",
    "Dim",
    "Dims",
    "Graph",
    "Module",
    "Node",
    "Op",
    "Operand",
    "Origin",
    "Quantization",
    "ShapeError",
    "Signature",
    "SizeRange",
    "SourceTensor",
    "Symbol",
    "TensorType",
    "Trait",
    "Use",
    "Value",
    "is_static",
    "product",
    "unknown",
]
