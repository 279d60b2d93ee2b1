"""The fork server. Its standard input is a socket on which the host asks for processes."""

import gc
import os
import pkgutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from worker.sandbox.warden import watch_job


def serve(preload: str) -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if preload:
        with _quiet_unless_it_fails():
            pkgutil.resolve_name(preload)()
    gc.freeze()  # The collector would otherwise copy every page into each child.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the wardens.
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                watch_job(*(socket.socket(fileno=descriptor) for descriptor in descriptors))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


@contextmanager
def _quiet_unless_it_fails() -> Iterator[None]:
    """TensorFlow's native code prints notices on import that no setting turns off."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)
