"""`Value.source` for a tensor that is a source's tensor rearranged, or a part of it.

Once transposes have been moved away, a channels-first source has no tensor that equals one of
ours, and verification could compare nothing but the outputs.
"""

from collections.abc import Sequence
from dataclasses import replace

from compiler_core.ir.graph import Value
from compiler_core.ir.module import Module
from compiler_core.ir.source_tensor import SourceTensor


def trace_transposes(module: Module) -> None:
    for graph in module.graphs:
        for node in reversed(graph.ordered()):
            for output in node.outputs:
                trace_through_transpose(output)


def trace_through_transpose(result: Value) -> None:
    """If `result` is a transpose and the source has it, note that the source has its input too."""
    perm, source = getattr(result.op, "perm", None), result.source
    if perm is None or source is None or result.producer is None:
        return
    (inner,) = result.producer.inputs
    if inner.source is None and inner.producer is not None:
        inner.source = before_transpose(source, perm)


def before_transpose(source: SourceTensor | None, perm: Sequence[int]) -> SourceTensor | None:
    """For the tensor that this transpose makes into one that equals `source`."""
    if source is None or source.channels:
        return None
    in_order = tuple(range(len(perm)))
    axes = tuple((source.axes or in_order)[perm.index(axis)] for axis in in_order)
    return SourceTensor(source.key, () if axes == in_order else axes)


def trace_channels(part: Value, whole: Value, channels: Sequence[int]) -> None:
    """Note that `part` is these positions on the last axis of `whole`."""
    if (source := whole.source) is not None:
        kept = [source.channels[at] for at in channels] if source.channels else channels
        part.source = replace(source, channels=tuple(map(int, kept)))
