"""Operators that ONNX defines in terms of others. That definition is lowered in their place."""

from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, helper

from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.importers.onnx.outcomes import Tensor
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn.refusal import Unsupported


@lowers(
    "AffineGrid",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "HammingWindow",
    "HannWindow",
    "MeanVarianceNormalization",
    "Shrink",
    "SwiGLU",
)
def by_definition(build: Builder, node: OnnxNode, *inputs: Value | None) -> list[Tensor | None]:
    if (schema := node.schema) is None:
        raise ShapeError(f"opset {node.opset} does not have it")
    function = FunctionProto.FromString(_definition(node, inputs))
    if not function.node:
        raise Unsupported("inputs for which ONNX gives no definition")
    stated = [name for name in node.attributes if name in schema.attributes]
    node.ignore(*stated)
    arguments = {**node.defaults, **node.attributes}
    return node.scope.call(function, arguments, inputs, node.proto.output)


def _definition(node: OnnxNode, inputs: tuple[Value | None, ...]) -> bytes:
    schema: Any = node.schema
    fixed, tailored = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    version = max(
        (v for v in [*fixed, *tailored] if v <= node.opset), default=min([*fixed, *tailored])
    )
    if version in fixed:
        return bytes(schema.get_function_with_opset_version(version))
    proto = NodeProto(op_type=node.op, input=node.proto.input, output=node.proto.output)
    for name, attribute in node.attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    types = [_type_of(value).SerializeToString() for value in inputs]
    return bytes(
        schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), types
        )
    )


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype.numpy), shape)
