"""Loops in integers, for `integer_only`.

LiteRT shows no tensor inside a loop. So calibration calls the body itself, round by round, as a
model of its own. Each float variable is then carried in one encoding, from its start to its result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from compiler_core import ops
from compiler_core.ir import Array, Graph, Module, Node, Signature, Use, Value
from compiler_core.quantize.encoding import Encoding
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.kernels import encoded_constant
from compiler_core.quantize.spec import entry_graphs, is_real
from compiler_core.quantize.trials import Bench
from compiler_core.rewrite import Rewriter
from compiler_core.verify.running import Kernels, Run, Tensors

# Of one loop, over all samples. No further sample is begun after so many.
_ENOUGH_ROUNDS = 2000


def quantizable_loops(module: Module) -> dict[Node, Graph]:
    """Each with its body, and the outer ones first. They have no state, and share no graph."""
    callers = Counter(graph for node in module.nodes() for graph in node.op.subgraphs)
    loops, graphs = {}, entry_graphs(module)
    for graph in graphs:
        for node in graph.ordered():
            is_plain = isinstance(node.op, ops.While) and not node.op.has_effects
            if is_plain and all(callers[called] == 1 for called in node.op.subgraphs):
                loops[node] = node.op.subgraphs[1]
                graphs.append(loops[node])
    return loops


def starts_loops(node: Node) -> bool:
    """Whether it only fills a variable's first value with a constant."""
    if not isinstance(node.op, ops.Fill) or node.inputs[1].data is None:
        return False
    return all(isinstance(user.op, ops.While) for user in node.output.users)


def run_rounds(
    loop: Node, starts: Iterable[Sequence[Array]], taps: Sequence[str], bench: Bench
) -> Iterator[Tensors]:
    """The body's `taps` in each round, from each of these first values."""
    condition, body = loop.op.subgraphs
    signatures = [Signature.of("body", body), Signature.of("condition", condition)]
    rounds = 0
    with bench.loaded(Module(signatures).clone()) as model:

        def call(key: str, graph: Graph, values: Sequence[Array], taps: Sequence[str]) -> Run:
            inputs = {x.name: array for x, array in zip(graph.inputs, values, strict=True)}
            return model.runner.run(key, [inputs], Kernels.BUILTIN, taps)[0]

        for values in starts:
            while call("condition", condition, values, ()).outputs[condition.output_names[0]].all():
                run = call("body", body, values, taps)
                values, rounds = [run.outputs[name] for name in body.output_names], rounds + 1
                yield run.taps
            if rounds >= _ENOUGH_ROUNDS:
                return


def carry_in_integers(
    graph: Graph, loop: Node, encoding: Callable[[Value], Encoding | None], journal: Journal
) -> None:
    """Puts conversions on both sides of the loop's borders. Lowering then does without them.

    `encoding` gives that of a variable, from the body's result for it.
    """
    condition, body = loop.op.subgraphs
    found = {slot: encoding(y) for slot, y in enumerate(body.outputs) if is_real(y)}
    forms = {slot: form for slot, form in found.items() if form}
    for inner in (condition, body):
        with journal.editing(inner, inner.sink, "carry_in_integers") as edit:
            _convert_inside(edit, forms, gives_variables=inner is body)
    with journal.editing(graph, loop, "carry_in_integers") as edit:
        starts = list(loop.inputs)
        for slot, form in forms.items():
            starts[slot] = _stored(edit, starts[slot], form)
        results = edit.node(loop.op, starts).outputs
        for slot, (old, new) in enumerate(zip(loop.outputs, results, strict=True)):
            edit.replace(old, edit(ops.Dequantize(), new) if slot in forms else new)
        edit.remove(loop)


def _convert_inside(edit: Rewriter, forms: dict[int, Encoding], gives_variables: bool) -> None:
    graph = edit.graph
    for slot, form in forms.items():
        old = graph.inputs[slot]
        is_handed_on = gives_variables and graph.outputs[slot] is old
        stored = edit.retype_input(old, form.applied_to(old.type))
        edit.replace(old, edit(ops.Dequantize(), stored))
        if gives_variables:
            result = stored if is_handed_on else _stored(edit, graph.outputs[slot], form)
            edit.redirect(Use(graph.sink, slot), result)


def _stored(edit: Rewriter, value: Value, form: Encoding) -> Value:
    if value.data is not None:
        return encoded_constant(edit, value.data, form)
    if value.producer and starts_loops(value.producer):
        shape, filling = value.producer.inputs
        return edit(ops.Fill(), shape, _stored(edit, filling, form), quantization=form.quantization)
    return edit(ops.Quantize(form.dtype), value, quantization=form.quantization)
