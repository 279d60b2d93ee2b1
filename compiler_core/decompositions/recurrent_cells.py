"""One step of an RNN, a GRU or an LSTM."""

from collections.abc import Callable, Sequence

from compiler_core import ops
from compiler_core.ir import Builder, Value
from compiler_core.nn.activations import clipped_line, scaled, scaled_elu
from compiler_core.nn.refusal import fixed
from compiler_core.ops import compose


def _softsign(build: Builder, x: Value) -> Value:
    return build(ops.Div(), x, build(ops.Add(), build(ops.Abs(), x), 1))


def _thresholded_relu(build: Builder, x: Value, threshold: float) -> Value:
    return build(ops.Select(), build(ops.Greater(), x, threshold), x, 0)


def _affine(build: Builder, x: Value, slope: float, offset: float) -> Value:
    return build(ops.Add(), scaled(build, x, slope), offset)


def _scaled_tanh(build: Builder, x: Value, outer: float, inner: float) -> Value:
    return scaled(build, build(ops.Tanh(), scaled(build, x, inner)), outer)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "relu": lambda build, x: build(ops.Relu(), x),
    "tanh": lambda build, x: build(ops.Tanh(), x),
    "sigmoid": lambda build, x: build(ops.Logistic(), x),
    "leakyrelu": lambda build, x, slope: build(ops.LeakyRelu(slope), x),
    "softplus": compose.softplus,
    "softsign": _softsign,
    "elu": scaled_elu,
    "thresholdedrelu": _thresholded_relu,
    "hardsigmoid": clipped_line,
    "affine": _affine,
    "scaledtanh": _scaled_tanh,
}


def project(build: Builder, x: Value, weights: Value) -> Value:
    return build(ops.BatchMatMul(adj_y=True), x, weights)


def step(
    build: Builder, op: ops.Recurrent, x: Value, states: Sequence[Value], weights: Sequence[Value]
) -> list[Value]:
    """The new states. `x` is the input's share of the gates.

    `weights` are the state's, and then a GRU's state bias, or an LSTM's three peepholes if any.
    """
    if isinstance(op, ops.Gru):
        return [_gru(build, op, x, states[0], *weights)]
    total = build(ops.Add(), x, project(build, states[0], weights[0]))
    if isinstance(op, ops.Lstm):
        return _lstm(build, op, total, states[1], weights[1:])
    return [_gate(build, op, op.state_activation, total)]


def _apply(build: Builder, function: ops.GateFunction, x: Value) -> Value:
    return _FORMULAS[function.name](build, x, *function.parameters)


def _gate(build: Builder, op: ops.Recurrent, function: ops.GateFunction, x: Value) -> Value:
    if op.clip is not None:
        x = build(ops.Minimum(), build(ops.Maximum(), x, -op.clip), op.clip)
    return _apply(build, function, x)


def _by_gate(build: Builder, x: Value, order: str) -> dict[str, Value]:
    return dict(zip(order, build.node(ops.Split(-1, len(order)), [x]).outputs, strict=True))


def _gru(build: Builder, op: ops.Gru, x: Value, h: Value, weights: Value, bias: Value) -> Value:
    of_input = _by_gate(build, x, op.gate_order)
    of_state = _by_gate(build, build(ops.Add(), project(build, h, weights), bias), op.gate_order)
    update, reset = (
        _gate(build, op, op.gate_activation, build(ops.Add(), of_input[gate], of_state[gate]))
        for gate in "zr"
    )
    if op.resets_after_product:
        remembered = build(ops.Mul(), reset, of_state["n"])
    else:
        last_gate = {0: slice(2 * fixed(h.shape[1], "a state"), None)}
        weights, bias = (compose.slice_axes(build, part, last_gate) for part in (weights, bias))
        remembered = build(ops.Add(), project(build, build(ops.Mul(), reset, h), weights), bias)
    new = _gate(build, op, op.state_activation, build(ops.Add(), of_input["n"], remembered))
    return build(ops.Add(), new, build(ops.Mul(), update, build(ops.Sub(), h, new)))


def _lstm(
    build: Builder, op: ops.Lstm, total: Value, c: Value, peepholes: Sequence[Value]
) -> list[Value]:
    totals = _by_gate(build, total, op.gate_order)

    def opening(gate: str, cell: Value) -> Value:
        seen = totals[gate]
        if peepholes:
            seen = build(ops.Add(), seen, build(ops.Mul(), cell, peepholes["iof".index(gate)]))
        return _gate(build, op, op.gate_activation, seen)

    admit = opening("i", c)
    keep = build(ops.Sub(), 1, admit) if op.couples_gates else opening("f", c)
    admitted = build(ops.Mul(), admit, _gate(build, op, op.state_activation, totals["g"]))
    c = build(ops.Add(), build(ops.Mul(), keep, c), admitted)
    return [build(ops.Mul(), opening("o", c), _apply(build, op.output_activation, c)), c]
