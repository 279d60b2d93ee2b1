"""The report's `deployment`."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from compiler_core.devices.cpu import xnnpack
from compiler_core.devices.delegate_rules import (
    gpu_objections,
    nnapi_objections,
    xnnpack_objections,
)
from compiler_core.devices.old_runtimes.releases import tflite_name
from compiler_core.devices.old_runtimes.runtime import describe_runtime
from compiler_core.ir import Module, Node
from compiler_core.reporting.deployment import Delegation, Deployment, Fallback
from compiler_core.verify.running import CannotRun

Objections = Callable[[Node], Iterator[str]]


def describe_deployment(module: Module, path: Path) -> Deployment:
    """`path` is the file that `module` was written to."""
    delegates = {
        "xnnpack": _measured(module, path),
        "gpu": _predicted(module, gpu_objections),
        "nnapi": _predicted(module, nnapi_objections),
    }
    return Deployment(**describe_runtime(module, path), delegates=delegates)


def _fallback(node: Node, reason: str) -> Fallback:
    return Fallback(op=tflite_name(node), name=node.name, reason=reason)


def _predicted(module: Module, objections: Objections) -> Delegation:
    nodes = (node for graph in module.graphs for node in graph.ordered())
    fallbacks = [_fallback(n, reason) for n in nodes if (reason := next(objections(n), None))]
    return Delegation(method="predicted", fallbacks=fallbacks)


def _measured(module: Module, path: Path) -> Delegation:
    others = cache(lambda: xnnpack.Subgraphs(path))
    partitions, fallbacks = 0, []
    for index, graph in enumerate(module.graphs):
        if not (nodes := graph.ordered()):
            continue
        try:
            seen = others().observe(index) if index else xnnpack.observe(path)
        except CannotRun as error:
            reason = f"LiteRT could not prepare its graph: {error}"
            fallbacks += [_fallback(node, reason) for node in nodes]
            continue
        partitions += seen.partitions
        fallbacks += [_fallback(nodes[i], next(xnnpack_objections(nodes[i]))) for i in seen.refused]
    return Delegation(method="measured", partitions=partitions, fallbacks=fallbacks)
