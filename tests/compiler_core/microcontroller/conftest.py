import pytest

from compiler_core.devices.microcontroller import fitting, running
from tests.helpers.micro import micro


@pytest.fixture(autouse=True)
def one_child_process(monkeypatch):
    """Starting one for each job would take longer than the jobs."""
    for module in (fitting, running):
        monkeypatch.setattr(module, "TfliteMicro", micro)
