import shutil

import pytest

from tests.helpers.nnapi import build_library


@pytest.fixture(scope="session")
def link_flags(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("cc is not installed")
    return build_library(tmp_path_factory.mktemp("neuralnetworks"))
