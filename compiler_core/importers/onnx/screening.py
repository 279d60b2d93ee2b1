"""Checks every operator, in branches and functions too, before any runtime sees the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.onnx.graphs import invalid_model, name_of, nested_nodes, operator_of
from compiler_core.importers.onnx.lowerings import LOWERINGS
from compiler_core.importers.onnx.model import FunctionKey, Model, function_key, opsets_of
from compiler_core.uploads.limits import Limits

_MAX_CALL_DEPTH = 40


@dataclass
class Census:
    # With each call of a function counted as the function's nodes.
    operators: Counter[str] = field(default_factory=Counter)
    # The nodes of each operator that has no lowering.
    unsupported: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def take_census(model: Model, limits: Limits) -> Census:
    census = Census()
    counted: dict[FunctionKey, Counter[str]] = {}

    def count(nodes: Iterable[onnx.NodeProto], calls: tuple[FunctionKey, ...]) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in nested_nodes(nodes):
            key, operator = function_key(node), operator_of(node)
            if key not in model.functions:
                total[operator] += 1
                if operator not in LOWERINGS:
                    census.unsupported[operator].append(name_of(node))
                continue
            if key in calls or len(calls) > _MAX_CALL_DEPTH:
                raise invalid_model(f"the function {operator} calls itself, or nests too deeply")
            if key not in counted:
                function = model.functions[key]
                _check_opset(model.opsets | opsets_of(function.opset_import))
                # The call itself counts, so that empty functions cannot multiply for free.
                counted[key] = count(function.node, (*calls, key)) + Counter([operator])
            total += counted[key]
        limits.check_nodes(total.total())
        return total

    _check_opset(model.opsets)
    census.operators = count(model.graph.node, ())
    return census


def _check_opset(opsets: dict[str, int]) -> None:
    newest = onnx.defs.onnx_opset_version()
    opset = opsets.get("", newest)
    if not 0 < opset <= newest:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The model uses ONNX opset {opset}, and Graphkiln reads up to {newest}. Export it "
            "with an older one.",
        )
