from compiler_core import ops
from compiler_core.decompositions.composites import loop_recurrence
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.ir import Node
from compiler_core.ir.costs import byte_size
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Recurrent, phase=Phase.DECOMPOSE, suits_integers=False)
def loop_large_recurrence(node: Node, edit: Rewriter) -> Declined | None:
    """Keep a large recurrent layer as a loop, even if it has few steps. XNNPACK keeps a copy of the
    state's weights for each unrolled step, and from 10 MB, as in 10 steps of an LSTM of 256 units,
    the copies do not stay in the cache. The knob also decides on TensorFlow's and Keras's loops.

    It is off where a loop may not run: with `min_runtime`, and for NNAPI.
    """
    assert isinstance(node.op, ops.Recurrent)
    given = node.op.named(node.inputs)
    steps = given.x.shape[0]
    if isinstance(steps, int) and is_faster_as_loop(steps, byte_size(given.state_weights)):
        return loop_recurrence.apply(node, edit)
    return None


def is_faster_as_loop(steps: int, state_weight_bytes: int) -> bool:
    copied = steps * state_weight_bytes
    return steps >= COSTS.least_looped_steps and copied >= COSTS.least_looped_bytes
