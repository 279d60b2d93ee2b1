import pytest

from compiler_core import ops
from compiler_core.passes import PASSES
from compiler_core.rewrite import rule


@pytest.fixture
def plant(monkeypatch):
    """Installs a pass that replaces each sine by `wrong(edit, x)`."""

    def install(wrong):
        @rule(ops.Sin)
        def planted(node, edit):
            edit.replace(node.output, wrong(edit, node.inputs[0]))

        monkeypatch.setitem(PASSES, "planted", planted)

    return install
