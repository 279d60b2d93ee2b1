"""The bundle's C, compiled with sanitizers."""

import itertools
import zipfile

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Module, Origin, Signature, TensorType
from tests.helpers.nets import Net
from tests.helpers.nnapi import HERE, WARNINGS, command, serve
from tests.helpers.nnapi.lowering import lower_module, lower_net, needs

# An app with two networks: it takes their weights from one file, as from an APK.
APP = r"""
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>
#include "eye_nnapi.h"
#include "model_nnapi.h"

int main(int, char **argv) {
    const int fd = open(argv[1], O_RDONLY);
    const long offset = atol(argv[2]), length = atol(argv[3]), eye_length = atol(argv[4]);
    model_net *net;
    eye_net *eye;
    assert(model_net_create(fd, offset + 4, length, &net) == MODEL_NET_WRONG_WEIGHTS && !net);
    assert(model_net_create(fd, 1 << 30, length, &net) == MODEL_NET_WRONG_WEIGHTS);
    assert(model_net_create(-1, offset, length, &net) == MODEL_NET_UNREADABLE_WEIGHTS);
    assert(model_net_create(fd, -1, length, &net) == MODEL_NET_BAD_ARGUMENT);
    assert(model_net_create(fd, offset, length, &net) == MODEL_NET_OK);
    assert(eye_net_create(fd, 0, eye_length, &eye) == EYE_NET_OK);
    close(fd);

    const model_net_tensor *input = model_net_input(0);
    assert(!strcmp(input->name, "x0") && input->type == MODEL_TYPE_FLOAT32);
    assert(input->rank == 2 && input->dims[1] == 8 && input->bytes == 32 && !model_net_input(1));
    float x[8] = {1, 2, 3, 4, 5, 6, 7, 8}, y[2], z[2];
    const void *inputs[] = {x}, *missing[] = {NULL};
    void *outputs[] = {y}, *eye_outputs[] = {z};
    assert(model_net_invoke(net, missing, outputs) == MODEL_NET_BAD_ARGUMENT);
    for (int call = 0; call < 2; call++) {
        assert(!model_net_invoke(net, inputs, outputs));
        assert(!eye_net_invoke(eye, inputs, eye_outputs));
        fprintf(stderr, "%.9g %.9g %.9g %.9g\n", y[0], y[1], z[0], z[1]);
        x[0] = -5;
    }
    model_net_destroy(net);
    eye_net_destroy(eye);
    model_net_destroy(NULL);
}
"""


def split_model(seed=0, level=None):
    """Subnet, host, subnet, with weights on both sides of the 128 bytes that NNAPI copies."""
    net = Net()
    net.random = np.random.default_rng(seed)
    hidden = net(ops.Round(), net(ops.FullyConnected(), net.input(1, 8), net.weights(6, 8)))
    return lower_net(net, net(ops.FullyConnected(), hidden, net.weights(2, 6)), level=level)


@pytest.fixture(scope="module")
def bundle(link_flags, tmp_path_factory):
    return split_model().bundle(tmp_path_factory.mktemp("split")).build(link_flags)


INPUT = np.arange(1, 9, dtype=np.float32)[None]


def test_it_runs_as_subnet_host_subnet(bundle):
    split_model().assert_like_litert(bundle.run)
    assert bundle.outcome.relaxed == [False, False]


def test_every_status_is_checked_and_no_failure_leaks(bundle):
    for call in itertools.count(1):
        outcome = bundle.attempt([INPUT], NNAPI_FAIL_AT=str(call))
        if outcome.returncode == 0:
            break
        assert outcome.returncode == 1 and "NNAPI is out of memory (1)" in outcome.stderr
    # The first call that did not fail the program must lie past the last one that it makes.
    made = 1 + sum(
        len(m.operands) + sum(o.value is not None for o in m.operands) + len(m.operations) + 9
        for m in outcome.models
    )
    assert call == made + 1


def test_wrong_weights_are_refused(bundle, tmp_path):
    good = (bundle.folder / "weights.bin").read_bytes()
    another = (split_model(seed=1).bundle(tmp_path).folder / "weights.bin").read_bytes()
    assert len(another) == len(good)
    flipped = good[:-20] + bytes([good[-20] ^ 1]) + good[-19:]
    for wrong in (another, flipped, good[:-1], good + b"\0", b""):
        (tmp_path / "wrong.bin").write_bytes(wrong)
        outcome = bundle.attempt([INPUT], tmp_path / "wrong.bin")
        assert outcome.returncode == 1 and "belong to another network" in outcome.stderr


def test_the_example_explains_wrong_arguments(bundle):
    assert "needs exactly 32 bytes" in bundle.attempt([INPUT[:, 1:]]).stderr
    assert "needs exactly 32 bytes" in bundle.attempt([INPUT.astype(float)]).stderr
    usage = bundle.attempt([])
    assert usage.returncode == 2 and "input x0: 32 bytes" in usage.stderr


@needs("c++")
def test_two_networks_share_a_cpp_app_and_an_archive(bundle, link_flags, tmp_path):
    second = split_model(seed=1, level=28)
    eye = second.bundle(tmp_path, prefix="eye", relax_float16=True)
    sources = [*bundle.library_sources, *eye.library_sources]
    command("cc", "-c", *WARNINGS, f"-I{HERE}", *sources, cwd=tmp_path)
    objects = sorted(tmp_path.glob("*.o"))
    symbols = [line.split() for line in command("nm", "--defined-only", *objects).splitlines()]
    exported = [row[2] for row in symbols if len(row) == 3 and row[1].isupper()]
    assert all(name.startswith(("eye_net_", "model_net_")) for name in exported)
    assert not [row for row in symbols if len(row) == 3 and row[1] in "bBC"], "mutable globals"
    (tmp_path / "app.cpp").write_text(APP)
    includes = f"-I{bundle.folder}", f"-I{eye.folder}"
    command("c++", *WARNINGS, *includes, "app.cpp", *objects, *link_flags, cwd=tmp_path)

    ours, theirs = ((b.folder / "weights.bin").read_bytes() for b in (bundle, eye))
    changed = np.where(np.arange(8) == 0, -5, INPUT)
    expected = [
        [lowered.evaluate({"x0": x})["y0"] for lowered in (split_model(), second)]
        for x in (INPUT, changed)
    ]
    for offset in (70_004, 70_001):
        (tmp_path / "apk").write_bytes(theirs.ljust(offset) + ours + bytes(9))
        arguments = map(str, (tmp_path / "apk", offset, len(ours), len(theirs)))
        outcome = serve(tmp_path / "a.out", arguments)
        assert outcome.returncode == 0, outcome.stderr
        np.testing.assert_allclose(np.float32(outcome.stderr.split()), np.ravel(expected))
        assert outcome.relaxed == [False, False, True, True] * 2


def test_names_stay_text(link_flags, tmp_path):
    names = ['"}; #error */ \\', "line\nbreak ??/ %s%n", "模型é1 prefix_ @api_level@ |`"]
    net = Net()
    x = net.graph.add_input(names[0], TensorType(DType.FLOAT32, (3,)))
    for name in names[1:]:
        net.origin = Origin(f"*/ #error {name} /* \\")
        net.graph.add_output(name, net(ops.Round(), net(ops.Exp(), x)))
    result = lower_module(Module([Signature.of("main", net.graph)]))
    bundle = result.bundle(tmp_path).build(link_flags)
    result.assert_like_litert(bundle.run)
    usage = bundle.attempt([]).stderr
    assert all(f" {name}: 12 bytes" in usage for name in names)
    assert (bundle.folder / "README.md").read_text().count("| output") == 2


def test_bad_integers_are_errors_and_no_crash(link_flags, tmp_path):
    net = Net()
    picks, divisor = net.input(2, dtype=DType.INT64), net.input(1, dtype=DType.INT64)
    picked = net(ops.GatherNd(), net.weights(3, 2), picks)
    quotient = net(ops.Div(), np.array([-(2**63)]), divisor)
    bundle = lower_net(net, picked, quotient).bundle(tmp_path).build(link_flags)
    assert bundle.attempt([np.array([2, 1]), np.array([-1])]).returncode == 0
    for inputs in (([3, 0], [1]), ([0, -1], [1]), ([2**32, 0], [1]), ([0, 0], [0])):
        outcome = bundle.attempt([np.array(x) for x in inputs])
        assert outcome.returncode == 1 and "an index is out of range, or" in outcome.stderr


@needs("cmake")
def test_cmake_builds_it_optimized(link_flags, tmp_path):
    result = split_model()
    bundle = result.bundle(tmp_path)
    flags = [*WARNINGS, "-O2", *(flag for flag in link_flags if not flag.startswith("-l"))]
    command(
        "cmake", "-S", bundle.folder, "-B", tmp_path / "b", f"-DCMAKE_C_FLAGS={' '.join(flags)}"
    )
    command("cmake", "--build", tmp_path / "b")
    bundle.example = tmp_path / "b" / "model_example"
    result.assert_like_litert(bundle.run)


def test_the_archive_is_flat_and_repeatable(tmp_path):
    for folder in "ab":
        split_model().bundle(tmp_path / folder)
    assert (tmp_path / "a/nnapi.zip").read_bytes() == (tmp_path / "b/nnapi.zip").read_bytes()
    parts = ["example.c", "graph.c", "internal.h", "kernels.c", "nnapi.h", "runtime.c", "tables.c"]
    assert set(zipfile.ZipFile(tmp_path / "a/nnapi.zip").namelist()) == {
        *("CMakeLists.txt", "README.md", "manifest.json", "weights.bin"),
        *(f"model_{part}" for part in parts),
    }
