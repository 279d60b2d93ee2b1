"""The example that `graphkiln.compile` packs with a module's program, and what the module gave."""

from pathlib import Path

import numpy as np

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.importers.pytorch.archive import Archive, damaged
from compiler_core.importers.pytorch.program import Program
from compiler_core.importers.pytorch.reference import Example, PyTorchRunner, Wanted
from compiler_core.ir import Array
from compiler_core.verify.compare import compare
from compiler_core.verify.running import CannotRun, Kernels, Tensors

# It holds input_0.npy, input_1.npy, ... and, from a live module, output_0.npy, ...
_FOLDER = "graphkiln"
# Kernels for these types differ from machine to machine by a few roundings.
_NARROW_TOLERANCE = 2.0**-4


def checked_example(archive: Archive, program: Program) -> Example | None:
    """Raises CompileError if the program does not give on it what the module did."""
    folder = archive.root / _FOLDER
    if not folder.is_dir():
        return None
    inputs = {name: _read(folder / f"input_{at}.npy") for at, name in enumerate(program.inputs)}
    if not (folder / "output_0.npy").exists():
        return Example(inputs, {})
    recorded = {name: _read(folder / f"output_{at}.npy") for at, name in enumerate(program.outputs)}
    is_narrow = any(meta.is_narrow_float for meta in program.body.metas.values())
    for name, result in _results(archive, program, inputs).items():
        if fault := _fault(recorded[name], result, is_narrow):
            raise _unlike_the_module(f"its output {name!r} is not the module's: {fault}")
    # Rounded at every step, narrow results are no standard for an artifact in float32.
    return Example(inputs, {} if is_narrow else recorded)


def _read(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError) as error:
        raise damaged(
            f"its example {path.name!r} cannot be read ({excerpt(error, 100)})"
        ) from error


def _results(archive: Archive, program: Program, inputs: Tensors) -> Tensors:
    wanted = {name: Wanted(at) for name, at in program.outputs.items()}
    try:
        (run,) = PyTorchRunner(archive, wanted, like_artifact=False).run(
            "", [inputs], Kernels.BUILTIN
        )
    except CannotRun as error:
        raise _unlike_the_module(f"it fails where the module does not ({error})") from error
    return run.outputs


def _fault(recorded: Array, result: Array, is_narrow: bool) -> str | None:
    if not is_narrow or recorded.dtype.kind != "f" or recorded.shape != result.shape:
        return compare(recorded, result).fault
    peak = np.abs(recorded[np.isfinite(recorded)]).max(initial=0)
    agrees = np.allclose(result, recorded, 0, _NARROW_TOLERANCE * peak, equal_nan=True)
    return None if agrees else "they differ by more than rounding"


def _unlike_the_module(fault: str) -> CompileError:
    return CompileError(
        ErrorCode.VERIFICATION_FAILED,
        f"The exported program differs from the live module on `example_inputs`: {fault}. "
        "`torch.export` records tensors only. Look in `forward` for Python state, random numbers, "
        "or a branch on `torch.compiler.is_exporting()`.",
    )
