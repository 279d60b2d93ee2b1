"""A runner in a process of its own, so that a runtime which aborts cannot take the job with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compiler_core.errors import excerpt
from compiler_core.ir import Array
from compiler_core.isolation import ChildProcess, Crashed
from compiler_core.verify.running import CannotRun, Kernels, Run, Runner, Tensors

_LAST_LINES = 4
# In the child, its one object.
_hosted: list[Any] = []


class Isolated:
    """Stands for `make(*arguments)`, which is called in the child and must be importable. A crash
    there is CannotRun here, and the next call gets a new child."""

    def __init__(self, make: Callable[..., object], *arguments: Any) -> None:
        self._recipe = (make, arguments)
        self._child: ChildProcess | None = None
        # What the runtime printed during the last call, or while it was made.
        self.output = ""
        self._start()

    def call(self, method: str, *arguments: Any) -> Any:
        """Any method of the object in the child."""
        if self._child is None:
            self._start()
        return self._in_child(_call_hosted, method, arguments)

    def close(self) -> None:
        """Ends the child now, and not when this object is collected."""
        if self._child:
            self._child.close()
        self._child = None

    def _start(self) -> None:
        self._child = ChildProcess()
        try:
            self._in_child(_host, *self._recipe)
        except Exception:
            self.close()
            raise

    def _in_child(self, function: Callable[..., Any], *arguments: Any) -> Any:
        child = self._child
        assert child is not None
        try:
            return child.call(function, *arguments)
        except Crashed as crash:
            child.output = crash.output
            self.close()
            raise CannotRun(self._explain("the runtime crashed", crash.output)) from None
        except CannotRun as error:
            raise CannotRun(self._explain(str(error), child.output)) from None
        finally:
            self.output = child.output

    @staticmethod
    def _explain(fault: str, output: str) -> str:
        last_words = " ".join(output.strip().splitlines()[-_LAST_LINES:])
        return f"{fault} (it printed: {excerpt(Crashed(last_words))})" if last_words else fault


class IsolatedRunner(Isolated):
    """A `Runner`, where `make` gives one."""

    def __init__(self, make: Callable[..., Runner], *arguments: Any) -> None:
        super().__init__(make, *arguments)
        printed = self.output
        self.name: str = self.call("__getattribute__", "name")
        self.follows_kernels: bool = self.call("__getattribute__", "follows_kernels")
        self.output = printed

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        runs: list[Run] = self.call("run", signature, calls, kernels, taps, overrides)
        return runs


def _host(make: Callable[..., object], arguments: Sequence[Any]) -> None:
    _hosted.append(make(*arguments))


def _call_hosted(method: str, arguments: Sequence[Any]) -> Any:
    return getattr(_hosted[0], method)(*arguments)
