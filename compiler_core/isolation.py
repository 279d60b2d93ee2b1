"""Calls functions in another process, for native code that aborts on what it lacks.

The process is never a fork of the caller, which may have threads. It is a new interpreter, or in
a sandbox, where a job can start nothing, whatever `start_processes_with` was given.
"""

import faulthandler
import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

Result = TypeVar("Result")
# Has a new process call `serve` with its own copies of these descriptors.
Starter = Callable[[int, int], None]


class Crashed(Exception):
    """The process ended during a call."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        self.output = output


def _start_interpreter(channel: int, log: int) -> None:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(channel), str(log)],
        stdin=subprocess.DEVNULL,
        pass_fds=(channel, log),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    threading.Thread(target=process.wait, daemon=True).start()


_start: Starter = _start_interpreter


def start_processes_with(starter: Starter) -> None:
    global _start
    _start = starter


class ChildProcess:
    """It ends when it is closed or collected. Functions, arguments and results are pickled."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._log, path = tempfile.mkstemp()
        os.unlink(path)
        with theirs:
            _start(theirs.fileno(), self._log)
        self._channel = Connection(ours.detach())
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _hang_up, self._channel, self._log)
        # What the last call printed, from native code too.
        self.output = ""

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Raises what the function raised, or Crashed, after which every call does."""
        with self._lock:
            start = os.fstat(self._log).st_size
            try:
                self._channel.send((function, arguments))
                error, result = self._channel.recv()
            except (EOFError, ConnectionError):
                raise Crashed(self._printed_since(start)) from None
            self.output = self._printed_since(start)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def _printed_since(self, start: int) -> str:
        length = os.fstat(self._log).st_size - start
        return os.pread(self._log, length, start).decode(errors="replace")


def _hang_up(channel: Connection, log: int) -> None:
    channel.close()
    os.close(log)


def serve(channel: int, log: int) -> NoReturn:
    """The other end. It skips the usual shutdown, in which some runtimes crash."""
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.disable()  # The runtime's own last words say more.
    connection = Connection(channel)
    try:
        while True:
            connection.send(_answer(connection))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _answer(connection: Connection) -> tuple[Exception | None, Any]:
    function, arguments = connection.recv()
    try:
        return None, function(*arguments)
    except Exception as error:
        return error, None
    finally:
        sys.stdout.flush()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
