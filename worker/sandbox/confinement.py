"""What a job's process gives up before it reads the upload. Linux only.

Landlock limits its files. A seccomp filter takes away sockets, new processes, and the calls that
reach other processes or change files by path, which Landlock does not cover.
"""

import ctypes
import errno
import os
import platform
import signal
import site
import struct
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy

import compiler_core
import worker
from compiler_core.devices.registry import DEVICES

# x86-64's number, then AArch64's; None where the architecture lacks the call.
_DENIED_CALLS = {
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fork": (57, None),
    "vfork": (58, None),
    "kill": (62, 129),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_open": (434, 434),
    "keyctl": (250, 219),
    "unshare": (272, 97),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
}
_CLONE, _CLONE3, _CLONE_THREAD = (56, 220), 435, 0x10000
# The column in the tables above, and the kernel's AUDIT_ARCH value.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_X32_BIT = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 1, 22, 38, 2
_CAPABILITY_VERSION = 0x20080522

_SYSTEM_FILES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/dev/urandom", "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system"),
)


def missing_confinement() -> str | None:
    """What this system cannot enforce, or None."""
    if sys.platform != "linux":
        return "only Linux limits a job's files and network"
    if platform.machine() not in _ARCHITECTURES:
        return f"there is no system call filter for {platform.machine()}"
    return None if _has_landlock() else "the kernel lacks Landlock, so files are not limited"


def is_readable_by_jobs(path: Path) -> bool:
    shared = (Path(folder).resolve() for folder in (*_installed_code(), *_SYSTEM_FILES))
    return any(path.resolve().is_relative_to(folder) for folder in shared)


def confine(readable: Sequence[str], writable: Sequence[str]) -> None:
    """For good, and for the calling thread and those it starts: call it just after a fork."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), "the job's process could not be confined")

    def prctl(*arguments: int) -> None:
        checked(libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))

    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if _has_landlock():
        _limit_files([*_installed_code(), *_SYSTEM_FILES, *readable], writable)
    # Root keeps its user id, and loses its powers.
    checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if platform.machine() in _ARCHITECTURES:
        program = _system_call_filter(*_ARCHITECTURES[platform.machine()])
        code = ctypes.create_string_buffer(b"".join(program))
        header = ctypes.create_string_buffer(
            struct.pack("HP", len(program), ctypes.addressof(code))
        )
        prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header))


def _has_landlock() -> bool:
    from py_landlock import LandlockError, get_abi_version

    try:
        return get_abi_version() > 0
    except LandlockError:
        return False


def _limit_files(readable: Sequence[str], writable: Sequence[str]) -> None:
    from py_landlock import AccessFs, Landlock

    rules = Landlock(strict=False)
    for path in filter(os.path.exists, readable):
        listing = AccessFs.READ_DIR if os.path.isdir(path) else AccessFs(0)
        rules.add_path_rule(path, access=AccessFs.READ_FILE | listing)
    rules.add_path_rule(os.devnull, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE)
    rules.allow_read_write(*writable).add_path_rule(
        *writable, access=AccessFs.REFER | AccessFs.MAKE_SYM
    )
    rules.apply()


def _installed_code() -> list[str]:
    """Not all of sys.path: in a checkout that has the data directory on it."""
    ours = [path for package in (compiler_core, worker) for path in package.__path__]
    libraries = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(numpy.__path__[0]).parent),
    ]
    libraries += (str(path) for device in DEVICES.values() for path in device.files_needed())
    return [*ours, *libraries, sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "lib")]


def _system_call_filter(column: int, architecture: int) -> list[bytes]:
    def step(operation: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", operation, if_true, if_false, operand)

    deny, allow = step(_RETURN, _FAIL | errno.EPERM), step(_RETURN, _ALLOW)
    program = [step(_LOAD, _ARCHITECTURE_AT), step(_IF_EQUAL, architecture, if_true=1), deny]
    program += [step(_LOAD, _NUMBER_AT), step(_IF_AT_LEAST, _X32_BIT, if_false=1), deny]
    for numbers in _DENIED_CALLS.values():
        if (number := numbers[column]) is not None:
            program += [step(_IF_EQUAL, number, if_false=1), deny]
    # A filter cannot read clone3's flags. Told that it does not exist, libc uses clone.
    program += [step(_IF_EQUAL, _CLONE3, if_false=1), step(_RETURN, _FAIL | errno.ENOSYS)]
    program += [step(_IF_EQUAL, _CLONE[column], if_true=1), allow]
    return [
        *program,
        step(_LOAD, _FIRST_ARGUMENT_AT),
        step(_IF_BITS, _CLONE_THREAD, if_true=1),
        deny,
        allow,
    ]
