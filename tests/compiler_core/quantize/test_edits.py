"""The quantizer edits only through the rewriter. `tests.helpers.quantizing.quantize` also checks,
for every model, that the log accounts for each node of the result."""

import ast
from pathlib import Path

import pytest

import compiler_core.quantize
from compiler_core import ops
from tests.helpers.nets import BATCH, Net
from tests.helpers.quantizing import NO_BUDGET, noise, quantize

_EDITS = {"set_input", "add_node", "remove_node", "add_input", "add_output", "Builder", "Rewriter"}
_STRUCTURE = {"op", "type", "inputs", "outputs", "data", "content", "producer", "uses", "place"}
_LIST_EDITS = {"append", "extend", "insert", "pop", "remove", "clear"}
# Their `outputs` are not a node's.
_OTHER_OWNERS = {"self", "section"}


def is_structure(expression):
    if not isinstance(expression, ast.Attribute) or expression.attr not in _STRUCTURE:
        return False
    return ast.unparse(expression.value) not in _OTHER_OWNERS


def direct_edits(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func).rsplit(".")[-1]
            if name in _EDITS or (name in _LIST_EDITS and is_structure(node.func.value)):
                yield ast.unparse(node)
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
            if is_structure(target):
                yield ast.unparse(node)


def test_only_the_journal_can_change_a_graph():
    files = Path(compiler_core.quantize.__file__).parent.rglob("*.py")
    found = [(file.name, edit) for file in files for edit in direct_edits(file.read_text())]
    assert found == [("journal.py", "Rewriter(graph)")]


@pytest.mark.parametrize(
    "line",
    ["node.op = op", "a.type, b = c", "node.inputs[0] = x", "n.inputs.append(x)", "Builder(graph)"],
)
def test_a_direct_edit_is_found(line):
    assert list(direct_edits(line))


def test_the_log_shows_each_layer_once_however_many_candidates_were_built(tmp_path):
    net = Net()
    hidden = net(ops.FullyConnected(), net.input(BATCH, 8), net.weights(8, 8))
    module = net.module(net(ops.Tanh(), hidden))

    result = quantize(module, tmp_path, noise(module, 20), mode="int8", **NO_BUDGET)

    events = [e for e in result.log.events if (e["pass"], e["event"]) == ("int8", "rewrote")]
    assert [[node["op"] for node in event["after"]] for event in events] == [
        ["Quantize", "FullyConnected", "Dequantize"],
        ["Tanh", "Dequantize"],
    ]
