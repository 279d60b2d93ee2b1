"""Which of a program's tensors are the artifact's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compiler_core.importers.outline import TensorOutline
from compiler_core.importers.pytorch.aliases import Aliases, written_by
from compiler_core.importers.pytorch.program import Body, Call, Meta, Program, Ref, type_name
from compiler_core.importers.pytorch.schemas import schema_of
from compiler_core.importers.source import check_names
from compiler_core.ir import DType

# An input that is a plain integer.
_INTEGER = Meta(torch.int64, (), ())


@dataclass(frozen=True)
class Output:
    # A tensor, a size, or a plain number.
    argument: Any
    # Where the reference finds it: a position among the graph's outputs, or a tensor's name.
    source: int | str


@dataclass
class Interface:
    body: Body
    inputs: dict[str, Meta]
    outputs: dict[str, Output]
    notes: list[str] = field(default_factory=list)


def choose_interface(
    program: Program, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Interface:
    """The program's own, unless the settings name other tensors."""
    body = program.body
    own = {name: Output(body.outputs[at], at) for name, at in program.outputs.items()}
    interface = Interface(body, {}, own)
    _add_changed_inputs(interface, program)
    inner = [name for call in body.calls for name in call.results if name in body.metas]
    check_names(inputs or (), [*program.inputs, *filter(None, inner)], "inputs", "a tensor")
    check_names(outputs or (), [*own, *filter(None, inner)], "outputs", "a tensor")
    interface.inputs = {name: body.metas.get(name, _INTEGER) for name in inputs or program.inputs}
    if outputs:
        interface.body = _with_snapshots(body, [name for name in outputs if name not in own])
        interface.outputs = {
            name: own.get(name) or Output(Ref(_snapshot(name)), name) for name in outputs
        }
    return interface


def _add_changed_inputs(interface: Interface, program: Program) -> None:
    """An artifact cannot write to its caller's tensors. A cache that the program fills becomes
    an output; `x /= 255` is only a way of saving memory."""
    body, aliases = program.body, Aliases(program.body)
    returned = [aliases.canonical(x.name) for x in body.outputs if isinstance(x, Ref)]
    for name in program.inputs:
        writes = [call for call in body.calls if name in map(aliases.root, written_by(call))]
        is_given_back = any(returned_name == name for returned_name in returned)
        if not writes or is_given_back:
            continue
        if all(_is_arithmetic(call, body) for call in writes):
            interface.notes.append(
                f"The program changes its input {name!r} in place. The artifact leaves it as it is."
            )
        else:
            interface.outputs[f"{name}_updated"] = Output(Ref(name), name)
            interface.notes.append(
                f"The program writes into its input {name!r}. The artifact gives the result as "
                f"the output {f'{name}_updated'!r}."
            )


def _is_arithmetic(write: Call, body: Body) -> bool:
    if (source := write.arguments.get("src")) and write.results[0] == f"{write.reads[0]}/updated":
        write = next((call for call in body.calls if source.name in call.results), write)
    schema = schema_of(write.operator)
    overwrites = schema is None or schema.name in ("copy", "fill", "masked_fill", "where")
    return not overwrites and schema is not None and schema.has(torch.Tag.pointwise)


def _snapshot(name: str) -> str:
    return f"{name}/as computed"


def _with_snapshots(body: Body, names: Sequence[str]) -> Body:
    """An inner output is the tensor as it was computed, whatever is written into it later."""
    calls, metas = [], dict(body.metas)
    for call in body.calls:
        calls.append(call)
        for name in (name for name in names if name in call.results):
            calls.append(Call("aten.clone.default", {"self": Ref(name)}, [_snapshot(name)], name))
            metas[_snapshot(name)] = metas[name]
    return replace(body, calls=calls, metas=metas)


def interface_type(dtype: torch.dtype) -> DType:
    """NumPy has no bfloat16, so LiteRT's callers could not pass it."""
    return DType.FLOAT32 if dtype is torch.bfloat16 else DType(type_name(dtype))


def stated(name: str, meta: Meta | None) -> TensorOutline:
    if meta is None:
        return TensorOutline(name, shape=[])
    shape = [size if isinstance(size, int) else None for size in meta.sizes]
    return TensorOutline(name, type_name(meta.dtype), shape)
