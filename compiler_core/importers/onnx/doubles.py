"""float64 arithmetic on sizes, such as floor(length · 0.7), which float32 puts off by one.

Every float64 tensor is lowered in float32. One that follows from wide integers and small constants
is also computed in float64, which is used only where its last bits can decide a result. Unused
float64 values are dropped with all other dead nodes.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from compiler_core import ops
from compiler_core.importers.onnx.building import Build
from compiler_core.importers.onnx.graphs import nested_nodes
from compiler_core.importers.onnx.lowerings import LOWERINGS
from compiler_core.importers.onnx.model import Model
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.outcomes import Tensor
from compiler_core.importers.onnx.tensors import element_count, to_array
from compiler_core.ir import DType, Op, Value
from compiler_core.ir.evaluation import SMALL
from compiler_core.nn.float64 import apply_exactly
from compiler_core.ops import compose

_SMOOTH: dict[str, Op] = {
    "Abs": ops.Abs(),
    "Add": ops.Add(),
    "Div": ops.Div(),
    "Max": ops.Maximum(),
    "Min": ops.Minimum(),
    "Mul": ops.Mul(),
    "Neg": ops.Neg(),
    "Sqrt": ops.Sqrt(),
}
# A difference belongs here because it may leave nothing but the last bits.
_SENSITIVE: dict[str, Op] = {
    "Ceil": ops.Ceil(),
    "Equal": ops.Equal(),
    "Floor": ops.Floor(),
    "Greater": ops.Greater(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "Less": ops.Less(),
    "LessOrEqual": ops.LessEqual(),
    "Round": ops.Round(),
    "Sub": ops.Sub(),
}
_ARITHMETIC = _SMOOTH | _SENSITIVE
_MOVING = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def has_doubles(model: Model) -> bool:
    """Whether an input, a weight or an attribute brings in float64."""
    if any(x.type.tensor_type.elem_type == TensorProto.DOUBLE for x in model.graph.input):
        return True
    if any(array.dtype == np.float64 for array in model.weights.values()):
        return True
    bodies = [model.graph.node, *(function.node for function in model.functions.values())]
    attributes = (a for body in bodies for node in nested_nodes(body) for a in node.attribute)
    return any((a.i if a.name == "to" else a.t.data_type) == TensorProto.DOUBLE for a in attributes)


class Doubles:
    """The float64 values of one graph's tensors, by name."""

    def __init__(self, build: Build, by_name: Mapping[str, Value] | None = None) -> None:
        self._build, self._by_name = build, dict(by_name or {})

    def seen_from(self, inner: Build) -> "Doubles":
        """A branch or a loop body sees the constant ones."""
        known = {name: x.known for name, x in self._by_name.items() if x.known is not None}
        return Doubles(inner, {name: inner.constant(array) for name, array in known.items()})

    def store(self, name: str, tensor: object) -> None:
        if not isinstance(tensor, TensorProto) or tensor.data_type != TensorProto.DOUBLE:
            return
        if element_count(tensor) <= SMALL:
            self._by_name[name] = self._build.constant(to_array(tensor))

    def follow(
        self, node: OnnxNode, inputs: Sequence[Tensor | None], result: Value
    ) -> Value | None:
        """Computes the node in float64 too if it can. Returns a better result if there is one."""
        name, doubles = node.proto.output[0], [self._by_name.get(x) for x in node.proto.input]
        if node.op == "Constant":
            self.store(name, node.get("value"))
        elif node.op in ("Cast", "CastLike") and isinstance(inputs[0], Value):
            return self._cast(node, inputs[0], result.dtype, doubles)
        elif node.op in _MOVING and doubles[0] and (node.op != "Concat" or all(doubles)):
            bits = [
                self._viewed(a, DType.INT64) if a else b
                for a, b in zip(doubles, inputs, strict=True)
            ]
            moved = LOWERINGS[node.op](self._build, node, *bits)
            assert isinstance(moved, Value)
            self._by_name[name] = self._viewed(moved, DType.FLOAT64)
        elif node.op in _ARITHMETIC and all(doubles):
            exact = self._applied(_ARITHMETIC[node.op], [x for x in doubles if x])
            if exact is None or exact.dtype is DType.BOOL:
                return exact
            self._by_name[name] = exact
            if node.op in _SENSITIVE:
                return self._converted(exact, DType.FLOAT32)
        return None

    def _cast(
        self, node: OnnxNode, x: Value, to: DType, doubles: list[Value | None]
    ) -> Value | None:
        if to.is_integer:
            return doubles[0] and self._converted(doubles[0], to)
        gives_double = node["to"] == TensorProto.DOUBLE if node.op == "Cast" else bool(doubles[1])
        is_small_constant = x.known is not None and x.known.size <= SMALL
        is_exact = doubles[0] or is_small_constant or x.dtype in (DType.INT32, DType.INT64)
        if gives_double and is_exact:
            self._by_name[node.proto.output[0]] = self._converted(doubles[0] or x, DType.FLOAT64)
        return None

    def _applied(self, op: Op, doubles: list[Value]) -> Value | None:
        if len(doubles) != (2 if isinstance(op, ops.Binary) else 1):
            return None
        if any(x.known is None for x in doubles):
            return apply_exactly(self._build, op, doubles)
        with np.errstate(all="ignore"):
            return self._build.constant(op.evaluate(*(x.known for x in doubles)))

    def _converted(self, x: Value, dtype: DType) -> Value:
        converted = compose.cast(self._build, x, dtype)
        return converted if converted.known is None else self._build.constant(converted.known)

    def _viewed(self, x: Value, dtype: DType) -> Value:
        if x.known is None:
            return self._build(ops.Bitcast(dtype), x)
        return self._build.constant(x.known.view(dtype.numpy))
