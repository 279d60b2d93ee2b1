"""The accelerator holds every tensor as an image: [batch, height, width, channels]."""

from compiler_core.ir import Value

Shape = tuple[int, ...]


def fixed_shape(x: Value) -> Shape:
    """An open size counts as 1, as it does when the file is loaded."""
    return tuple(dim if isinstance(dim, int) else 1 for dim in x.shape)


def as_image(x: Value | Shape) -> Shape:
    """The first axis is the batch, and the others are aligned to the right."""
    batch, *rest = (fixed_shape(x) if isinstance(x, Value) else x) or (1,)
    return (batch, *[1] * (3 - len(rest)), *rest)
