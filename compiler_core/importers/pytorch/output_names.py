"""Names for a program's outputs: a dict's keys, and otherwise `output_0`, `output_1`, ..."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

_SEQUENCES = ("builtins.tuple", "builtins.list", "collections.namedtuple", "collections.deque")


def output_names(call_graph: Any, outputs: Sequence[Any]) -> list[tuple[str, int]]:
    """A name and the position of each output that is a tensor or a number.

    What is nested under a key is named by its path: `{"states": (a, b)}` gives `states_0` and
    `states_1`.
    """
    _, tree = json.loads(call_graph[0]["signature"]["out_spec"])
    names: dict[str, int] = {}
    for position, (path, output) in enumerate(zip(_paths(tree, ()), outputs, strict=True)):
        if output is None or isinstance(output, str):
            continue
        name = "_".join(path) or f"output_{len(names)}"
        while name in names:
            name += "_"
        names[name] = position
    return list(names.items())


def _paths(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """For each leaf, its path from the first dict on."""
    if tree["type"] is None:
        yield path
        return
    keys = _keys(tree)
    for index, child in enumerate(tree["children_spec"]):
        if keys:
            yield from _paths(child, (*path, keys[index]))
        else:
            yield from _paths(child, (*path, str(index)) if path else ())


def _keys(tree: Any) -> list[str] | None:
    """Those of a dict, or the fields of a registered class such as Hugging Face's outputs."""
    context = tree["context"]
    if tree["type"] in _SEQUENCES or not isinstance(context, str) or not context.startswith("["):
        return None
    keys = json.loads(context)
    if keys and isinstance(keys[0], list):  # A dataclass also lists its fields that are None.
        keys = keys[0]
    if len(keys) != len(tree["children_spec"]):
        return None
    return [str(key).encode(errors="replace").decode() for key in keys]
