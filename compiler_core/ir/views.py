"""`Value.source` for a tensor that is a source's tensor with its axes in another order.

Once transposes have been moved away, a channels-first source has no tensor that equals one of
ours, and verification could compare nothing but the outputs.
"""

from compiler_core.ir.graph import Value

_MARK = "\0axes="


def trace_through_transpose(result: Value) -> None:
    """If `result` is a transpose and the source has it, note that the source has its input too."""
    perm = getattr(result.op, "perm", None)
    if perm is None or result.source is None or result.producer is None:
        return
    (inner,) = result.producer.inputs
    if inner.source is None and inner.producer is not None:
        key, outer = split_view(result.source)
        axes = [(outer or range(len(perm)))[perm.index(axis)] for axis in range(len(perm))]
        inner.source = key if axes == sorted(axes) else f"{key}{_MARK}{','.join(map(str, axes))}"


def split_view(source: str) -> tuple[str, tuple[int, ...] | None]:
    """The source's own key, and the transpose that makes its tensor ours."""
    key, mark, axes = source.rpartition(_MARK)
    return (key, tuple(map(int, axes.split(",")))) if mark else (source, None)
