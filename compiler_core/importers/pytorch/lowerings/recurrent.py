"""Stacks of recurrent layers."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.importers.pytorch.lowerings.slices import select
from compiler_core.importers.pytorch.lowerings.table import lowers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.ir import Builder, Value
from compiler_core.nn import rnn
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose

_CELLS: dict[str, ops.Recurrent] = {
    "gru": ops.Gru(),
    "lstm": ops.Lstm(),
    "rnn_relu": ops.Rnn(state_activation=ops.GateFunction("relu")),
    "rnn_tanh": ops.Rnn(),
}


@lowers(*(f"{name}:input" for name in _CELLS))
def recurrent(
    build: Builder,
    node: TorchNode,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    """Each state is [layers · directions, batch, units], and the weights come in that order."""
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(params) != num_layers * directions * each:
        raise Unsupported("projections")
    weights = [rnn.Weights(*params[at : at + each]) for at in range(0, len(params), each)]
    stacks = [hx] if isinstance(hx, Value) else hx
    states = [[_state(build, node, stack, at) for stack in stacks] for at in range(len(weights))]
    cell, finals = _CELLS[node.name], []
    x = compose.transpose(build, x, [1, 0, 2]) if batch_first else x
    for at in range(0, len(weights), directions):
        if bidirectional:
            x, last = rnn.bidirectional(build, cell, x, weights[at : at + 2], states[at : at + 2])
        else:
            x, *last = rnn.recurrent(build, cell, x, weights[at], states[at])
        finals += last
    x = compose.transpose(build, x, [1, 0, 2]) if batch_first else x
    return [x, *(build(ops.Pack(), *kind) for kind in zip(*finals, strict=True))]


def _state(build: Builder, node: TorchNode, stack: Value, at: int) -> Value | None:
    """None for the zeros that PyTorch makes where the caller gives no state."""
    is_filled = stack.producer and isinstance(stack.op, ops.Fill)
    elements = stack.producer.inputs[1].known if stack.producer and is_filled else stack.known
    return (
        None if elements is not None and not elements.any() else select(build, node, stack, 0, at)
    )
