"""The passes that suit every device: one to a file, each named like its file and its knob."""

import importlib

from compiler_core.passes.order import ORDER
from compiler_core.rewrite import Rule


def _load(module: str) -> Rule:
    name = module.rpartition(".")[2]
    found: Rule = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return found


PASSES: dict[str, Rule] = {rule.name: rule for rule in map(_load, ORDER)}
