"""A target that is added from outside the compiler."""

import hashlib
from typing import Literal

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.interface import Artifact, Backend
from compiler_core.backends.registry import BACKENDS, register_backend, report_model
from compiler_core.errors import CompileError
from compiler_core.reporting.section import Section
from compiler_core.settings import parse_settings
from compiler_core.strict import StrictModel
from compiler_core.verify.running import Run
from compiler_core.verify.verifier import verify
from graphkiln.output import MODELS
from tests.helpers.compiling import compile_file, refusal
from tests.helpers.nets import Net, write_module


class MatrixSettings(StrictModel):
    dtype: Literal["float32", "int8"] = "float32"


class MatrixSection(Section):
    rows: int


class Matrix(Artifact):
    """The weights of a model that is one dense layer. It is its own runner."""

    name, follows_kernels = "numpy.matmul", False

    def __init__(self, order, path):
        self.module, self.path = order.module, path
        (layer,) = order.module.nodes()
        np.save(path, layer.inputs[1].data.astype(order.settings.dtype))

    @property
    def section(self):
        return MatrixSection(rows=len(np.load(self.path)))

    def check(self, reference, samples, scratch):
        return verify(self.module, reference, self, samples)

    def run(self, signature, calls, kernels, taps=(), overrides=None):
        with np.errstate(all="ignore"):
            results = [call["x0"] @ np.load(self.path).T for call in calls]
        return [Run({"y0": y}, dict.fromkeys(taps, y)) for y in results]


class MatrixBackend(Backend):
    name, file_name, title = "matrix", "matrix.npy", "NumPy"
    settings_type, section_type = MatrixSettings, MatrixSection

    def write(self, order, path):
        return Matrix(order, path)


@pytest.fixture
def model(tmp_path):
    register_backend(MatrixBackend())
    net = Net()
    module = net.module(net(ops.FullyConnected(), net.input(2, 6), net.weights(5, 6)))
    yield write_module(module, tmp_path / "dense.tflite")
    del BACKENDS["matrix"]


def test_it_gets_a_file_settings_and_a_section(model):
    compiled = compile_file(model, targets=["matrix"])
    written = compiled.folder / "matrix.npy"
    assert np.load(written).shape == (5, 6) and not compiled.model.exists()
    report = compiled.report
    assert (report["matrix"], report["settings"]["matrix"]) == ({"rows": 5}, {"dtype": "float32"})
    assert report["sha256"] == {"matrix.npy": hashlib.sha256(written.read_bytes()).hexdigest()}
    assert "matrix" in report_model().model_json_schema()["properties"]


def test_a_wrong_artifact_fails_the_job(model):
    asked = {"targets": ["tflite", "matrix"], "matrix": {"dtype": "int8"}}
    failed = refusal(model, "verification_failed", **asked)
    assert "the NumPy program is wrong at 'y0'" in failed.error.message
    assert failed.report["verification"]["status"] == "failed"
    assert not (failed.folder / "matrix.npy").exists()


def test_a_target_that_is_not_registered_is_refused():
    with pytest.raises(CompileError, match="'tflite'"):
        parse_settings({"targets": ["matrix"]})


def test_the_client_guards_the_file_of_every_target():
    assert set(MODELS) == {backend.file_name for backend in BACKENDS.values()}
