"""Reads a program's JSON, in the schema of `torch._export.serde`. Its text stays text."""

import re
from typing import Any

import torch

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.pytorch.archive import Archive, damaged, expecting_the_schema
from compiler_core.importers.pytorch.output_names import output_names
from compiler_core.importers.pytorch.program import (
    Body,
    Call,
    Foreign,
    Meta,
    OpenSize,
    Program,
    Ref,
)
from compiler_core.uploads.limits import Limits

_DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    10: torch.complex64,
    11: torch.complex128,
    12: torch.bool,
    13: torch.bfloat16,
    28: torch.uint16,
    34: torch.uint32,
}
_MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
_STRIDED = 7
_NUMBERS = {"as_int": int, "as_float": float, "as_bool": bool}
# Each runs its graph once, in a mode that makes no difference to inference in float32.
_WRAPPERS = ("higher_order.wrap_with_autocast", "higher_order.wrap_with_set_grad_enabled")
_STORED = ("parameter", "buffer", "tensor_constant")
_FRAME = re.compile(r'File "([^"\n]{1,400})", line (\d{1,9})')


def read_program(archive: Archive, limits: Limits) -> Program:
    with expecting_the_schema():
        module = archive.program["graph_module"]
        body = _Reader(limits).body(module["graph"])
        stored, inputs = _inputs(body, module["signature"]["input_specs"])
        positions = _user_outputs(body, module["signature"]["output_specs"], stored)
        names = output_names(module["module_call_graph"], [body.outputs[at] for at in positions])
        ranges = {
            symbol: (int(bounds["min_val"] or 0), bounds["max_val"] and int(bounds["max_val"]))
            for symbol, bounds in archive.program["range_constraints"].items()
        }
        guards = [_text(text) for text in archive.program.get("guards_code", ())]
        outputs = {name: positions[at] for name, at in names}
        return Program(body, stored, inputs, outputs, ranges, guards)


def read_meta(stated: Any, name: str) -> Meta:
    if stated["dtype"] not in _DTYPES or stated["layout"] != _STRIDED:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The tensor {name!r} is sparse, or of a type that TFLite cannot compute with, such as "
            "float8. Make it a dense float32 tensor, and export again.",
        )
    sizes, strides = (tuple(map(_size, stated[field])) for field in ("sizes", "strides"))
    if len(sizes) != len(strides) or any(isinstance(size, int) and size < 0 for size in sizes):
        raise damaged(f"the tensor {name!r} has sizes that no tensor can have")
    return Meta(_DTYPES[stated["dtype"]], sizes, strides, _size(stated["storage_offset"]))


def _size(stated: Any) -> int | OpenSize:
    match stated:
        case {"as_int": int(size)}:
            return size
        case {"as_expr": {"expr_str": str(text), "hint": {"as_int": int(example)}}}:
            return OpenSize(text, example)
    return OpenSize(_text(stated["as_expr"]["expr_str"]), None)


def _text(stated: Any) -> str:
    if not isinstance(stated, str):
        raise TypeError(f"a {type(stated).__name__} stands for a name")
    stated.encode()  # JSON can spell half a character, which no file could hold.
    return stated


def _inputs(body: Body, specs: Any) -> tuple[dict[str, str], list[str]]:
    stored, inputs = {}, []
    for name, spec in zip(body.inputs, specs, strict=True):
        ((kind, details),) = spec.items()
        if kind == "custom_obj":
            raise CompileError(
                ErrorCode.UNSAFE_MODEL,
                "The program holds a pickled object, which can run code and is never loaded. "
                "Export a model that keeps only tensors.",
            )
        if name is not None and kind in _STORED:
            stored[name] = _text(details[f"{kind}_name"])
        elif name is not None and kind == "user_input":
            inputs.append(name)
    return stored, inputs


def _user_outputs(body: Body, specs: Any, stored: dict[str, str]) -> list[int]:
    """A functional program gives its buffers' new values as outputs. They become copies."""
    placeholders = {own_name: name for name, own_name in stored.items()}
    positions = []
    for position, (output, spec) in enumerate(zip(body.outputs, specs, strict=True)):
        ((kind, details),) = spec.items()
        if kind == "user_output":
            positions.append(position)
        elif kind.endswith("_mutation"):
            name = _text(details[kind.replace("_mutation", "_name")])
            target = name if kind == "user_input_mutation" else placeholders[name]
            body.metas[result := f"{target}/updated"] = body.metas[target]
            arguments = {"self": Ref(target), "src": output}
            body.calls.append(Call("aten.copy_.default", arguments, [result], name))
        elif kind != "token":
            raise CompileError(
                ErrorCode.UNSUPPORTED_MODEL,
                "The program computes a loss and gradients. Export the model's forward pass alone.",
            )
    return positions


class _Reader:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._nodes = limits, 0

    def body(self, graph: Any) -> Body:
        body = Body([_name_of(slot) for slot in graph["inputs"]])
        names = {name: Ref(name) for name in body.inputs if name is not None}
        for name in names.keys() & graph["tensor_values"].keys():
            body.metas[name] = read_meta(graph["tensor_values"][name], name)
        body.outputs = self._append(body, graph, names, prefix="")
        return body

    def _append(self, body: Body, graph: Any, names: dict[str, Any], prefix: str) -> list[Any]:
        """Add the graph's nodes, and return its outputs. `names` holds what its own stand for."""
        self._nodes += len(graph["nodes"])
        self._limits.check_nodes(self._nodes)
        for index, node in enumerate(graph["nodes"]):
            operator = _text(node["target"]).removeprefix("torch.ops.")
            results = [name for output in node["outputs"] for name in _names_in(output)]
            if not names.keys().isdisjoint(results):
                raise damaged(f"{results[0]!r} is computed twice")
            if operator in _WRAPPERS:
                outputs = self._unwrap(body, node, names, f"{prefix}{index}/")
                names |= {name: x for name, x in zip(results, outputs, strict=False) if name}
                continue
            arguments = {
                _text(given["name"]) or str(position): self._argument(given["arg"], names)
                for position, given in enumerate(node["inputs"])
            }
            for name in filter(None, results):
                names[name] = Ref(prefix + name)
                if name in graph["tensor_values"]:
                    body.metas[prefix + name] = read_meta(graph["tensor_values"][name], name)
            label = _label(node["metadata"], next(filter(None, results), operator))
            own = [name and prefix + name for name in results]
            body.calls.append(Call(operator, arguments, own, label, _line(node["metadata"])))
        return [self._argument(output, names) for output in graph["outputs"]]

    def _unwrap(self, body: Body, node: Any, names: dict[str, Any], prefix: str) -> list[Any]:
        given = [each["arg"] for each in node["inputs"]]
        at = ["as_graph" in argument for argument in given].index(True)
        graph = given[at]["as_graph"]["graph"]
        operands = [self._argument(argument, names) for argument in given[at + 1 :]]
        pairs = zip(map(_name_of, graph["inputs"]), operands, strict=True)
        return self._append(body, graph, {name: x for name, x in pairs if name}, prefix)

    def _argument(self, argument: Any, names: dict[str, Any]) -> Any:
        if (name := _name_of(argument)) is not None:
            if name not in names:
                raise damaged(f"nothing computes {name!r}")
            return names[name]
        ((kind, content),) = argument.items()
        match kind:
            case "as_none":
                return None
            case "as_int" | "as_float" | "as_bool":
                return _NUMBERS[kind](content)
            case "as_string":
                return _text(content)
            case "as_complex":
                return complex(content["real"], content["imag"])
            case "as_scalar_type" if content in _DTYPES:
                return _DTYPES[content]
            case "as_memory_format":
                return _MEMORY_FORMATS[content]
            case "as_layout" if content == _STRIDED:
                return torch.strided
            case "as_device":
                return torch.device("cpu")
            case "as_graph":
                return self.body(content["graph"])
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._argument(content, names)
            case "as_ints" | "as_floats" | "as_bools" | "as_tensors" | "as_optional_tensors":
                return [self._argument({kind[:-1]: item}, names) for item in content]
            case "as_sym_ints" | "as_sym_floats" | "as_sym_bools":
                return [self._argument(item, names) for item in content]
        return Foreign(kind)


def _name_of(argument: Any) -> str | None:
    match argument:
        case {"as_tensor": {"name": name}} | {"as_name": name} | {"as_token": {"name": name}}:
            return _text(name)
        case {"as_sym_int": inner} | {"as_sym_float": inner} | {"as_sym_bool": inner}:
            return _name_of(inner)
    return None


def _names_in(output: Any) -> list[str | None]:
    if "as_tensors" in output:
        return [_text(tensor["name"]) for tensor in output["as_tensors"]]
    return [_name_of(item) for item in output.get("as_sym_ints", [output])]


def _label(metadata: Any, name: str) -> str:
    """The stack has "key,path,class" for each module, the innermost last."""
    innermost = _text(metadata.get("nn_module_stack", "")).rpartition(";")[2].split(",")
    path = innermost[1] if len(innermost) > 2 else ""
    return f"{path[:200]}/{name}" if path else name


def _line(metadata: Any) -> str:
    """The innermost frame outside PyTorch's own layers."""
    frames = _FRAME.findall(_text(metadata.get("stack_trace", "")).replace("\\", "/"))
    own = [(file, line) for file, line in frames if "/torch/" not in file] or frames
    return ":".join(own[-1]).rpartition("/")[2] if own else ""
