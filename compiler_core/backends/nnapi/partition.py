"""Places each node on NNAPI or on the host, and groups them into as few subnets as possible."""

from collections import defaultdict
from dataclasses import dataclass

from compiler_core.backends.nnapi.appenders import append, refusal
from compiler_core.backends.nnapi.geometry import Unsupported
from compiler_core.backends.nnapi.host import HOST_TYPES, copy, host_calls
from compiler_core.backends.nnapi.program import Program, Subnet
from compiler_core.backends.nnapi.subnet import SubnetBuilder, like
from compiler_core.errors import ErrorCode, NodeError, listed
from compiler_core.ir import DType, Node, Signature, TensorType, Value


@dataclass(frozen=True)
class Placement:
    node: Node
    # Even stages run on the host, and odd ones are subnets.
    stage: int
    # Why it is not on NNAPI; None if it is.
    reason: str | None


def place(signature: Signature, level: int) -> list[Placement]:
    """Each node joins the earliest stage that its inputs allow.

    A subnet then follows another only if some path leaves NNAPI between them, so no order has
    fewer.
    """
    stages: dict[Node | None, int] = {None: 0}
    placements = []
    for node in signature.graph.ordered():
        reason = refusal(node, level)
        earliest = max((stages[value.producer] for value in node.inputs), default=0)
        stages[node] = earliest + (earliest % 2 == (reason is not None))
        placements.append(Placement(node, stages[node], reason))
    return placements


def build_program(signature: Signature, placements: list[Placement], level: int) -> Program:
    """Raises CompileError if some node can run on neither side."""
    stages: dict[int, list[Placement]] = defaultdict(list)
    for placement in placements:
        stages[placement.stage].append(placement)
    program = Program(level, signature.input_values, {})
    problems: dict[str, list[str]] = defaultdict(list)
    for stage, members in sorted(stages.items()):
        if stage % 2:
            program.steps.append(_subnet([member.node for member in members], level))
            continue
        for member in members:
            try:
                program.steps += host_calls(member.node)
            except Unsupported as reason:
                why = " and ".join(dict.fromkeys([str(member.reason), str(reason)]))
                problems[f"{member.node.op.name} ({why})"].append(member.node.name)
    for name, value in (*signature.input_values.items(), *signature.output_values.items()):
        if value.dtype not in HOST_TYPES:
            problems[f"{value.dtype} inputs and outputs"].append(name)
        elif not value.type.is_static and not problems:
            problems["a shape that depends on the data"].append(name)
    if problems:
        raise not_on_nnapi(problems, level)

    taken: set[Value] = set()
    for name, value in signature.output_values.items():
        # Every output has a buffer of its own, and no operand may be both input and output.
        if value.producer is None or value in taken:
            program.steps.append(copy(value, value := Value(value.type, name)))
        program.outputs[name] = value
        taken.add(value)
    return program


def not_on_nnapi(problems: dict[str, list[str]], level: int | None = None) -> NodeError:
    lines = "; ".join(f"{what} at {listed(nodes, 3)}" for what, nodes in sorted(problems.items()))
    return NodeError(
        ErrorCode.UNSUPPORTED_OPERATOR,
        f"The NNAPI target{f' at API level {level}' if level else ''} cannot run: {lines}. Use "
        "the `tflite` target. If they only prepare the inputs or finish the outputs, `inputs` and "
        "`outputs` can cut them off.",
        (node for nodes in problems.values() for node in nodes),
    )


def _subnet(nodes: list[Node], level: int) -> Subnet:
    net, inside = SubnetBuilder(level), set(nodes)
    for node in nodes:
        append(node, net)
    model = net.model
    used = set(model.operands)
    reads = {
        value: operand
        for value, operand in net.operands.items()
        if value.data is None and value.producer not in inside and operand in used
    }
    if not reads:
        # A model needs an input, so one that computes on constants is handed the first of them.
        first = model.operations[0].inputs[0]
        data = model.operands[first].value
        assert data is not None
        model.operands[first] = like(model.operands[first], data.shape)
        model.inputs = [first]
        inputs = [Value(TensorType(DType.of(data.dtype), data.shape), data=data)]
    else:
        model.inputs, inputs = [net.index(operand) for operand in reads.values()], list(reads)
    writes = [y for node in nodes for y in node.outputs if not inside.issuperset(y.users)]
    model.outputs = [net.index(net.operands[value]) for value in writes]
    return Subnet(model, inputs, writes)
