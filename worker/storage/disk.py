"""A full disk."""

import errno
import shutil
from pathlib import Path

from compiler_core.errors import CompileError, ErrorCode

# Stored files leave this much free, so that SQLite can still record a failure or a deletion.
RESERVE_BYTES = 2**24


def is_nearly_full(folder: Path | str) -> bool:
    return shutil.disk_usage(folder).free < RESERVE_BYTES


def means_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full() -> CompileError:
    return CompileError(
        ErrorCode.DISK_FULL,
        "The disk is full. Delete old jobs or have the operator free space, then submit again.",
    )
