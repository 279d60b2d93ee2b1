"""The oldest runtime that loads a file, and making a file that an old one loads."""

import re
from dataclasses import replace
from typing import Any

from compiler_core.backends.tflite.legalize import legalize
from compiler_core.deployment.older_forms import OLDER_FORMS, is_plain_float
from compiler_core.deployment.releases import (
    FIRST,
    Release,
    first_release,
    parse_release,
    spell_release,
    tflite_name,
    version_of,
)
from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module, Node
from compiler_core.passlog import PassLog
from compiler_core.rewrite import Declined, Rewriter, Rule, run_rules

_METADATA, _METADATA_BYTES = "min_runtime_version", 16


def fit_runtime(module: Module, min_runtime: str | None, log: PassLog) -> None:
    """Call before writing `module`. Raises CompileError if that release could not load it."""
    if min_runtime is not None:
        target = parse_release(min_runtime)
        legalize(module, log)
        if run_rules(module, [_only_before(target, rule) for rule in OLDER_FORMS], log, "emit"):
            legalize(module, log)
        _refuse_newer(module, target)
    if stated := dict(module.metadata).get(_METADATA):
        legalize(module, log)
        true = _restated(stated, module)
        module.metadata = [(k, true if k == _METADATA else v) for k, v in module.metadata]


def _only_before(target: Release, rule: Rule) -> Rule:
    def apply(node: Node, edit: Rewriter) -> Declined | None:
        if (first_release(node) or target) <= target:
            return None
        return rule.apply(node, edit) if is_plain_float(node) else Declined("it is not float32")

    return replace(rule, apply=apply)


def _refuse_newer(module: Module, target: Release) -> None:
    late: dict[str, list[str]] = {}
    for node in module.nodes():
        if (release := first_release(node)) is None or release > target:
            need = f"needs {spell_release(release)}" if release else "is of no known release"
            late.setdefault(f"{_spell(node)} {need}", []).append(node.name)
    if late:
        faults = "; ".join(f"{fault}, at {listed(names, 2)}" for fault, names in late.items())
        raise CompileError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"`min_runtime` is {spell_release(target)}, and there is no older form for: {faults}. "
            "Raise `min_runtime`, or change the model.",
        )


def _spell(node: Node) -> str:
    return f"{tflite_name(node)} version {version_of(node)}"


def _restated(stated: bytes, module: Module) -> bytes:
    releases = [first_release(node) for node in module.nodes()]
    oldest = max([FIRST, *filter(None, releases)])
    # Of an operator that is not on record, the file's own claim is all that is known.
    if None in releases and (claim := re.match(rb"\d{1,4}(\.\d{1,4}){1,2}", stated)):
        oldest = max(oldest, parse_release(claim[0].decode()))
    return spell_release(oldest).encode().ljust(_METADATA_BYTES, b"\0")


def describe_runtime(module: Module) -> dict[str, Any]:
    releases = {_spell(node): first_release(node) for node in module.nodes()}
    is_known = None not in releases.values()
    oldest = max([FIRST, *filter(None, releases.values())]) if is_known else None
    return {
        "oldest_runtime": spell_release(oldest) if oldest else None,
        "oldest_runtime_set_by": sorted(
            op for op, release in releases.items() if release == oldest
        ),
    }
