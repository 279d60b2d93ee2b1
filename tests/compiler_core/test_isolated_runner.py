import os
import threading

import numpy as np
import pytest

from compiler_core.verify.isolated import IsolatedRunner
from compiler_core.verify.running import CannotRun, Kernels, Run


class Touchy:
    """Doubles its input, refuses a 0 and aborts on a negative number."""

    name, follows_kernels = "touchy", False

    def __init__(self, is_installed):
        if not is_installed:
            raise CannotRun("Install `touchy`.")
        os.write(2, b"loaded\n")

    def run(self, signature, calls, kernels, taps, overrides):
        x = calls[0]["x"]
        os.write(2, f"given {x}\n".encode())
        if x < 0:
            os.abort()
        if x == 0:
            raise CannotRun("no zeros")
        return [Run({"y": 2 * x}, {})]


def test_a_crash_is_a_refusal_with_the_runtimes_words_and_the_next_call_works():
    def run(x):
        return runner.run("main", [{"x": np.array(x)}], Kernels.BUILTIN)[0].outputs["y"]

    with (busy := threading.Lock()):
        threading.Thread(target=busy.acquire).start()
        runner = IsolatedRunner(Touchy, True)
    assert (runner.name, runner.output) == ("touchy", "loaded\n")
    assert (run(2), runner.output) == (4, "given 2\n")
    with pytest.raises(CannotRun, match=r"no zeros.*given 0"):
        run(0)
    with pytest.raises(CannotRun, match=r"crashed.*given -1"):
        run(-1)
    assert run(3) == 6


def test_a_runtime_that_is_missing_is_a_refusal():
    with pytest.raises(CannotRun, match="Install `touchy`"):
        IsolatedRunner(Touchy, False)
