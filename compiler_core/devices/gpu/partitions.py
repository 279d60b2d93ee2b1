"""What the accelerator left to the CPU. Its log gives the count, and the reasons by operator."""

import re
from collections import Counter

from compiler_core.devices.delegates import fallback, is_constant, tflite_name
from compiler_core.devices.gpu.refusals import refusal
from compiler_core.ir import Graph, Module, Node
from compiler_core.reporting.deployment import Delegation, Fallback

_REFUSALS = re.compile(
    r"not supported by GPU delegate:\n(.*?)^(?:\d+|No) operations will run on the GPU, "
    r"and (?:the remaining|all) (\d+) operations",
    re.MULTILINE | re.DOTALL,
)
_STRANDED = "a refused operator cuts it off, and the accelerator takes only the largest part"


def measured(module: Module, log: str) -> Delegation:
    """`log` is what the accelerator printed as it loaded the module's file."""
    messages = _REFUSALS.findall(log)
    count = sum(int(number) for _, number in messages)
    lines = (line.partition(": ") for text, _ in messages for line in text.splitlines())
    reasons = {operator: reason for operator, _, reason in lines}
    refused = _refused(module, reasons)
    stranded = [node for graph in module.graphs for node in _stranded(graph, refused)]
    named = [
        *(fallback(*item) for item in refused.items()),
        *(fallback(n, _STRANDED) for n in stranded),
    ]
    unnamed = [Fallback(op="?", name="?", reason=_STRANDED)] * (count - len(named))
    return Delegation(method="measured", fallbacks=[*named, *unnamed][:count])


def _refused(module: Module, reasons: dict[str, str]) -> dict[Node, str]:
    """Of the operators in the log, those that we expected it of; failing that, all."""
    nodes = [n for graph in module.graphs for n in graph.ordered() if tflite_name(n) in reasons]
    expected = {node: found.reason for node in nodes if (found := refusal(node))}
    explained = {tflite_name(node) for node in expected}
    others = {n: reasons[tflite_name(n)] for n in nodes if tflite_name(n) not in explained}
    return expected | others


def _stranded(graph: Graph, refused: dict[Node, str]) -> list[Node]:
    """Parts take turns on the GPU and the CPU. Each node is in the first that can have it."""
    parts: dict[Node, int] = {}
    for node in graph.ordered():
        if not (node.outputs and all(map(is_constant, node.outputs))):
            part = max((parts.get(x.producer, 0) for x in node.inputs if x.producer), default=0)
            parts[node] = part + (part % 2 != (node in refused))
    sizes = Counter(part for node, part in parts.items() if node not in refused)
    largest = max(sizes, key=sizes.__getitem__, default=0)
    return [node for node, part in parts.items() if node not in refused and part != largest]
