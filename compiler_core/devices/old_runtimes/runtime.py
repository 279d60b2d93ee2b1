"""The oldest runtime that computes a file, and making a file that an old one computes."""

import re
from pathlib import Path
from typing import Any

from compiler_core.backends.tflite.container import BY_OFFSET_SINCE, stores_weights_by_offset
from compiler_core.backends.tflite.legalize import legalize
from compiler_core.decompositions.legalizer import Runtime
from compiler_core.devices.old_runtimes.objections import OldRuntime
from compiler_core.devices.old_runtimes.releases import (
    FIRST,
    Requirement,
    first_release,
    parse_release,
    requirement,
    spell_release,
)
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Module
from compiler_core.reporting.passlog import PassLog

_METADATA, _METADATA_BYTES = "min_runtime_version", 16
_LARGE_FILE = "a file over 2 GiB"


def fit_runtime(module: Module, min_runtime: str | None, log: PassLog, *others: Runtime) -> None:
    """Legalizes `module`. Raises CompileError if that release or one of `others` cannot run it."""
    releases = [OldRuntime(parse_release(min_runtime))] if min_runtime else []
    legalize(module, log, *others, *releases)
    if stated := dict(module.metadata).get(_METADATA):
        true = _restated(stated, module)
        module.metadata = [(k, true if k == _METADATA else v) for k, v in module.metadata]


def refuse_if_too_large(path: Path, min_runtime: str | None) -> None:
    """Only the written file tells, and only the final one counts: quantization may shrink it."""
    if min_runtime is None or not stores_weights_by_offset(path):
        return
    if parse_release(min_runtime) < BY_OFFSET_SINCE:
        raise CompileError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"`min_runtime` is {min_runtime}, and {_LARGE_FILE} needs "
            f"{spell_release(BY_OFFSET_SINCE)}. Raise `min_runtime`, or shrink the weights with "
            "`quantization`.",
        )


def _restated(stated: bytes, module: Module) -> bytes:
    releases = [first_release(node) for node in module.nodes()]
    oldest = max([FIRST, *filter(None, releases)])
    # Of an operator that is not on record, the file's own claim is all that is known.
    if None in releases and (claim := re.match(rb"\d{1,4}(\.\d{1,4}){1,2}", stated)):
        oldest = max(oldest, parse_release(claim[0].decode()))
    return spell_release(oldest).encode().ljust(_METADATA_BYTES, b"\0")


def describe_runtime(module: Module, path: Path) -> dict[str, Any]:
    """`path` is the file that `module` was written to."""
    needs = {requirement(node) for node in module.nodes()}
    if stores_weights_by_offset(path):
        needs.add(Requirement(BY_OFFSET_SINCE, _LARGE_FILE))
    releases = [need.release for need in needs]
    oldest = None if None in releases else max([FIRST, *filter(None, releases)])
    return {
        "oldest_runtime": spell_release(oldest) if oldest else None,
        "oldest_runtime_set_by": sorted(need.form for need in needs if need.release == oldest),
    }
