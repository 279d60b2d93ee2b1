"""The optimization passes: one to a file, each named like its file and its knob."""

import importlib
import pkgutil
from collections.abc import Mapping

from compiler_core.rewrite import Rule

PASSES: dict[str, Rule] = {
    found.name: getattr(importlib.import_module(f"{__name__}.{found.name}"), found.name)
    for found in pkgutil.iter_modules(__path__)
    if not found.name.startswith("_")
}


def enabled_passes(knobs: Mapping[str, bool]) -> list[Rule]:
    return [rule for name, rule in PASSES.items() if knobs.get(name, rule.default)]
