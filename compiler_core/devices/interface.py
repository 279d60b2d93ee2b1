"""What a device is: where the TFLite file will run."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from compiler_core.backends.capabilities import UNRESTRICTED, Capabilities
from compiler_core.decompositions.legalizer import Runtime
from compiler_core.devices.delegates import predicted
from compiler_core.ir import Module, Node
from compiler_core.reporting.deployment import Delegation
from compiler_core.reporting.verification import Float16
from compiler_core.rewrite import Rule
from compiler_core.verify.cases import Case
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Kernels, Runner
from compiler_core.verify.samples import Samples
from compiler_core.verify.verifier import verify


@dataclass(frozen=True)
class DeviceFile:
    """A TFLite file that was fitted to the device."""

    module: Module
    path: Path
    # Runs it on the CPU, where the job has proved it already.
    litert: Runner
    # By signature, the cases on which the float model agreed with its source.
    cases: Mapping[str, Sequence[Case]] = field(default_factory=dict)
    # If the job quantized it: runs that float model on the CPU.
    unquantized: Runner | None = None


@dataclass(frozen=True)
class Observations:
    """What running the file on the device showed, besides whether it is right."""

    # Its entry among the report's `deployment.delegates`, in place of a prediction.
    delegation: Delegation | None = None
    float16: Float16 | None = None


class Device(Runtime):
    """As a `Runtime`, it has `objection`, `workarounds` and `falls_back`. It is asked about
    composite operators too, and chooses their form by its objection.

    The API imports every device, so one imports its heavy parts in the methods that get a file.
    """

    # In the setting `device`, and in messages.
    name: ClassVar[str]
    title: ClassVar[str]
    # By TFLite's name, the operators for which its tables have a row, be it a refusal.
    operators: ClassVar[Collection[str]]
    cost_version: ClassVar[int] = 1
    # If so, an open batch becomes 1, and other open sizes must be in `input_shapes`.
    needs_static_shapes: ClassVar[bool] = False
    # If not, the model computes in int32, and so its int64 inputs and outputs become that.
    has_int64: ClassVar[bool] = True
    # Those of the environment that its runtime reads. The sandbox passes them on to a job.
    variables: ClassVar[Sequence[str]] = ()
    # The quantized forms that it computes.
    capabilities: ClassVar[Capabilities] = UNRESTRICTED
    # Its own passes, each a knob, in the order in which they are tried after the general ones.
    tunings: ClassVar[Sequence[Rule]] = ()
    # Those of them that pay in a quantized model too.
    integer_tunings: ClassVar[Sequence[Rule]] = ()

    @abstractmethod
    def cost(self, nodes: Sequence[Node]) -> float:
        """In a unit of its own, and from tables alone: the same job must give the same bytes."""

    @abstractmethod
    def runner(self, file: DeviceFile) -> Runner:
        """Runs the file on the device's own runtime. Raises CannotRun if this machine cannot."""

    def check(
        self, module: Module, runner: Runner, reference: Runner, samples: Samples | None
    ) -> list[Finding]:
        """Raises Mismatch. For a quantized file, the reference is that file on the CPU."""
        return verify(module, reference, runner, samples, kernels=[Kernels.BUILTIN])

    def observe(self, runner: Runner) -> Observations:
        """After `check` has found no fault."""
        return Observations()

    def files_needed(self) -> list[Path]:
        """What its runtime reads outside the usual libraries. The sandbox lets a job read it."""
        return []

    def delegation(self, module: Module, path: Path) -> Delegation | None:
        """Its entry among the report's `deployment.delegates`."""
        return predicted(module, self)
