"""PyTorch's own decomposition of one call, as a small graph of simpler operators."""

import itertools
import logging
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table

from compiler_core.importers.pytorch.program import (
    Body,
    Call,
    Meta,
    OpenSize,
    Ref,
    leaves,
    mapped,
)
from compiler_core.importers.pytorch.schemas import Schema, schema_of
from compiler_core.ir import Dim
from compiler_core.nn.refusal import Unsupported

# A trace at open sizes holds only under the conditions that it met. They must hold at all of these.
_OTHER_SIZES = (2, 3, 7, 16, 45, 128, 1001)
_NOT_AT_OPEN_SIZES = "open sizes (pin them with `input_shapes`)"


@dataclass(frozen=True)
class Operand:
    """Stands for a tensor, or for a computed size if it has no dtype, among the arguments."""

    dtype: torch.dtype | None
    shape: tuple[Dim, ...]
    # The same sizes as the example inputs made them.
    example: tuple[int, ...]


def decompose(schema: Schema, arguments: dict[str, Any]) -> Body | None:
    """A graph whose inputs are the `Operand`s, in order. None if PyTorch has no decomposition."""
    # These take a second to import, and most models need no decomposition.
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def call(*tensors: Any) -> list[Any]:
        rest = iter(tensors)
        given = mapped(arguments, lambda x: next(rest) if isinstance(x, Operand) else x)
        return list(leaves(schema.call_functional(given)))

    sizes = ShapeEnv()
    operands = [leaf for leaf in leaves(arguments) if isinstance(leaf, Operand)]
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    with (
        FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            inputs = _fake_inputs(operands, sizes)
            traced = make_fx(call, _decompositions_of(schema), "symbolic")(*inputs)
        except MemoryError:
            raise
        except Exception:  # PyTorch has no base class for its errors.
            return None
    body = _body_of(traced)
    inner = (schema_of(each.operator) for each in body.calls)
    if any(each and each.function is schema.function for each in inner):
        return None
    if not all(_holds_at_other_sizes(guard.expr) for guard in sizes.guards):
        raise Unsupported(_NOT_AT_OPEN_SIZES)
    return body


def _decompositions_of(schema: Schema) -> dict[Any, Any]:
    """One step only, so that the parts get their own lowerings. The dispatcher adds those of
    composite operators by itself."""
    packet = getattr(torch.ops.aten, schema.name, None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return {each: decomposition_table[each] for each in overloads if each in decomposition_table}


def _fake_inputs(operands: Sequence[Operand], sizes: Any) -> list[Any]:
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    symbols: dict[Dim, Any] = {}

    def size_of(dim: Dim, example: int) -> Any:
        if not isinstance(dim, int) and dim not in symbols:
            hint, source = max(example, 2), ConstantSource(f"size{len(symbols)}")
            symbol = sizes.create_symbol(hint, source, DimDynamic.DYNAMIC)
            symbols[dim] = sizes.create_symintnode(symbol, hint=hint)
        return symbols.get(dim, dim)

    shapes = [list(map(size_of, each.shape, each.example)) for each in operands]
    return [
        shape[0] if each.dtype is None else torch.empty(shape, dtype=each.dtype)
        for each, shape in zip(operands, shapes, strict=True)
    ]


def _holds_at_other_sizes(condition: Any) -> bool:
    if getattr(condition, "rel_op", None) == "!=" and condition.rhs in (0, 1):
        return True  # PyTorch assumes that of every size, in the export too.
    symbols = sorted(condition.free_symbols, key=str)
    trials = itertools.product(_OTHER_SIZES, repeat=min(len(symbols), 2))
    return all(condition.subs(zip(symbols, itertools.cycle(trial))) for trial in trials)


def _body_of(traced: torch.fx.GraphModule) -> Body:
    body = Body([])
    names: dict[torch.fx.Node, Any] = {}

    def argument(given: Any) -> Any:
        return mapped(given, lambda x: names[x] if isinstance(x, torch.fx.Node) else x)

    for node in traced.graph.nodes:
        if node.op == "output":
            body.outputs = list(leaves(argument(node.args[0])))
        elif node.op == "get_attr":
            names[node] = getattr(traced, str(node.target))
        elif node.target is operator.getitem:
            names[node] = argument(node.args[0])[node.args[1]]
        else:
            names[node] = _results(body, node)
            if node.op == "placeholder":
                body.inputs.append(node.name)
            else:
                results = [ref and ref.name for ref in leaves(names[node])]
                body.calls.append(_call(node, argument(node.args), argument(node.kwargs), results))
    return body


def _results(body: Body, node: torch.fx.Node) -> Any:
    def named(name: str, example: Any) -> Ref | None:
        if isinstance(example, torch.Tensor):
            sizes, strides = (tuple(map(_size, each)) for each in (example.shape, example.stride()))
            body.metas[name] = Meta(example.dtype, sizes, strides, _size(example.storage_offset()))
        return None if example is None and node.op != "placeholder" else Ref(name)

    example = node.meta.get("val")
    if isinstance(example, list | tuple):
        return [named(f"{node.name}.{index}", item) for index, item in enumerate(example)]
    return named(node.name, example)


def _size(size: Any) -> int | OpenSize:
    """Without an expression: the trace's symbols are not the program's."""
    return size if isinstance(size, int) else OpenSize("", size.node.hint)


def _call(node: torch.fx.Node, given: list[Any], named: Any, results: list[str | None]) -> Call:
    function: Any = node.target
    if schema := schema_of(str(function)):
        arguments = dict(zip(schema.parameters, given, strict=False)) | named
        return Call(str(function), arguments, results, node.name)
    name = f"{function.__module__}.{function.__name__}"
    return Call(name, {str(index): x for index, x in enumerate(given)}, results, node.name)
