"""A format that is added from outside the compiler."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.importers.formats import IMPORTERS, register_importer
from compiler_core.importers.interface import Found, Importer
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import Source
from compiler_core.inspection import inspect_model
from compiler_core.ir import Builder, DType, Graph, Module, Signature, TensorType
from compiler_core.verify.running import Run
from tests.helpers.compiling import assert_close, compile_file, normal, refusal


@dataclass
class Polyval:
    coefficients: np.ndarray
    name, follows_kernels = "numpy.polyval", False

    def run(self, signature, calls, kernels, taps=(), overrides=None):
        with np.errstate(all="ignore"):
            return [Run({"y": np.polyval(self.coefficients, call["x"])}, {}) for call in calls]


class PolynomialImporter(Importer):
    """`POLY 2 0 1` is 2x² + 1."""

    title = "polynomials"

    def sniff(self, path, head):
        return Found(self, path) if head.startswith(b"POLY ") else None

    def outline(self, found, limits, scratch):
        return Outline("polynomial", [], Counter(term=len(self.coefficients(found))))

    def load(self, found, settings, limits, scratch):
        graph = Graph()
        build, x = Builder(graph), graph.add_input("x", TensorType(DType.FLOAT32, (2, 8)))
        first, *others = self.coefficients(found)
        y = build.like(x, first)
        for coefficient in others:
            y = build(ops.Add(), build(ops.Mul(), y, x), build.like(x, coefficient))
        graph.add_output("y", y)
        reference = Polyval(np.float32(found.path.read_text().split()[1:]))
        return Source("polynomial", Module([Signature.of("serving_default", graph)]), reference)

    def coefficients(self, found):
        return [float(word) for word in found.path.read_text().split()[1:]]


@pytest.fixture
def importer():
    register_importer(importer := PolynomialImporter())
    yield importer
    IMPORTERS.remove(importer)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.txt").write_text("POLY 2 -3 0.5\n")
    return tmp_path / "model.txt"


def test_it_is_compiled_verified_and_inspected(importer, model, tmp_path):
    compiled, x = compile_file(model), normal(2, 8)
    assert_close(compiled.run(x=x)["y"], 2 * x * x - 3 * x + 0.5)
    verification = compiled.report["verification"]
    assert (verification["status"], verification["reference"]) == ("passed", "numpy.polyval")
    inspection = inspect_model(model, tmp_path / "inspected")
    assert (inspection["format"], inspection["operators"]) == ("polynomial", {"term": 3})


def test_a_wrong_import_fails_the_job(importer, model):
    importer.coefficients = lambda found: [0.5, -3, 2]
    refusal(model, "verification_failed")


def test_a_refusal_lists_the_registered_formats(importer, model):
    model.write_text("MONO 1\n")
    assert "and polynomials." in refusal(model, "unrecognized_format").error.message
