"""Recurrent layers, unrolled or as a loop. One product covers the inputs of all steps.

TFLite's fused LSTM is not used: it keeps its state from one call to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler_core import ops
from compiler_core.decompositions.recurrent_cells import project, step
from compiler_core.ir import Builder, Value
from compiler_core.nn.loops import counted_loop, stacking_loop
from compiler_core.ops import compose


@dataclass(frozen=True)
class _Layer:
    op: ops.Recurrent
    x: Value
    # These make the input's share of the gates.
    input_weights: Value
    input_bias: Value
    states: list[Value]
    # What every step reads: the cell's weights, and then the lengths as a column, if any.
    shared: list[Value]

    def shares(self, build: Builder) -> Value:
        """Of all steps: [steps, batch, gates · units]."""
        return _share(build, self.x, self.input_weights, self.input_bias)

    def step(
        self, build: Builder, time: Value, x: Value, old: Sequence[Value], shared: Sequence[Value]
    ) -> list[Value]:
        """The step's output, and then the new states."""
        if not self.op.has_lengths:
            new = step(build, self.op, x, old, shared)
            return [new[0], *new]
        *weights, lengths = shared
        new = step(build, self.op, x, old, weights)
        is_live = build(ops.Less(), time, lengths)
        kept = [build(ops.Select(), is_live, *pair) for pair in zip(new, old, strict=True)]
        return [build(ops.Select(), is_live, new[0], 0), *kept]


def _layer(build: Builder, op: ops.Recurrent, inputs: Sequence[Value]) -> _Layer:
    given = op.named(inputs)
    shared, bias = [given.state_weights], given.input_bias
    if isinstance(op, ops.Gru):  # Its reset gate comes between the two biases.
        shared.append(given.state_bias)
    else:
        bias = build(ops.Add(), bias, given.state_bias)
    if given.peepholes is not None:
        shared += build.node(ops.Split(0, 3), [given.peepholes]).outputs
    if given.lengths is not None:
        shared.append(build(ops.ExpandDims(1), given.lengths))
    return _Layer(op, given.x, given.input_weights, bias, list(given.states), shared)


def _share(build: Builder, x: Value, weights: Value, bias: Value) -> Value:
    return build(ops.Add(), project(build, x, weights), bias)


def unrolled(build: Builder, op: ops.Recurrent, inputs: Sequence[Value], steps: int) -> list[Value]:
    """The operator's results, with no control flow. `steps` is the input's length."""
    layer = _layer(build, op, inputs)
    if steps == 1:
        items = [build(ops.Squeeze((0,)), layer.shares(build))]
    else:
        items = list(build.node(ops.Unpack(0, steps), [layer.shares(build)]).outputs)
    outputs, states = list(items), layer.states
    for at in reversed(range(steps)) if op.backwards else range(steps):
        outputs[at], *states = layer.step(build, build.ints(at), items[at], states, layer.shared)
    return [build(ops.Pack(0) if steps > 1 else ops.ExpandDims(0), *outputs), *states]


def looped(
    build: Builder,
    op: ops.Recurrent,
    inputs: Sequence[Value],
    gives_outputs: bool,
    projects_ahead: bool = True,
) -> list[Value | None]:
    """The operator's results, by way of WHILE. The steps' outputs are None unless asked for.

    One product for all steps is faster than one in each, but its result must be held whole.
    """
    layer = _layer(build, op, inputs)
    sequence = layer.shares(build) if projects_ahead else layer.x
    projection = [] if projects_ahead else [layer.input_weights, layer.input_bias]

    def body(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        (number, *old), (items, last, *shared) = carried, views
        time = inner(ops.Sub(), last, number) if op.backwards else number
        item = inner(ops.Gather(), items, time)
        if projection:
            weights, bias, *shared = shared
            item = _share(inner, item, weights, bias)
        output, *new = layer.step(inner, time, item, old, shared)
        return [*new, output] if gives_outputs else new

    steps = compose.size_of(build, sequence, 0)
    count = compose.scalar(build, steps)
    views = [sequence, build(ops.Sub(), count, 1), *projection, *layer.shared]
    if not gives_outputs:
        return [None, *counted_loop(build, count, layer.states, views, body)]
    *states, outputs = stacking_loop(build, steps, layer.states, views, body)
    return [build(ops.Reverse((0,)), outputs) if op.backwards else outputs, *states]
