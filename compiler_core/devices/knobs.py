"""The passes of a job: the general ones, and the tunings of its device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from compiler_core.decompositions.composites import decomposing_composites
from compiler_core.devices.registry import DEFAULT_DEVICE, DEVICES
from compiler_core.passes import PASSES
from compiler_core.rewrite import Rule

Preset = Literal["none", "portable", "default"]


def all_passes(preset: Preset = "default", device: str = DEFAULT_DEVICE) -> dict[str, Rule]:
    """Every knob's rule, in the order in which they are tried. A tuning asks its own device, and a
    general pass asks the job's, unless the result is to be portable."""
    general = list(PASSES.values())
    if preset != "portable":
        general = [replace(rule, device=DEVICES[device]) for rule in general]
    tunings = [replace(rule, device=each) for each in DEVICES.values() for rule in each.tunings]
    return {rule.name: rule for rule in (*general, *tunings)}


def preset_knobs(preset: Preset, device: str = DEFAULT_DEVICE) -> dict[str, bool]:
    general = PASSES.values() if preset != "none" else ()
    tunings = DEVICES[device].tunings if preset == "default" else ()
    chosen = {rule.name for rule in (*general, *tunings) if rule.default}
    return {name: name in chosen for name in sorted(all_passes())}


def enabled_passes(
    knobs: Mapping[str, bool], preset: Preset = "default", device: str = DEFAULT_DEVICE
) -> list[Rule]:
    """With the decomposition of composite operators, which has no knob."""
    is_on = {**preset_knobs(preset, device), **knobs}
    chosen = [rule for name, rule in all_passes(preset, device).items() if is_on[name]]
    return [*chosen, decomposing_composites(DEVICES[device])]
