"""The optimization passes: one to a file, each named like its file and its knob."""

import importlib
from collections.abc import Mapping
from typing import Literal

from compiler_core.passes.order import ORDER
from compiler_core.rewrite import Rule


def _load(module: str) -> Rule:
    name = module.rpartition(".")[2]
    found: Rule = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return found


PASSES: dict[str, Rule] = {rule.name: rule for rule in map(_load, ORDER)}


Preset = Literal["none", "portable", "default"]


def preset_knobs(preset: Preset) -> dict[str, bool]:
    """`portable` leaves out what is tuned to XNNPACK's float kernels."""
    return {
        name: rule.default and preset != "none" and (preset == "default" or not rule.tunes_for_cpu)
        for name, rule in PASSES.items()
    }


def enabled_passes(knobs: Mapping[str, bool], preset: Preset = "default") -> list[Rule]:
    return [PASSES[name] for name, is_on in {**preset_knobs(preset), **knobs}.items() if is_on]
