"""The target `c`."""

from pathlib import Path

from pydantic import Field

from compiler_core.backends.interface import Artifact, Backend, Order
from compiler_core.strict import StrictModel


class CSettings(StrictModel):
    prefix: str = Field(default="model", pattern=r"^[a-z][a-z0-9_]{0,39}$")
    """Starts every symbol and source file name of `model_c.zip`, so that two models fit in one
    firmware."""


class CBackend(Backend):
    name, file_name, title = "c", "model_c.zip", "C source"
    settings_type = CSettings
    device = "microcontroller"

    def write(self, order: Order, path: Path) -> Artifact:
        """It holds the very file that the job proves."""
        from compiler_core.backends.c_source.artifact import write_bundle

        write_bundle(order, path)
        return Artifact()
