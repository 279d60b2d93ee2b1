"""A PyTorch module or exported program in memory, as a .pt2 file that a job can read.

The file also holds the example and, for a module, what the module gave for it. The job checks the
artifact against those, so the caller needs no LiteRT.
"""

import inspect
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


class TorchModule(Protocol):
    """An `nn.Module` or an `ExportedProgram`."""

    def named_buffers(self, *arguments: Any, **options: Any) -> Any: ...


@dataclass(frozen=True)
class ModuleCall:
    """A module, and how to export it."""

    module: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    dynamic_shapes: Any


def is_torch_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_exported_program(model: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


def is_torch_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def call_of(module: Any, example_inputs: Any, dynamic_shapes: Any) -> ModuleCall:
    if isinstance(module, sys.modules["torch"].jit.ScriptModule):
        raise TypeError(
            "`torch.export` takes no TorchScript module. Give the `nn.Module` that it was made "
            "from, or convert it: `from torch._export.converter import TS2EPConverter`, then give "
            "`TS2EPConverter(scripted, (example,)).convert()`."
        )
    if example_inputs is None:
        raise TypeError(
            "A PyTorch module needs `example_inputs`: a tensor, a tuple of arguments, or a dict "
            "of keyword arguments."
        )
    if isinstance(example_inputs, Mapping):
        call = ModuleCall(module, (), dict(example_inputs), dynamic_shapes)
    else:
        is_several = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs) if is_several else (example_inputs,)
        call = ModuleCall(module, arguments, {}, dynamic_shapes)
    _check_arguments(call)
    return call


def _check_arguments(call: ModuleCall) -> None:
    parameters = inspect.signature(call.module.forward)
    try:
        parameters.bind(*call.arguments, **call.keywords)
    except TypeError as error:
        raise TypeError(
            f"`example_inputs` does not suit the module's `forward{parameters}`: {error}. Give a "
            "tuple of its arguments, or a dict of them by name."
        ) from None


def save_module(call: ModuleCall, folder: Path) -> Path:
    program = sys.modules["torch"].export.export(
        call.module, call.arguments, call.keywords, dynamic_shapes=call.dynamic_shapes
    )
    path = save_program(program, folder)
    _append(path, "output", _live_results(call))
    return path


def save_program(program: Any, folder: Path) -> Path:
    export, path = sys.modules["torch"].export, folder / "model.pt2"
    with _with_plain_tuples(program):
        export.save(program, path)
    if program.example_inputs is not None:
        kinds = export.graph_signature
        specs = program.graph_signature.input_specs
        slots = [spec.arg for spec in specs if spec.kind is kinds.InputKind.USER_INPUT]
        given = zip(
            slots, program.call_spec.in_spec.flatten_up_to(program.example_inputs), strict=True
        )
        _append(
            path, "input", [x for slot, x in given if not isinstance(slot, kinds.ConstantArgument)]
        )
    return path


def to_numpy(tensor: Any) -> Any:
    """NumPy has no bfloat16."""
    is_bfloat16 = tensor.dtype is sys.modules["torch"].bfloat16
    return (tensor.float() if is_bfloat16 else tensor).numpy(force=True)


def _live_results(call: ModuleCall) -> list[Any]:
    torch = sys.modules["torch"]
    trees = torch.utils._pytree
    given = call.arguments, call.keywords
    arguments, keywords = trees.tree_map_only(torch.Tensor, torch.clone, given)
    with torch.no_grad(), _without_fast_path(), _buffers_restored(call.module):
        results = trees.tree_leaves(call.module(*arguments, **keywords))
        return [torch.as_tensor(y).clone() for y in results if not isinstance(y, str | None)]


@contextmanager
def _with_plain_tuples(program: Any) -> Iterator[None]:
    """PyTorch cannot save a program that returns a named tuple, such as that of `topk`."""
    trees, signature = sys.modules["torch"].utils._pytree, program.module_call_graph[0].signature

    def is_tuple(part: Any) -> bool:
        return isinstance(part, tuple)

    def plain(part: Any) -> Any:
        if is_tuple(part):
            return tuple(map(plain, part))
        return trees.tree_map_only(tuple, plain, part, is_leaf=is_tuple)

    own = signature.out_spec
    signature.out_spec = trees.tree_structure(plain(own.unflatten(range(own.num_leaves))))
    try:
        yield
    finally:
        signature.out_spec = own


@contextmanager
def _without_fast_path() -> Iterator[None]:
    """As in an export. On it, `nn.TransformerEncoder` gives zeros at padded positions."""
    attention = sys.modules["torch"].backends.mha
    was_enabled = attention.get_fastpath_enabled()
    attention.set_fastpath_enabled(False)
    try:
        yield
    finally:
        attention.set_fastpath_enabled(was_enabled)


@contextmanager
def _buffers_restored(module: Any) -> Iterator[None]:
    """A module with state is left as the caller gave it."""
    saved = [
        (owner, name, buffer, buffer.clone())
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for owner, name, buffer, elements in saved:
            setattr(owner, name, buffer)
            if not buffer.equal(elements):  # An expanded one cannot be written, nor has it been.
                buffer.copy_(elements)


def _append(path: Path, role: str, tensors: list[Any]) -> None:
    import numpy as np

    with zipfile.ZipFile(path, "a") as archive:
        root = archive.namelist()[0].partition("/")[0]
        for position, tensor in enumerate(tensors):
            entry = zipfile.ZipInfo(f"{root}/graphkiln/{role}_{position}.npy")
            with archive.open(entry, "w", force_zip64=True) as member:
                np.save(member, to_numpy(sys.modules["torch"].as_tensor(tensor)))
