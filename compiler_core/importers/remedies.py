"""Adds to a refusal the settings that get round it, once a trial has shown that they do."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from compiler_core.errors import CompileError, NodeError
from compiler_core.importers.cuts import Dataflow, find_cuts
from compiler_core.importers.interface import Found
from compiler_core.importers.source import RefusedNodes, Source, UnknownShape, as_settings
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

# Each is a whole import. One cut can bring further refusals to light, and so need another.
_MAX_TRIALS = 4


def load_or_advise(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    def load(trial: Settings) -> Source:
        return found.importer.load(found, trial, limits, Path(tempfile.mkdtemp(dir=scratch)))

    try:
        return load(settings)
    except RefusedNodes as refusal:
        advise_cut(refusal, refusal.dataflow, settings, load)
        raise


def advise_cut(
    refusal: NodeError,
    flow: Dataflow | None,
    settings: Settings,
    attempt: Callable[[Settings], object],
) -> None:
    """`attempt` takes the model as far as it had come, and raises what refuses it."""
    refusal.with_traceback(None)  # Its frames hold the first attempt's weights.
    if cut := _working_cut(flow, settings, attempt):
        # An importer's message ends in another remedy.
        is_importers = isinstance(refusal, RefusedNodes)
        opening = "Or compile the part that is left" if is_importers else "You can leave them out"
        refusal.add_advice(f"{opening} with the settings {cut}.")


def _working_cut(
    flow: Dataflow | None, settings: Settings, attempt: Callable[[Settings], object]
) -> str:
    pending = list(_cuts_for(flow, settings))
    for _ in range(_MAX_TRIALS):
        if not pending:
            break
        trial = pending.pop(0)
        cut = _changes(settings, trial)
        try:
            attempt(trial)
        except UnknownShape as error:
            return f"{cut}, and with the shape of {error.name!r} in `input_shapes`"
        except RefusedNodes as error:
            pending[:0] = _cuts_for(error.dataflow, trial)
        except CompileError:
            continue
        else:
            return cut
    return ""


def _cuts_for(flow: Dataflow | None, settings: Settings) -> Iterator[Settings]:
    if flow is None:
        return
    for cut in find_cuts(flow):
        gone = set(flow.inputs) - set(cut.inputs)
        pins = {name: shape for name, shape in settings.input_shapes.items() if name not in gone}
        changes: dict[str, Any] = {"input_shapes": pins}
        if cut.inputs != flow.inputs:
            changes["inputs"] = cut.inputs
        if cut.outputs != flow.outputs:
            changes["outputs"] = cut.outputs
        yield settings.model_copy(update=changes)


def _changes(settings: Settings, trial: Settings) -> str:
    chosen: dict[str, Any] = {"inputs": trial.inputs, "outputs": trial.outputs}
    chosen = {key: names for key, names in chosen.items() if names}
    if trial.input_shapes != settings.input_shapes:
        chosen["input_shapes"] = trial.input_shapes
    return as_settings(chosen)
