"""For a device that plans its memory ahead: an open batch becomes 1, and nothing else is open."""

from collections.abc import Mapping, Sequence

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module, Value, is_static

Pins = dict[str, list[int | None]]


def batch_pins(module: Module, given: Mapping[str, Sequence[int | None]]) -> Pins:
    """What to add to `input_shapes`, so that each open batch is 1."""
    pins: Pins = {}
    for name, value in _inputs(module):
        if not is_static(value.shape[:1]):
            # A TFLite input may have been pinned under its tensor's name.
            key = value.name if value.name in given else name
            pins[key] = [1, *(dim if isinstance(dim, int) else None for dim in value.shape[1:])]
    return pins


def refuse_open_sizes(module: Module, device: str, first_axis: int = 0) -> None:
    still_open = {
        name: value for name, value in _inputs(module) if not is_static(value.shape[first_axis:])
    }
    if still_open:
        name, value = next(iter(still_open.items()))
        shape = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in value.shape)
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"The {device} needs fixed shapes, but the inputs {listed(still_open)} have open "
            f"dimensions: {name!r} is [{shape}]. Give their sizes in `input_shapes`.",
        )


def _inputs(module: Module) -> list[tuple[str, Value]]:
    return [item for signature in module.signatures for item in signature.input_values.items()]
