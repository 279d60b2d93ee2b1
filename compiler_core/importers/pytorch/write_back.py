"""The new value of a tensor, after a view of it has been written."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from compiler_core.importers.pytorch.aliases import View
from compiler_core.importers.pytorch.calls import CallLowerer
from compiler_core.importers.pytorch.lowerings.slices import write_through
from compiler_core.importers.pytorch.schemas import schema_of
from compiler_core.ir import Value

_KEEP_THE_ORDER = {
    "_unsafe_view", "alias", "contiguous", "detach", "dropout", "feature_dropout", "flatten",
    "lift_fresh", "ravel", "reshape", "reshape_as", "squeeze", "to", "type_as", "unflatten",
    "unsqueeze", "view", "view_as",
}  # fmt: skip
_OWN_INVERSES = ("t", "transpose", "swapaxes", "swapdims", "mT", "numpy_T")


def written_back(lowerer: CallLowerer, view: View, arguments: dict[str, Any], new: Value) -> Value:
    """`arguments` are those that took the view, with the parent's value before the write."""
    schema = schema_of(view.call.operator)
    assert schema
    first = schema.parameters[0]
    old: Value = arguments[first]

    def lowered(operator: str, given: dict[str, Any]) -> Value:
        call = replace(view.call, operator=operator, arguments=given, results=[view.parent])
        result: Value = lowerer.lower(call, given)[0]
        return result

    if schema.name in _KEEP_THE_ORDER and new.dtype is old.dtype:
        return lowered("aten.reshape_as.default", {"self": new, "other": old})
    if schema.name in _OWN_INVERSES:
        return lowered(view.call.operator, arguments | {first: new})
    if schema.name == "permute":
        inverse = np.argsort([axis % old.rank for axis in arguments["dims"]]).tolist()
        return lowered(view.call.operator, {first: new, "dims": inverse})
    if schema.name in ("slice", "select"):
        return lowered(f"aten.{schema.name}_scatter.default", arguments | {"src": new})

    names = view.parent, *filter(None, view.call.results)
    as_integers = {name: replace(lowerer.metas[name], dtype=torch.int32) for name in names}
    on_integers = replace(lowerer, metas={**lowerer.metas, **as_integers})

    def view_of(places: Value) -> Value:
        result: Value = on_integers.lower(view.call, arguments | {first: places})[view.position]
        return result

    return write_through(lowerer.build, old, view_of, new)
