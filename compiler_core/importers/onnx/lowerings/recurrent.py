"""RNN, GRU and LSTM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler_core import ops
from compiler_core.importers.onnx.lowerings.table import lowers
from compiler_core.importers.onnx.nodes import OnnxNode
from compiler_core.ir import Builder, ShapeError, Value
from compiler_core.nn import rnn
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose
from compiler_core.ops.rules import require_rank

# For each activation, the defaults of the alpha and beta that it takes.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    "relu": (),
    "tanh": (),
    "sigmoid": (),
    "softplus": (),
    "softsign": (),
    "elu": (1.0,),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "affine": (1.0, 0.0),
    "scaledtanh": (1.0, 1.0),
}
_DEFAULT_GATES = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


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
    batch_axis = 0 if node.get("layout") else 1
    x = compose.move_axis(build, x, batch_axis, 1)
    runs = []
    for side, cell in enumerate(_cells(node)):
        own = _weights(build, side, weights, recurrence, bias, peepholes)
        initial = [initial_h, initial_c][: cell.state_count]
        states = [state and _of_side(build, state, side, 1 - batch_axis) for state in initial]
        outputs, finals = rnn.recurrent(build, cell, x, own, states, lengths)
        if lengths is not None and not rnn.are_all_whole(lengths, x):
            # An empty sequence ends in zeros, whatever state it began with.
            is_empty = build(ops.Equal(), build(ops.ExpandDims(1), lengths), 0)
            finals = [build(ops.Select(), is_empty, 0, state) for state in finals]
        runs.append([outputs, *finals])
    history, *final_states = zip(*runs, strict=True)
    stacked = compose.move_axis(build, _stack(build, history, 1), 2, 2 * batch_axis)
    return [stacked, *(_stack(build, final, 1 - batch_axis) for final in final_states)]


def _cells(node: OnnxNode) -> Iterator[ops.Recurrent]:
    """One for each direction."""
    if (directions := _DIRECTIONS.get(node["direction"])) is None:
        raise Unsupported(f"the direction {node['direction']!r}")
    count = len(_DEFAULT_GATES[node.op])
    functions = list(_gate_functions(node, len(directions)))
    if len(functions) < count * len(directions):
        raise ShapeError(f"it needs {count} activations for each direction")
    for side, backwards in enumerate(directions):
        cell = _cell(node, functions[side * count : (side + 1) * count])
        yield replace(cell, backwards=backwards, clip=node.get("clip"))


def _cell(node: OnnxNode, functions: Sequence[ops.GateFunction]) -> ops.Recurrent:
    if node.op == "RNN":
        return ops.Rnn(state_activation=functions[0])
    if node.op == "GRU":
        return ops.Gru(
            gate_order="zrn",
            resets_after_product=bool(node["linear_before_reset"]),
            gate_activation=functions[0],
            state_activation=functions[1],
        )
    return ops.Lstm(
        gate_order="iofg",
        couples_gates=bool(node["input_forget"]),
        gate_activation=functions[0],
        state_activation=functions[1],
        output_activation=functions[2],
    )


def _gate_functions(node: OnnxNode, directions: int) -> Iterator[ops.GateFunction]:
    given = [iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in node.get("activations") or _DEFAULT_GATES[node.op] * directions:
        if (defaults := _PARAMETERS.get(name.lower())) is None:
            raise Unsupported(f"the activation {name!r}")
        yield ops.GateFunction(name.lower(), tuple(map(next, given, defaults)))


def _weights(
    build: Builder,
    side: int,
    weights: Value,
    recurrence: Value,
    bias: Value | None,
    peepholes: Value | None,
) -> rnn.Weights:
    own = rnn.Weights(_of_side(build, weights, side), _of_side(build, recurrence, side))
    if bias is not None:
        for_input, for_state = build.node(ops.Split(0, 2), [_of_side(build, bias, side)]).outputs
        own = replace(own, input_bias=for_input, state_bias=for_state)
    if peepholes is not None:
        rows = compose.reshape(build, _of_side(build, peepholes, side), [3, -1])
        own = replace(own, peepholes=rows)
    return own


def _of_side(build: Builder, x: Value, side: int, axis: int = 0) -> Value:
    if x.data is not None and axis == 0:
        return build.constant(x.data[side])
    if x.shape[axis] == 1:
        return build(ops.Squeeze((axis,)), x)
    return build(ops.Gather(axis), x, build.ints(side))


def _stack(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    return build(ops.Pack(axis) if len(parts) > 1 else ops.ExpandDims(axis), *parts)
