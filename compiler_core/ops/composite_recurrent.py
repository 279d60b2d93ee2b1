"""Recurrent layers, as composite operators. Each node runs in one direction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from compiler_core.ir import DType, TensorType, Trait, Value
from compiler_core.ops.composite import Composite
from compiler_core.ops.rules import require, require_rank, require_same_dtype, same_dim, same_shape


class GateFunction(NamedTuple):
    """An activation inside a cell. `decompositions/recurrent_cells.py` has each formula."""

    name: str
    parameters: tuple[float, ...] = ()


_SIGMOID, _TANH = GateFunction("sigmoid"), GateFunction("tanh")


class RecurrentInputs(NamedTuple):
    # [steps, batch, features]
    x: Value
    # [gates · units, features] and [gates · units, units]
    input_weights: Value
    state_weights: Value
    # Both [gates · units]
    input_bias: Value
    state_bias: Value
    # Each [batch, units]: the hidden state, and for an LSTM then the cell state.
    states: Sequence[Value]
    # int32 [batch]. Past a sequence's end, its state stands still and its output is zero.
    lengths: Value | None
    # An LSTM's, [3, units]: what the input, output and forget gates see of the cell state.
    peepholes: Value | None


@dataclass(frozen=True, kw_only=True)
class Recurrent(Composite):
    """Gives every step's hidden state, as [steps, batch, units], and then the final states."""

    # From the last step to the first. The outputs keep the input's order.
    backwards: bool = False
    # What a gate's activation is given is clamped to ± this.
    clip: float | None = None
    has_lengths: bool = False
    # Of the new hidden state, or of an LSTM's candidate for the cell state.
    state_activation: GateFunction = _TANH

    traits = Trait.SUMS_PRODUCTS
    gate_count: ClassVar[int] = 1
    state_count: ClassVar[int] = 1

    def named(self, inputs: Sequence[Value]) -> RecurrentInputs:
        """A node's inputs are these in a row, without those that it lacks."""
        x, input_weights, state_weights, input_bias, state_bias, *rest = inputs
        states, optional = rest[: self.state_count], iter(rest[self.state_count :])
        lengths = next(optional) if self.has_lengths else None
        weights = input_weights, state_weights, input_bias, state_bias
        return RecurrentInputs(x, *weights, states, lengths, next(optional, None))

    def infer(self, *inputs: Value) -> list[TensorType]:
        given = self.named(inputs)
        weights = given.input_weights, given.state_weights, given.input_bias, given.state_bias
        require_same_dtype(given.x, *weights, *given.states)
        require_rank(given.x, 3, "input")
        require_rank(given.state_weights, 2, "state's weights")
        (steps, batch, features), units = given.x.shape, given.state_weights.shape[1]
        require(isinstance(units, int), "the number of units must be known at compile time")
        rows = self.gate_count * units
        same_shape(given.input_weights.shape, (rows, features), "the input and its weights")
        same_dim(given.state_weights.shape[0], rows, "the gates and the state's weights")
        for bias in (given.input_bias, given.state_bias):
            same_shape(bias.shape, (rows,), "the gates and their bias")
        for state in given.states:
            batch, _ = same_shape((batch, units), state.shape, "the state and its initial value")
        if given.lengths is not None:
            require(given.lengths.dtype is DType.INT32, "the lengths must be int32")
            same_shape(given.lengths.shape, (batch,), "the lengths and the batch")
        if given.peepholes is not None:
            same_shape(given.peepholes.shape, (3, units), "the gates and their peepholes")
        final = given.x.type.with_shape((batch, units))
        return [final.with_shape((steps, batch, units)), *[final] * self.state_count]

    def macs(self, inputs: Sequence[tuple[int, ...]], output: tuple[int, ...]) -> int:
        return math.prod(output[:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


class Rnn(Recurrent):
    """h = activation(W · x + R · h + biases)"""


@dataclass(frozen=True, kw_only=True)
class Gru(Recurrent):
    """h = (1 - z) · n + z · h, with an update gate z, a reset gate r and a new state n."""

    # The order of the gates in the weights.
    gate_order: Literal["rzn", "zrn"] = "rzn"
    # n sees r · (R · h + bias), and otherwise R · (r · h) + bias.
    resets_after_product: bool = True
    gate_activation: GateFunction = _SIGMOID

    gate_count = 3


@dataclass(frozen=True, kw_only=True)
class Lstm(Recurrent):
    """c = f · c + i · g and h = o · tanh(c), with input, forget and output gates."""

    # The order of the gates and the candidate g in the weights.
    gate_order: Literal["ifgo", "iofg", "igfo"] = "ifgo"
    # f is 1 - i.
    couples_gates: bool = False
    gate_activation: GateFunction = _SIGMOID
    output_activation: GateFunction = _TANH

    gate_count = 4
    state_count = 2
