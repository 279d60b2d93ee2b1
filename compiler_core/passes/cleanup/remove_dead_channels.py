import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Operand, Value
from compiler_core.ir.tracing import trace_channels
from compiler_core.passes.analysis.channels import Reader, Signal, followed, magnitudes
from compiler_core.passes.analysis.matching import MAX_PRODUCTS, activation_of, float_weights
from compiler_core.rewrite import Declined, Phase, Rewriter, rule

# Half of float32's last bit.
_ROUNDING = 2.0**-24
# Far below any weight that training keeps. Relative to its layer would not do: a few huge weights,
# as in a mask, would make all others look dead.
_FAINT = 2.0**-40


@rule(ops.Conv2D, ops.FullyConnected, phase=Phase.FINISH)
def remove_dead_channels(node: Node, edit: Rewriter) -> Declined | None:
    """Remove the channels whose weights training has decayed to nothing, or pruning has zeroed.
    Each is a constant, which moves into the bias of the layers that read it.

    They go only if their weights are below 2⁻⁴⁰ and, from every input channel to every channel of
    those layers, they together carry less than float32's rounding of the other weights.

        conv(relu(conv(x, [w; 0], [a; k])), [v, u], b)  →  conv(relu(conv(x, w, a)), v, b + u·k⁺)
    """
    kernel = node.inputs[1].data
    if kernel is None or kernel.dtype != np.float32 or not kernel.size:
        return None
    if not _is_faint(kernel[..., :1]).any() or not (faint := _is_faint(kernel)).any():
        return None
    if isinstance(constants := float_weights(node), Declined):
        return constants
    if isinstance(node.op, ops.Conv2D) and kernel.shape[3] != node.inputs[0].shape[3]:
        return Declined("it is grouped")
    bias = constants[1]
    level = activation_of(node).apply(bias.astype(np.float64))
    region = followed(node.output, Signal(level, np.ones_like(level), np.zeros_like(level)))
    if isinstance(region, Declined):
        return region
    steps, readers = region
    # Only these inputs reach a faint channel: none, if pruning has zeroed them.
    reaching = kernel[faint].reshape(-1, kernel.shape[-1]).any(0)
    if int(reaching.sum()) * len(kernel) * sum(len(r.weights) for r in readers) > MAX_PRODUCTS:
        return Declined("weighing its faint channels would take too long")
    gains = magnitudes(kernel[..., reaching])
    dead = faint & (sum(_shares(reader, gains) for reader in readers) < _ROUNDING / faint.sum())
    dead[0] &= not dead.all()
    if not dead.any():
        return Declined("its faint channels matter to a layer that reads them")

    kept, parts = np.flatnonzero(~dead), dict[Value, Value]()

    def narrow(old: Node, *inputs: Operand) -> None:
        part = parts[old.output] = edit.variant(old, inputs=inputs).output
        part.name = old.output.name
        trace_channels(part, old.output, kept.tolist())

    narrow(node, node.inputs[0], kernel[kept], bias[kept])
    for step, per_channel in steps:
        settings = [array[..., kept] for array in per_channel] or step.inputs[1:]
        narrow(step, parts[step.inputs[0]], *settings)
    for reader in readers:
        moved = reader.weights[..., dead] * reader.signal.level[dead]
        new_bias = (reader.bias + moved.reshape(len(moved), -1).sum(1)).astype(np.float32)
        x = parts[reader.node.inputs[0]]
        edit.rebuild(reader.node, inputs=[x, reader.weights[..., kept], new_bias])
    return None


def _is_faint(kernel: Array) -> Array:
    return np.asarray((np.abs(kernel) < _FAINT).reshape(len(kernel), -1).all(1))


def _shares(reader: Reader, gains: Array) -> Array:
    """Each channel's part in what an input adds to an output of the reader, summed over all pairs.

    What does not depend on the input counts as one more input, and includes the reader's bias.
    """
    signal, reads = reader.signal, magnitudes(reader.weights)
    varying = np.column_stack([gains * signal.gain[:, None], signal.border])
    totals = reads @ varying
    totals[:, -1] += reads @ np.abs(signal.level) + np.abs(reader.bias)
    inverses = np.divide(1, totals, np.zeros_like(totals), where=totals != 0)
    return np.asarray(((reads.T @ inverses) * varying).sum(1))
