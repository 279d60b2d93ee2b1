"""RNN, GRU and LSTM. Short sequences are unrolled, and others become a loop.

TFLite's fused LSTM keeps its state from one call to the next, which ONNX's does not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, Value
from compiler_core.nn.activations import clipped_line, scaled, scaled_elu
from compiler_core.nn.loops import counted_loop, stacking_loop
from compiler_core.nn.refusal import Unsupported, fixed
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank

_MAX_UNROLLED = 16

Gate = Callable[[Builder, Value], Value]
# For each activation, the defaults of the alpha and beta that it takes, and its formula.
_ACTIVATIONS: dict[str, tuple[tuple[float, ...], Callable[..., Value]]] = {
    "relu": ((), lambda build, x: build(ops.Relu(), x)),
    "tanh": ((), lambda build, x: build(ops.Tanh(), x)),
    "sigmoid": ((), lambda build, x: build(ops.Logistic(), x)),
    "softplus": ((), compose.softplus),
    "softsign": ((), lambda b, x: b(ops.Div(), x, b(ops.Add(), b(ops.Abs(), x), 1))),
    "elu": ((1.0,), scaled_elu),
    "leakyrelu": ((0.01,), lambda build, x, alpha: build(ops.LeakyRelu(alpha), x)),
    "thresholdedrelu": ((1.0,), lambda b, x, t: b(ops.Select(), b(ops.Greater(), x, t), x, 0)),
    "hardsigmoid": ((0.2, 0.5), clipped_line),
    "affine": ((1.0, 0.0), lambda b, x, alpha, beta: b(ops.Add(), scaled(b, x, alpha), beta)),
    "scaledtanh": ((1.0, 1.0), lambda b, x, a, k: scaled(b, b(ops.Tanh(), scaled(b, x, k)), a)),
}
_DEFAULT_GATES = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _gates(node: OnnxNode, directions: int) -> Iterator[Gate]:
    given = [iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")]

    def gate(name: str) -> Gate:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name!r}")
        defaults, formula = _ACTIVATIONS[name.lower()]
        parameters = list(map(next, given, defaults))
        return lambda build, x: formula(build, x, *parameters)

    return map(gate, node.get("activations") or _DEFAULT_GATES[node.op] * directions)


def _parts(build: Builder, x: Value, count: int) -> Sequence[Value]:
    return build.node(ops.Split(-1, count), [x]).outputs


def _project(build: Builder, x: Value, weights: Value) -> Value:
    return build(ops.BatchMatMul(adj_y=True), x, weights)


@dataclass(frozen=True)
class _Cell:
    """One direction. A step takes the input's share of the gates, the states and the weights."""

    node: OnnxNode
    gates: list[Gate]

    def gate(self, build: Builder, index: int, x: Value) -> Value:
        if (limit := self.node.get("clip")) is not None:
            x = build(ops.Minimum(), build(ops.Maximum(), x, -limit), limit)
        return self.gates[index](build, x)

    def step(
        self, build: Builder, x: Value, states: list[Value], weights: list[Value]
    ) -> list[Value]:
        if self.node.op == "GRU":
            return [self._gru(build, x, *states, *weights)]
        total = build(ops.Add(), x, _project(build, states[0], weights[0]))
        if self.node.op == "LSTM":
            return self._lstm(build, total, states[1], weights[1:])
        return [self.gate(build, 0, total)]

    def _gru(self, build: Builder, x: Value, h: Value, weights: Value, bias: Value) -> Value:
        x_update, x_reset, x_new = _parts(build, x, 3)
        own = build(ops.Add(), _project(build, h, weights), bias)
        h_update, h_reset, h_new = _parts(build, own, 3)
        update = self.gate(build, 0, build(ops.Add(), x_update, h_update))
        reset = self.gate(build, 0, build(ops.Add(), x_reset, h_reset))
        if self.node["linear_before_reset"]:
            h_new = build(ops.Mul(), reset, h_new)
        else:
            last = {0: slice(2 * fixed(h.shape[1], "a state"), None)}
            weights, bias = (compose.slice_axes(build, part, last) for part in (weights, bias))
            h_new = build(ops.Add(), _project(build, build(ops.Mul(), reset, h), weights), bias)
        new = self.gate(build, 1, build(ops.Add(), x_new, h_new))
        return build(ops.Add(), new, build(ops.Mul(), update, build(ops.Sub(), h, new)))

    def _lstm(self, build: Builder, total: Value, c: Value, peepholes: list[Value]) -> list[Value]:
        *totals, candidate = _parts(build, total, 4)

        def opening(index: int, cell: Value) -> Value:
            """The gates are input, output and forget, in this order."""
            seen = totals[index]
            if peepholes:
                seen = build(ops.Add(), seen, build(ops.Mul(), cell, peepholes[index]))
            return self.gate(build, 0, seen)

        admit = opening(0, c)
        keep = build(ops.Sub(), 1, admit) if self.node["input_forget"] else opening(2, c)
        admitted = build(ops.Mul(), admit, self.gate(build, 1, candidate))
        c = build(ops.Add(), build(ops.Mul(), keep, c), admitted)
        return [build(ops.Mul(), opening(1, c), self.gates[2](build, c)), c]


@lowers("RNN", "GRU", "LSTM")
def recurrent(
    build: Builder,
    node: OnnxNode,
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
) -> list[Value]:
    node.ignore("hidden_size")  # It repeats the weights' shape.
    require_rank(x, 3, "input")
    if (directions := _DIRECTIONS.get(node["direction"])) is None:
        raise Unsupported(f"the direction {node['direction']!r}")
    batch_axis = 0 if node.get("layout") else 1
    x, gates = compose.move_axis(build, x, batch_axis, 1), _gates(node, len(directions))
    if (
        lengths is not None
        and lengths.content is not None
        and set(lengths.content.flat) == {x.shape[0]}
    ):
        lengths = None
    size = [compose.size_of(build, x, 1), fixed(recurrence.shape[-1], "a state")]
    zeros = build(ops.Fill(), compose.vector(build, size), build.like(x, 0))
    initial = [initial_h, initial_c][: 2 if node.op == "LSTM" else 1]

    runs = []
    for side, backwards in enumerate(directions):
        cell = _Cell(node, [gate for _, gate in zip(_DEFAULT_GATES[node.op], gates, strict=False)])
        shares = _project(build, x, _of_side(build, weights, side))
        shared = [_of_side(build, recurrence, side)]
        if bias is not None:
            for_input, for_state = _parts(build, _of_side(build, bias, side), 2)
            if node.op == "GRU":
                shared.append(for_state)
            else:
                for_input = build(ops.Add(), for_input, for_state)
            shares = build(ops.Add(), shares, for_input)
        elif node.op == "GRU":
            shared.append(build.like(x, [0] * fixed(shares.shape[-1], "a state")))
        if peepholes is not None:
            shared += _parts(build, _of_side(build, peepholes, side), 3)
        states = [zeros if s is None else _of_side(build, s, side, 1 - batch_axis) for s in initial]
        runs.append(_run(build, cell, shares, states, shared, lengths, backwards))
    history, *finals = zip(*runs, strict=True)
    stacked = compose.move_axis(build, _stack(build, history, 1), 2, 2 * batch_axis)
    return [stacked, *(_stack(build, final, 1 - batch_axis) for final in finals)]


def _of_side(build: Builder, x: Value, side: int, axis: int = 0) -> Value:
    if x.data is not None and axis == 0:
        return build.constant(x.data[side])
    if x.shape[axis] == 1:
        return build(ops.Squeeze((axis,)), x)
    return build(ops.Gather(axis), x, build.ints(side))


def _stack(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    return build(ops.Pack(axis) if len(parts) > 1 else ops.ExpandDims(axis), *parts)


def _run(
    build: Builder,
    cell: _Cell,
    shares: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    backwards: bool,
) -> list[Value]:
    """The hidden state of every step, if the node gives it, and then the final states."""
    shared = weights if lengths is None else [*weights, build(ops.ExpandDims(1), lengths)]

    def step(
        inner: Builder, time: Value, x: Value, old: list[Value], views: list[Value]
    ) -> list[Value]:
        new = cell.step(inner, x, old, views[: len(weights)])
        if lengths is None:
            return [new[0], *new]
        # Past a sequence's end, its state stands still and its output is zero.
        live = inner(ops.Less(), time, views[-1])
        kept = [inner(ops.Select(), live, *pair) for pair in zip(new, old, strict=True)]
        return [inner(ops.Select(), live, new[0], 0), *kept]

    def body(inner: Builder, carried: list[Value], views: list[Value]) -> list[Value]:
        (number, *old), (sequence, last, *rest) = carried, views
        time = inner(ops.Sub(), last, number) if backwards else number
        output, *new = step(inner, time, inner(ops.Gather(), sequence, time), old, rest)
        return [*new, output] if cell.node.wants(0) else new

    steps = shares.shape[0]
    if isinstance(steps, int) and 0 < steps <= _MAX_UNROLLED:
        items = (
            build.node(ops.Unpack(0, steps), [shares]).outputs
            if steps > 1
            else [_of_side(build, shares, 0)]
        )
        outputs = list(items)
        for at in reversed(range(steps)) if backwards else range(steps):
            outputs[at], *states = step(build, build.ints(at), items[at], states, shared)
        history = _stack(build, outputs, 0)
    else:
        count = compose.size_of(build, shares, 0)
        views = [shares, build(ops.Sub(), compose.scalar(build, count), 1), *shared]
        if cell.node.wants(0):
            *states, history = stacking_loop(build, count, states, views, body)
            history = build(ops.Reverse((0,)), history) if backwards else history
        else:
            states = counted_loop(build, compose.scalar(build, count), states, views, body)
            history = _stack(build, states[:1], 0)
    if lengths is not None:  # An empty sequence ends in zeros, whatever state it began with.
        is_empty = build(ops.Equal(), shared[-1], 0)
        states = [build(ops.Select(), is_empty, 0, state) for state in states]
    return [history, *states]
