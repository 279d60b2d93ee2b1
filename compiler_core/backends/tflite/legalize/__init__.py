"""Rewrites that TFLite needs: every rule in this folder. Without them the file would not run, so
they have no knobs."""

import importlib
import pkgutil

from compiler_core import ops
from compiler_core.backends.tflite.legalize.control_flow import mark_uploaded_branches
from compiler_core.decompositions.composites import decompose_composites
from compiler_core.ir import Builder, Graph, Module, Origin
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rewrite, Rule, run_rules

_RULES = [
    item
    for found in pkgutil.iter_modules(__path__)
    for item in vars(importlib.import_module(f"{__name__}.{found.name}")).values()
    if isinstance(item, Rule)
]


def legalize(module: Module, log: PassLog) -> list[Rewrite]:
    mark_uploaded_branches(module)
    for graph in module.graphs:
        _separate_outputs(graph)
    return run_rules(module, [*_RULES, decompose_composites], log, phase="emit")


def _separate_outputs(graph: Graph) -> None:
    """A tensor has one name, so an output that is also an input or another output is copied."""
    names = {value: value.name for value in graph.inputs}
    for position, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        if names.setdefault(value, name) != name:
            build = Builder(graph, Origin(name))
            graph.sink.set_input(position, build(ops.Identity(), value))
