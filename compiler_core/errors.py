"""Errors that users see: a stable code, and a message with the cause and the remedy."""

import difflib
import errno
import logging
from collections.abc import Iterable
from enum import StrEnum
from itertools import islice


class ErrorCode(StrEnum):
    """Why a job failed. docs/errors.md explains each code."""

    EMPTY_FILE = "empty_file"
    GIT_LFS_POINTER = "git_lfs_pointer"
    UNRECOGNIZED_FORMAT = "unrecognized_format"
    INVALID_MODEL = "invalid_model"
    WEIGHTS_ONLY = "weights_only"
    UNSAFE_MODEL = "unsafe_model"
    UNSAFE_ARCHIVE = "unsafe_archive"
    AMBIGUOUS_ARCHIVE = "ambiguous_archive"
    LIMIT_EXCEEDED = "limit_exceeded"
    UNSUPPORTED_OPERATOR = "unsupported_operator"
    UNSUPPORTED_MODEL = "unsupported_model"
    UNKNOWN_TENSOR = "unknown_tensor"
    INVALID_SETTINGS = "invalid_settings"
    INVALID_SAMPLES = "invalid_samples"
    VERIFICATION_FAILED = "verification_failed"
    UNVERIFIED = "unverified"
    ALREADY_QUANTIZED = "already_quantized"
    ACCURACY_NOT_MET = "accuracy_not_met"
    GATE_FAILED = "gate_failed"
    DISK_FULL = "disk_full"
    QUOTA_EXCEEDED = "quota_exceeded"
    UNCONFINED = "unconfined"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CRASHED = "crashed"
    WORKER_LOST = "worker_lost"
    INTERNAL_ERROR = "internal_error"


class CompileError(Exception):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class NodeError(CompileError):
    """A refusal of some of the source's nodes, which a cut may get round."""

    def __init__(self, code: ErrorCode, message: str, nodes: Iterable[str]) -> None:
        super().__init__(code, message)
        self.nodes = set(nodes)

    def add_advice(self, advice: str) -> None:
        self.message += f" {advice}"
        self.args = (self.message,)


def listed(names: Iterable[str], limit: int = 8) -> str:
    """Quote names for a message. Quoting keeps a model's control characters out of logs."""
    rest = iter(names)
    shown = ", ".join(repr(name) for name in islice(rest, limit))
    more = sum(1 for _ in rest)
    return f"{shown} and {more} more" if more else shown


def suggest(name: str, candidates: Iterable[str]) -> str:
    """One sentence that offers the nearest candidates or, if none is near, the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    folded = name.casefold()[:200]
    nearest = difflib.get_close_matches(folded, by_folded, n=3)
    nearest += islice((c for c in by_folded if folded in c and c not in nearest), 3)
    if nearest:
        return f"Did you mean {listed(by_folded[c] for c in nearest)}?"
    return f"Choose from {listed(by_folded.values())}." if by_folded else "There are none."


def excerpt(error: BaseException, limit: int = 400) -> str:
    """A library's error as one printable line; its text may quote the model."""
    words = " ".join(str(error).split()) or type(error).__name__
    printable = "".join(c if c.isprintable() else "?" for c in words[:limit])
    return printable + ("…" if len(words) > limit else "")


def as_compile_error(error: Exception) -> CompileError:
    if isinstance(error, CompileError):
        return error
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return CompileError(
            ErrorCode.OUT_OF_MEMORY,
            "The job ran out of memory. Pin smaller `input_shapes`, or have the operator raise "
            "GRAPHKILN_MAX_MEMORY_BYTES.",
        )
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return CompileError(
            ErrorCode.DISK_FULL, "The disk is full. Free some space, and submit the job again."
        )
    logging.getLogger(__name__).error("The compiler failed", exc_info=error)
    return CompileError(
        ErrorCode.INTERNAL_ERROR,
        f"Graphkiln failed with {type(error).__name__}: {excerpt(error)}. Please report it, "
        "with the model if you can.",
    )
