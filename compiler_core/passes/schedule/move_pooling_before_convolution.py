from dataclasses import replace

from compiler_core import ops
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import activation_of, is_float, is_pointwise, producer
from compiler_core.passes.analysis.rounding import refusal_to_round
from compiler_core.rewrite import Declined, Rewriter, rule


@rule(ops.AveragePool2D, ops.Mean)
def move_pooling_before_convolution(node: Node, edit: Rewriter) -> Declined | None:
    """Average before a 1×1 convolution instead of after it, so that it has fewer pixels to do.

    average_pool(conv1×1(x))  →  conv1×1(average_pool(x))
    """
    op, (result,) = node.op, node.inputs
    layer = producer(result, ops.Conv2D)
    if layer is None or not is_pointwise(layer):
        return None
    if isinstance(op, ops.Mean) and not (op.keep_dims and 3 not in op.axes):
        return None
    if activation_of(layer):
        return Declined("an activation lies between them")
    if len(result.uses) > 1:
        return Declined(f"the result of {layer} is also used elsewhere")
    if not all(map(is_float, (result, layer.inputs[1]))):
        return Declined("the tensors are quantized, and would round differently")
    if isinstance(op, ops.Pool2D) and op.stride == (1, 1) and op.padding is ops.Padding.SAME:
        return Declined("the pool leaves as many pixels")
    if refusal := refusal_to_round(node.output):
        return refusal

    assert isinstance(layer.op, ops.Conv2D)
    plain = replace(op, activation=ops.Activation.NONE) if isinstance(op, ops.Pool2D) else op
    inputs = [edit(plain, layer.inputs[0]), *layer.inputs[1:]]
    moved = edit.variant(layer, replace(layer.op, activation=activation_of(node)), inputs)
    edit.replace(node.output, moved.output)
    return None
