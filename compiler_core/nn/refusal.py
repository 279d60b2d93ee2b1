"""How a layer says that it cannot be built."""

from compiler_core.ir import Dim


class Unsupported(Exception):
    """A mode that we do not implement. The text completes "OPERATOR with ..."."""


def fixed(dim: Dim, what: str) -> int:
    if not isinstance(dim, int):
        raise Unsupported(f"{what} of open size (pin it with `input_shapes`)")
    return dim
