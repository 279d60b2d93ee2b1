"""What the GPU needs that one node does not show."""

from dataclasses import replace

from compiler_core import ops
from compiler_core.decompositions.isolating import isolate_from_inputs
from compiler_core.decompositions.operands import static_shape
from compiler_core.devices.gpu.merges import merged_inputs
from compiler_core.devices.gpu.refusals import refusal
from compiler_core.ir import Node, Op
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Reshape)
def merge_reshapes(node: Node, edit: Rewriter) -> Declined | None:
    """Two reshapes are one. So a tensor of rank 5 between two decompositions is never made."""
    (x, shape), y = node.inputs, node.output
    if shape.data is None or not y.type.is_static or y.rank == 0:
        return None
    if x.producer and isinstance(x.op, ops.Reshape):
        first = x.producer.inputs[0]
        if first.type.quantization == y.type.quantization:
            edit.rebuild(node, inputs=[first, edit.ints(static_shape(y))])
    elif x.type == y.type and y not in edit.graph.outputs:
        edit.replace(y, x)
    return None


@rule(Op, phase=Phase.FINISH)
def isolate_at_borders(node: Node, edit: Rewriter) -> Declined | None:
    """A tensor that the CPU reads too is an output of the GPU's part, and must not be merged away.
    Once any operator is refused, any other may end up on the CPU."""
    if any(len(x.users) > 1 for x in merged_inputs(node)):
        if isolate_at_borders not in edit.sweep_memo:
            edit.sweep_memo[isolate_at_borders] = any(map(refusal, edit.graph))
        if edit.sweep_memo[isolate_at_borders]:
            return isolate_from_inputs.apply(node, edit)
    return None


@rule(ops.ReadVariable, ops.AssignVariable)
def store_scalars_as_vectors(node: Node, edit: Rewriter) -> Declined | None:
    """LiteRT takes a scalar variable for one of unknown shape, and then delegates nothing."""
    handle, *assigned = node.inputs
    (value,) = assigned or node.outputs
    if value.rank or not value.type.ranked:
        return None
    if assigned:
        edit.rebuild(node, inputs=[handle, edit(ops.Reshape(), value, edit.ints([1]))])
    else:
        vector = ops.ReadVariable(replace(value.type, shape=(1,)))
        edit.replace(value, edit(ops.Reshape(), edit(vector, handle), edit.ints([])))
        edit.remove(node)
    return None
