"""Runs a program's JSON in PyTorch, one listed operator after another.

It reads the graph and the weights by itself, and PyTorch binds the arguments and keeps track of
views and in-place writes. So a fault in the importer's reading shows as a difference.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._export.serde.schema import MemoryFormat, ScalarType

from compiler_core.importers.pytorch.allowed import allowed_function
from compiler_core.importers.pytorch.archive import Archive
from compiler_core.ir import Array

# The result of an operator that may not run, or of one that needs an input that was cut off.
SKIPPED = object()

_NARROW_FLOATS = (torch.float16, torch.bfloat16)
_SPELLINGS = {"BYTE": "uint8", "CHAR": "int8", "COMPLEXFLOAT": "cfloat", "COMPLEXDOUBLE": "cdouble"}
_FORMATS = {
    MemoryFormat.ContiguousFormat: torch.contiguous_format,
    MemoryFormat.ChannelsLast: torch.channels_last,
    MemoryFormat.ChannelsLast3d: torch.channels_last_3d,
    MemoryFormat.PreserveFormat: torch.preserve_format,
}
_CASTS = ("aten.to.", "aten.type_as.")


class Schedule:
    """A graph's JSON, with the last node that reads each tensor."""

    def __init__(self, graph: Any) -> None:
        self.nodes, self.outputs = graph["nodes"], graph["outputs"]
        self.metas = graph["tensor_values"]
        self.inputs = [next(iter(_names(slot)), "") for slot in graph["inputs"]]
        arguments = [[given["arg"] for given in node["inputs"]] for node in self.nodes]
        self.reads = [_names(each) for each in arguments]
        self.last_read = {name: at for at, names in enumerate(self.reads) for name in names}
        self.last_read |= dict.fromkeys(_names(self.outputs), len(self.nodes))
        graphs = (x["as_graph"]["graph"] for each in arguments for x in each if "as_graph" in x)
        self.called = {id(inner): Schedule(inner) for inner in graphs}


def _names(stated: Any) -> list[str]:
    """Those of the tensors and sizes in an argument."""
    if isinstance(stated, list):
        return [name for item in stated for name in _names(item)]
    if not isinstance(stated, dict) or "as_graph" in stated:
        return []
    name = stated.get("name", stated.get("as_name"))
    return _names(list(stated.values())) if name is None else [name]


def _dtype(code: int) -> torch.dtype:
    name = ScalarType(code).name
    dtype: torch.dtype = getattr(torch, _SPELLINGS.get(name, name.lower()))
    return dtype


@dataclass
class Session:
    """Consecutive calls. Weights are mapped privately, so what they write ends with the session."""

    archive: Archive
    like_artifact: bool
    taps: set[str]
    overrides: Mapping[str, Array]
    # The taps of the last call: inner tensors as they were computed, inputs as they were left.
    seen: dict[str, Any] = field(default_factory=dict)
    _given: Mapping[str, Array] = field(default_factory=dict)
    _storages: dict[str, torch.UntypedStorage] = field(default_factory=dict)
    _state: dict[str, torch.Tensor] = field(default_factory=dict)

    def call(self, graph: Schedule, inputs: Mapping[str, Array]) -> list[Any]:
        signature = self.archive.program["graph_module"]["signature"]
        self._given = {**self.overrides, **inputs}
        slots = zip(graph.inputs, signature["input_specs"], strict=True)
        arguments = {name: self._input(graph, name, spec) for name, spec in slots}
        results = self._run(graph, [arguments[name] for name in graph.inputs], prefix="")
        for spec, result in zip(signature["output_specs"], results, strict=True):
            match spec if result is not SKIPPED else None:
                case {"buffer_mutation": {"buffer_name": name}}:
                    self._stored(name).copy_(result)
                case {"parameter_mutation": {"parameter_name": name}}:
                    self._stored(name).copy_(result)
                case {"user_input_mutation": {"user_input_name": name}}:
                    arguments[name].copy_(result)
        self.seen |= {name: _loaded(x) for name, x in arguments.items() if name in self.taps}
        return results

    def _input(self, graph: Schedule, name: str, spec: Any) -> Any:
        ((kind, details),) = spec.items()
        if name in self._given:
            meta, array = graph.metas.get(name), self._given[name]
            return self._tensor_like(meta, array) if meta else array.item()
        if kind in ("parameter", "buffer", "tensor_constant"):
            # Widened parameters are made again for each use, so that they take no lasting memory.
            return partial(self._stored, details[f"{kind}_name"], keeps=kind != "parameter")
        return SKIPPED

    def _tensor_like(self, meta: Any, array: Array) -> torch.Tensor:
        """With the axes in the stated order in memory, on which a view may rely."""
        hints = [each.get("as_expr", {}).get("hint") or each for each in meta["strides"]]
        strides = [hint.get("as_int", 0) for hint in hints]
        order = sorted(range(array.ndim), key=lambda axis: -strides[axis] if all(strides) else 0)
        dtype = self._computed(_dtype(meta["dtype"]))
        blank = torch.empty_permuted(array.shape, order, dtype=dtype)
        return blank.copy_(torch.from_numpy(np.array(array)))

    def _stored(self, name: str, keeps: bool = True) -> torch.Tensor:
        if name in self._state:
            return self._state[name]
        path, meta = self.archive.payload(name)
        if (file := str(path)) not in self._storages:
            self._storages[file] = torch.UntypedStorage.from_file(file, False, path.stat().st_size)
        sizes, strides = ([n["as_int"] for n in meta[part]] for part in ("sizes", "strides"))
        whole = torch.empty(0, dtype=_dtype(meta["dtype"])).set_(self._storages[file])
        tensor = whole.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        tensor = tensor.to(self._computed(tensor.dtype))
        if keeps:
            self._state[name] = tensor
        return tensor

    def _computed(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if self.like_artifact and dtype in _NARROW_FLOATS else dtype

    def _run(self, graph: Schedule, arguments: Sequence[Any], prefix: str | None) -> list[Any]:
        """Taps and overrides start with the prefix. Branches and loops have none."""
        values = dict(zip(graph.inputs, arguments, strict=True))
        for at, (node, reads) in enumerate(zip(graph.nodes, graph.reads, strict=True)):
            names = _names(node["outputs"])
            values |= dict.fromkeys(names, SKIPPED)
            results = self._results(graph, at, values, prefix)
            for output, result in zip(node["outputs"], results, strict=False):
                items = result if isinstance(result, list | tuple) else [result]
                values.update(zip(_names(output), items, strict=False))
            for name in names if prefix is not None else ():
                values[name] = self._observed(f"{prefix}{name}", values[name], graph, name, node)
            for name in {*reads, *names}:
                if graph.last_read.get(name, at) == at:
                    del values[name]
        return [self._argument(graph, output, values) for output in graph.outputs]

    def _observed(self, key: str, result: Any, graph: Schedule, name: str, node: Any) -> Any:
        if key in self.taps:
            self.seen[key] = result.clone() if isinstance(result, torch.Tensor) else result
        if key not in self._given:
            return result
        given = self._tensor_like(graph.metas[name], self._given[key])
        is_in_place = result is not SKIPPED and node["target"].split(".")[-2].endswith("_")
        return result.copy_(given) if is_in_place else given

    def _results(
        self, graph: Schedule, at: int, values: dict[str, Any], prefix: str | None
    ) -> Sequence[Any]:
        node = graph.nodes[at]
        operator = node["target"].removeprefix("torch.ops.")
        if operator.startswith("higher_order.wrap_with_"):
            operands = [self._argument(graph, given["arg"], values) for given in node["inputs"]]
            return self._wrapped(operator, operands, None if prefix is None else f"{prefix}{at}/")
        function = self._control_flow(operator) or allowed_function(operator, self.like_artifact)
        if function is None or any(values[name] is SKIPPED for name in graph.reads[at]):
            return []
        operands = [self._argument(graph, given["arg"], values) for given in node["inputs"]]
        if not node["target"].startswith("torch.ops.") or operator.startswith("higher_order."):
            result: Any = function(*operands)
        else:
            result = function(
                **{x["name"]: y for x, y in zip(node["inputs"], operands, strict=True)}
            )
        if operator.startswith(_CASTS) and _changes_type(graph, at):
            result = result.clone()  # As it would be, were both types not widened to the same.
        is_several = isinstance(result, tuple) or operator.startswith("higher_order.")
        return result if is_several else [result]

    def _wrapped(self, operator: str, operands: list[Any], prefix: str | None) -> list[Any]:
        if operator == "higher_order.wrap_with_set_grad_enabled":
            return self._run(operands[1], operands[2:], prefix)
        _, dtype, is_enabled, _, inner, *arguments = operands
        if self.like_artifact:
            return self._run(inner, arguments, prefix)
        with torch.autocast("cpu", dtype, is_enabled):
            return self._run(inner, arguments, prefix)

    def _control_flow(self, operator: str) -> Callable[..., Any] | None:
        if operator == "higher_order.cond":
            return self._cond
        return self._while_loop if operator == "higher_order.while_loop" else None

    def _cond(self, flag: Any, then: Schedule, other: Schedule, operands: list[Any]) -> list[Any]:
        return self._run(then if flag else other, operands, None)

    def _while_loop(
        self, goes_on: Schedule, body: Schedule, carried: list[Any], others: list[Any]
    ) -> list[Any]:
        while self._run(goes_on, [*carried, *others], None)[0]:
            carried = self._run(body, [*carried, *others], None)
        return carried

    def _argument(self, graph: Schedule, stated: Any, values: dict[str, Any]) -> Any:
        if isinstance(stated, list):
            return [self._argument(graph, item, values) for item in stated]
        if not isinstance(stated, dict):
            return stated
        match stated:
            case {"name": name} | {"as_name": name}:
                return _loaded(values[name])
            case {"as_none": _}:
                return None
            case {"as_float": number}:
                return float(number)
            case {"as_complex": {"real": real, "imag": imag}}:
                return complex(real, imag)
            case {"as_scalar_type": code}:
                return self._computed(_dtype(code))
            case {"as_memory_format": code}:
                return _FORMATS[code]
            case {"as_layout": _}:
                return torch.strided
            case {"as_device": _}:
                return torch.device("cpu")
            case {"as_graph": {"graph": inner}}:
                return graph.called[id(inner)]
        (content,) = stated.values()
        return self._argument(graph, content, values)


def _loaded(value: Any) -> Any:
    return value() if isinstance(value, partial) else value


def _changes_type(graph: Schedule, at: int) -> bool:
    before, after = graph.reads[at][0], _names(graph.nodes[at]["outputs"])[0]
    return bool(graph.metas[before]["dtype"] != graph.metas[after]["dtype"])
