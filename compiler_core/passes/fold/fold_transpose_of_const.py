from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.ir.sharing import Freedom
from compiler_core.passes.analysis.matching import refusal_to_copy
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.Transpose)
def fold_transpose_of_const(node: Node, edit: Rewriter) -> Declined | None:
    """Store a constant in the layout in which it is used.

    For example, a TensorFlow kernel becomes a TFLite one:

        transpose(const HWIO)  →  const OHWI
    """
    assert isinstance(node.op, ops.Transpose)
    (constant,), quantization = node.inputs, node.output.type.quantization
    if constant.data is None:
        return None
    if quantization != constant.type.quantization or (quantization and quantization.per_channel):
        return Declined("the constant is quantized per channel, or changes its scale")
    if refusal := refusal_to_copy(Freedom.REARRANGE, constant):
        return refusal

    edit.replace(node.output, edit.constant(node.op.evaluate(constant.data), quantization))
    return None
