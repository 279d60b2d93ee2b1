"""Random numbers. No two runtimes draw the same, so such a model needs `allow_unverified`."""

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops.compose import shape_of


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def draw(build: Builder, node: OnnxNode, model: Value | None = None) -> Value:
    node.ignore("dtype")  # It is some float.
    if node.get("seed") is not None:
        raise Unsupported("a seed, whose numbers LiteRT would not repeat")
    shape = build.ints(node["shape"]) if model is None else shape_of(build, model)
    if "Normal" in node.op:
        unit, width, offset = build(ops.RandomStandardNormal(), shape), node["scale"], node["mean"]
    else:
        unit, width, offset = (
            build(ops.RandomUniform(), shape),
            node["high"] - node["low"],
            node["low"],
        )
    return build(ops.Add(), build(ops.Mul(), unit, width), offset)
