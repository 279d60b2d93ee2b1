"""Recurrent layers: LSTM, GRU and the plain RNN, in one direction or both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank


@dataclass(frozen=True)
class Weights:
    """One direction's. The gates lie along the first axis, in the cell's `gate_order`."""

    # [gates · units, features] and [gates · units, units]
    input: Value
    state: Value
    input_bias: Value | None = None
    state_bias: Value | None = None
    # An LSTM's, [3, units], for the input, output and forget gates.
    peepholes: Value | None = None


class Run(NamedTuple):
    # Every step's hidden state: [steps, batch, units].
    outputs: Value
    # Each [batch, units]: the hidden state, and for an LSTM then the cell state.
    final_states: Sequence[Value]


def recurrent(
    build: Builder,
    cell: ops.Recurrent,
    x: Value,
    weights: Weights,
    initial_states: Sequence[Value | None] = (),
    lengths: Value | None = None,
) -> Run:
    """Run `cell`, such as `ops.Lstm()` or `ops.Gru(backwards=True)`, over [steps, batch, features].

    A state that is not given starts at zero. Past its length, a sequence's state stands still and
    its output is zero.
    """
    require_rank(x, 3, "input")
    require_rank(weights.state, 2, "state's weights")
    units = fixed(weights.state.shape[1], "a state")

    def zero_state() -> Value:
        shape = compose.vector(build, [compose.size_of(build, x, 1), units])
        return build(ops.Fill(), shape, build.like(x, 0))

    no_bias = build.like(x, np.zeros(cell.gate_count * units))
    given = [*initial_states, *[None] * (cell.state_count - len(initial_states))]
    inputs = [x, weights.input, weights.state]
    inputs += [weights.input_bias or no_bias, weights.state_bias or no_bias]
    inputs += [state or zero_state() for state in given]
    if lengths is not None and not are_all_whole(lengths, x):
        cell = replace(cell, has_lengths=True)
        inputs.append(compose.int32(build, lengths))
    if weights.peepholes is not None:
        inputs.append(weights.peepholes)
    outputs, *final_states = build.node(cell, inputs).outputs
    return Run(outputs, final_states)


def are_all_whole(lengths: Value, x: Value) -> bool:
    """Whether every sequence is known to have all the steps of x."""
    return lengths.content is not None and set(lengths.content.flat) == {x.shape[0]}


def bidirectional(
    build: Builder,
    cell: ops.Recurrent,
    x: Value,
    weights: Sequence[Weights],
    initial_states: Sequence[Sequence[Value | None]] = ((), ()),
    lengths: Value | None = None,
) -> tuple[Value, list[Sequence[Value]]]:
    """The outputs as [steps, batch, 2 · units], and each direction's final states.

    In the arguments and the results, the forward direction comes first.
    """
    runs = [
        recurrent(build, replace(cell, backwards=backwards), x, own, states, lengths)
        for backwards, own, states in zip((False, True), weights, initial_states, strict=True)
    ]
    outputs = build(ops.Concat(2), *(run.outputs for run in runs))
    return outputs, [run.final_states for run in runs]
