"""The optimization passes: one to a file, each named like its file and its knob."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Literal

from compiler_core.rewrite import Rule

_FOLDERS = ("cleanup", "fold", "fuse", "layout", "schedule")


def _rules_in(folder: str) -> list[Rule]:
    package = importlib.import_module(f"{__name__}.{folder}")
    names = [found.name for found in pkgutil.iter_modules(package.__path__)]
    return [getattr(importlib.import_module(f"{package.__name__}.{name}"), name) for name in names]


_RULES = [rule for folder in _FOLDERS for rule in _rules_in(folder)]
PASSES: dict[str, Rule] = {rule.name: rule for rule in sorted(_RULES, key=lambda rule: rule.name)}


Preset = Literal["none", "portable", "default"]


def preset_knobs(preset: Preset) -> dict[str, bool]:
    """`portable` leaves out what is tuned to XNNPACK's float kernels."""
    return {
        name: rule.default and preset != "none" and (preset == "default" or not rule.tunes_for_cpu)
        for name, rule in PASSES.items()
    }


def enabled_passes(knobs: Mapping[str, bool], preset: Preset = "default") -> list[Rule]:
    return [PASSES[name] for name, is_on in {**preset_knobs(preset), **knobs}.items() if is_on]
