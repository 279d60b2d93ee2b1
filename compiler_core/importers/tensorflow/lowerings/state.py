"""Variables, and random numbers."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.tensorflow.items import Item, Variable, tensor_of
from compiler_core.importers.tensorflow.lowerings.table import lowers, lowers_items
from compiler_core.importers.tensorflow.nodes import TfNode
from compiler_core.ir import Builder, DType, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose

RANDOM = frozenset({"RandomUniform", "RandomStandardNormal", "RandomUniformInt", "Multinomial"})
_UPDATES = {"AssignAdd": ops.Add(), "AssignSub": ops.Sub()}


@lowers("ReadVariableOp")
def read_variable(b: Builder, node: TfNode, value: Value) -> Value:
    return value


@lowers("VariableShape")
def variable_shape(b: Builder, node: TfNode, value: Value) -> Value:
    return b(ops.Shape(node.dtype("out_type")), value)


@lowers_items("Assign", "AssignAdd", "AssignSub")
@lowers_items("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign(b: Builder, node: TfNode, variable: Item, item: Item) -> Sequence[Item]:
    if not isinstance(variable, Variable):
        raise Unsupported("a variable that is chosen at run time")
    x = tensor_of(b, item)
    if update := _UPDATES.get(node.op.removesuffix("VariableOp")):
        x = b(update, variable.read(b), x)
    if not x.type.agrees_with(variable.type):
        raise Unsupported(f"{x.type} for a variable that holds {variable.type}")
    variable.write(b, x)
    return [] if node.op.endswith("VariableOp") else [x]


@lowers("RandomUniform", "RandomStandardNormal")
def draw(b: Builder, node: TfNode, shape: Value) -> Value:
    dtype = node.dtype("dtype")
    if dtype is not DType.FLOAT32:
        raise Unsupported(f"{dtype} numbers")
    kind = ops.RandomUniform if node.op == "RandomUniform" else ops.RandomStandardNormal
    return b(kind(node["seed"], node["seed2"]), compose.int32(b, shape))


@lowers("RandomUniformInt")
def draw_integers(b: Builder, node: TfNode, shape: Value, low: Value, high: Value) -> Value:
    span = b(ops.Sub(), high, low)
    if span.known is not None and span.known > 2**16:
        raise Unsupported("more than 65,536 values, which float32 cannot draw evenly")
    share = b(ops.RandomUniform(node["seed"], node["seed2"]), compose.int32(b, shape))
    steps = b(ops.Mul(), share, compose.cast(b, span, DType.FLOAT32))
    return b(ops.Add(), compose.cast(b, steps, low.dtype), low)


@lowers("Multinomial")
def draw_classes(b: Builder, node: TfNode, logits: Value, count: Value) -> Value:
    return b(
        ops.Multinomial(node["seed"], node["seed2"], node.dtype("output_dtype")), logits, count
    )
