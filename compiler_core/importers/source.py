"""What an importer gives the rest of the compiler."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compiler_core.errors import CompileError, ErrorCode, NodeError, listed, suggest
from compiler_core.importers.cuts import Dataflow
from compiler_core.importers.source_nodes import SourceNodes
from compiler_core.ir import Dim, Dims, Module, Symbol
from compiler_core.verify.running import Runner, Tensors

EXPORT_WITHOUT = "Export the model without them."


@dataclass
class Source:
    format: str
    module: Module
    # The source framework, running the source model.
    reference: Runner
    importer: str = "native"
    # The part of the import that the framework spent loading and tracing the model.
    framework_seconds: float = 0.0
    # Judges where `reference` cannot run the model, or disagrees with the artifact.
    second_opinion: Runner | None = None
    # Whether it may read its inputs' shapes, though the import has turned those into constants.
    reads_shapes: bool = False
    # Signatures that did not convert, with the reason for each.
    dropped_signatures: dict[str, str] = field(default_factory=dict)
    # Anything else of the source that the artifact lacks.
    notes: list[str] = field(default_factory=list)
    # Inputs that came with the model, and that are known to be valid for it.
    example: Tensors | None = None
    # The files and folders that the model is. By default, those of its `Found`.
    files: list[Path] = field(default_factory=list)
    # By default, those of `module`.
    nodes: SourceNodes = field(default_factory=SourceNodes)
    # The graph around some of those, if the settings can cut it.
    dataflow: Callable[[Collection[str]], Dataflow] | None = None

    def __post_init__(self) -> None:
        self.nodes = self.nodes or SourceNodes.of(self.module)


def check_names(given: Iterable[str], known: Iterable[str], setting: str, what: str) -> None:
    candidates = list(known)
    for name in given:
        if name not in candidates:
            raise CompileError(
                ErrorCode.UNKNOWN_TENSOR,
                f"`{setting}` names {name!r}, which is not {what}. {suggest(name, candidates)}",
            )


def as_settings(settings: Mapping[str, object]) -> str:
    """For a message, in the form in which a user pastes them."""
    return json.dumps(settings)


def unlisted_inputs(given: Iterable[str], missing: Sequence[str]) -> CompileError:
    return CompileError(
        ErrorCode.INVALID_SETTINGS,
        f"The outputs also depend on {listed(missing)}. Choose other `outputs`, or use the "
        f"settings {as_settings({'inputs': [*given, *missing]})}.",
    )


class UnknownShape(CompileError):
    def __init__(self, name: str) -> None:
        super().__init__(
            ErrorCode.INVALID_SETTINGS,
            f"The model does not say what shape the input {name!r} has. Give it in "
            "`input_shapes`, with null for dimensions that should stay open.",
        )
        self.name = name


def input_shape(
    name: str, declared: Sequence[Dim] | None, pinned: Sequence[int | None] | None
) -> Dims:
    """An input's shape, from what the model and the user say. -1 and None are open."""
    if declared is None:
        if pinned is None:
            raise UnknownShape(name)
        declared = [-1] * len(pinned)
    sizes = [-1 if size is None else size for size in pinned or ()]
    if pinned is None:
        sizes = [-1] * len(declared)
    if len(sizes) != len(declared) or any(
        isinstance(dim, int) and -1 not in (dim, size) and dim != size
        for dim, size in zip(declared, sizes, strict=True)
    ):
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"`input_shapes` gives {name!r} the shape {sizes}, but the model fixes it as "
            f"{list(declared)}. Only open dimensions (-1) can be pinned.",
        )
    return tuple(
        size if size >= 0 else open_size(name, axis) if dim == -1 else dim
        for axis, (dim, size) in enumerate(zip(declared, sizes, strict=True))
    )


def open_size(name: str, axis: int) -> Symbol:
    # Quoted unless plain, so that no name can pass for an expression or break a log line.
    return Symbol.named(f"{name if name.isidentifier() else ascii(name)}.{axis}")


class RefusedNodes(NodeError):
    """An importer's own refusal."""

    # The graph around them, if the importer can be told to cut it.
    dataflow: Dataflow | None = None


class UnsupportedOperators(RefusedNodes):
    def __init__(self, problems: Mapping[str, Sequence[str]], remedy: str) -> None:
        lines = (f"{what} at {listed(nodes, 3)}" for what, nodes in sorted(problems.items()))
        super().__init__(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"Not supported: {'; '.join(lines)}. {remedy}",
            (node for nodes in problems.values() for node in nodes),
        )
        self.problems = problems


def unsupported(
    problems: Mapping[str, Sequence[str]], remedy: str = EXPORT_WITHOUT
) -> RefusedNodes:
    """One error for all that cannot be converted: what it is, and the nodes that have it."""
    return UnsupportedOperators(problems, remedy)
