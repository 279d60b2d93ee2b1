"""model_c.zip, compiled against stand-in headers and linked with the real TFLite Micro."""

import re
import subprocess
import sys
import zipfile
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.backends.c_source.artifact import resolver_method
from compiler_core.devices.microcontroller.kernels import KERNELS
from compiler_core.ir import DType, TensorType
from tests.helpers import litert
from tests.helpers.compiling import compile_file
from tests.helpers.micro import running_sum
from tests.helpers.nets import Net, write_module
from tests.helpers.quantizing import noise
from tests.helpers.servers import need_program

HEADERS = Path(litert.__file__).with_name("tflite_micro")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fPIC", f"-I{HEADERS}"]
NAME = 'a */ "b" \\\n#error ??/ @array@ prefix_ é'
# The library needs Python's symbols, so a Python process loads it.
CALL = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
assert library.main() == 0
ctypes.CDLL(None).fflush(None)
"""
MAIN = """
#include <stdio.h>
#include <string.h>
#include "net_api.h"
int main(void) {
  const net_input_0_t x[NET_INPUT_0_ELEMENTS] = {%s};
  if (!net_init() || (uintptr_t)net_data %% 16 || net_input(NET_INPUT_COUNT)) return 1;
  for (int call = 0; call < 2; call++) {
    memcpy(net_input(0), x, sizeof x);
    if (!net_invoke()) return 1;
  }
  const net_output_0_t *y = net_output(0);
  for (int at = 0; at < NET_OUTPUT_0_ELEMENTS; at++) printf("%%.9g ", (double)y[at]);
  printf("\\n%%s", NET_INPUT_0_NAME);
  return 0;
}
"""


def bundle(path, samples=None, **settings):
    compiled = compile_file(path, samples, targets=["tflite", "c"], c={"prefix": "net"}, **settings)
    with zipfile.ZipFile(compiled.folder / "model_c.zip") as archive:
        archive.extractall(folder := compiled.folder / "c")
    return compiled, folder


def run(folder, main, compilers=("gcc", "g++")):
    """What the program with this `main` prints."""
    c, cxx = map(need_program, compilers)
    (runtime,) = (file.locate() for file in files("tflite-micro") if file.name == "_runtime.so")
    objects = ["net_data.o", main.replace(".c", ".o")]
    link = ["-shared", "-o", "net.so", *objects, runtime, f"-Wl,-rpath,{runtime.parent}"]
    subprocess.run([c, "-std=c11", *STRICT, "-c", "net_data.c", main], cwd=folder, check=True)
    subprocess.run([cxx, "-std=c++17", *STRICT, "net_runtime.cc", *link], cwd=folder, check=True)
    return subprocess.check_output([sys.executable, "-c", CALL, folder / "net.so"], text=True)


def run_twice_on(folder, x, compilers=("gcc", "g++")):
    (folder / "main.c").write_text(MAIN % ", ".join(map(str, x.ravel())))
    numbers, name = run(folder, "main.c", compilers).split("\n", 1)
    return np.float32(numbers.split()), name


@pytest.mark.parametrize(
    "compilers", [("gcc", "g++"), pytest.param(("clang", "clang++"), marks=pytest.mark.slow)]
)
def test_an_int8_bundle_computes_the_model_and_keeps_names_as_text(tmp_path, compilers):
    net = Net()
    x = net.graph.add_input(NAME, TensorType(DType.FLOAT32, (1, 6, 6, 3)))
    features = net(ops.MaxPool2D(window=(2, 2)), net(ops.Conv2D(), x, net.weights(4, 3, 3, 3)))
    module = net.module(net(ops.FullyConnected(), features, net.weights(5, 36)))
    np.save(samples := tmp_path / "x.npy", noise(module, 30)[NAME])
    path = write_module(module, tmp_path / "m.tflite")
    compiled, folder = bundle(path, samples, quantization={"mode": "int8", "io_type": "int8"})

    spelled = re.findall(r"0x(..),", (folder / "net_data.c").read_text())
    assert bytes.fromhex("".join(spelled)) == compiled.model.read_bytes()
    added = re.findall(r"resolver\.Add(\w+)", (folder / "net_runtime.cc").read_text())
    assert added == ["Conv2D", "FullyConnected", "MaxPool2D"]
    arena = compiled.report["deployment"]["memory"]["arena_bytes"]
    assert f"#define NET_ARENA_BYTES {arena}\n" in (folder / "net_api.h").read_text()

    steps = net.random.integers(-60, 60, x.shape, np.int8)
    results, name = run_twice_on(folder, steps, compilers)
    np.testing.assert_allclose(results, litert.run(compiled.model, {NAME: steps})["y0"][0], atol=1)
    assert name == NAME

    (output,) = compiled.report["interface"][0]["outputs"]
    stored = litert.run(compiled.model, {NAME: 0 * steps})["y0"][0]
    real = (np.float32(stored) - output["zero_points"]) * output["scales"]
    printed = np.float32(run(folder, "net_example.c", compilers).split())
    np.testing.assert_allclose(printed, real, atol=1.01 * output["scales"][0])


def test_a_bundle_keeps_state_between_calls(tmp_path):
    _, folder = bundle(write_module(running_sum(), tmp_path / "m.tflite"))
    assert run_twice_on(folder, np.float32([1, 3]))[0].tolist() == [24, 52]


def test_the_resolver_has_a_method_for_every_kernel():
    header = HEADERS / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    methods = set(re.findall(r"ADD\(([A-Z]\w*)\)", header.read_text()))
    assert {resolver_method(name) for name, types in KERNELS.items() if types} == methods
