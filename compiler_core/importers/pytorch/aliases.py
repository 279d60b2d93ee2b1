"""Which tensors share their elements, and which calls an output depends on.

Our graphs have no writes. So a write through a view gives a new value to the tensor that owns the
elements, its root, and every other view of that root is then taken again.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch

from compiler_core.importers.pytorch.program import Body, Call, Meta, Ref, examples
from compiler_core.importers.pytorch.schemas import Schema, schema_of

# They give their input itself, or a view of it, though their schemas do not say so.
_UNDECLARED = ("type_as", "_unsafe_view", "unsafe_split", "unsafe_chunk", "unsafe_split_with_sizes")
# Each copies where the strides or the type leave it no choice.
_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
_CONVERSIONS = ("to", "type_as", "contiguous")


class View(NamedTuple):
    parent: str
    call: Call
    # Among the call's results.
    position: int


class Aliases:
    def __init__(self, body: Body, fed: Collection[str] = ()) -> None:
        """`fed` are inner tensors that have become inputs, and so own their elements."""
        self.views: dict[str, View] = {}
        # The result of an in-place call is the very tensor that it wrote.
        self._same: dict[str, str] = {}
        self._roots: dict[str, str] = {}
        if any(map(written_by, body.calls)):
            for call in body.calls:
                self._add(call, body, fed)
        self.written_roots = {self.root(name) for call in body.calls for name in written_by(call)}

    def canonical(self, name: str) -> str:
        return self._same.get(name, name)

    def root(self, name: str) -> str:
        return self._roots.get(name, name)

    def _add(self, call: Call, body: Body, fed: Collection[str]) -> None:
        if (schema := schema_of(call.operator)) is None or not schema.parameters:
            return
        for name, target in zip(call.results, written_by(call), strict=False):
            if name and name not in fed:
                self._same[name], self._roots[name] = self.canonical(target), self.root(target)
        first = call.arguments.get(schema.parameters[0])
        if not isinstance(first, Ref) or first.name not in body.metas:
            return
        for position, name in enumerate(call.results):
            if name is None or name in fed or name not in body.metas:
                continue
            if _is_view(schema, call, body.metas[first.name], body.metas[name]):
                self.views[name] = View(self.canonical(first.name), call, position)
                self._roots[name] = self.root(first.name)


def written_by(call: Call) -> list[str]:
    schema = schema_of(call.operator)
    targets = (call.arguments.get(name) for name in (schema.written if schema else ()))
    return [target.name for target in targets if isinstance(target, Ref)]


def _is_view(schema: Schema, call: Call, given: Meta, result: Meta) -> bool:
    if schema.name in _CONVERSIONS:
        is_unchanged = (given.dtype, given.strides) == (result.dtype, result.strides)
        return is_unchanged and not call.arguments.get("copy")
    if schema.name in _RESHAPES:
        return _can_view(given, result)
    passes_through = schema.name.endswith("dropout") and schema.name != "native_dropout"
    return schema.may_view or schema.name in _UNDECLARED or (passes_through and not schema.written)


def _can_view(given: Meta, result: Meta) -> bool:
    try:
        tensor = torch.empty_strided(examples(given.sizes), examples(given.strides), device="meta")
        tensor.view(examples(result.sizes))
    except RuntimeError:
        return False
    return True


class Needs(NamedTuple):
    calls: list[Call]
    # Every tensor and size that these read, or that was asked for.
    names: set[str]


def needs_of(
    wanted: Iterable[str],
    body: Body,
    aliases: Aliases,
    fed: Collection[str] = (),
    lasting: Collection[str] = (),
) -> Needs:
    """The `lasting` tensors keep their values between calls of the model. So if one is needed at
    all, every write to it is."""
    asked = set(wanted)
    while True:
        needs = _walk_back(asked, body, aliases, fed)
        state = {root for root in aliases.written_roots & needs.names if root in lasting}
        if state <= asked:
            return needs
        asked |= state


def _walk_back(wanted: set[str], body: Body, aliases: Aliases, fed: Collection[str]) -> Needs:
    names, roots, calls = set(wanted), set(map(aliases.root, wanted)), []
    for call in reversed(body.calls):
        gives = any(name in names and name not in fed for name in call.results)
        if gives or any(aliases.root(name) in roots for name in written_by(call)):
            calls.append(call)
            names.update(reads := call.reads)
            roots.update(map(aliases.root, reads))
    return Needs(calls[::-1], names)
