"""Builds a bundle's C with sanitizers, and runs it against the evaluator."""

import json
import os
import re
import socket
import subprocess
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from compiler_core.backends.nnapi.evaluator import Rejected, compute, validate
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type

HERE = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_OP_FAILED = 5


def _operation_names():
    enums = (HERE / "android/NeuralNetworks.h").read_text().split("enum {")
    pattern = r"ANEURALNETWORKS_(\w+)(?: SINCE\(\d+\))? = (\d+)"
    return {int(code): name for name, code in re.findall(pattern, enums[2])}


_OPERATIONS = _operation_names()


def command(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_library(folder):
    """Returns the flags that link it."""
    flags = ["-std=c99", *WARNINGS, *SANITIZERS, f"-I{HERE}", "-shared", "-fPIC"]
    command("cc", *flags, HERE / "library.c", "-o", folder / "libneuralnetworks.so")
    return [
        f"-I{HERE}",
        *SANITIZERS,
        f"-L{folder}",
        f"-Wl,-rpath,{folder}",
        "-lneuralnetworks",
        "-lm",
    ]


@dataclass
class Outcome:
    returncode: int = 0
    stderr: str = ""
    # What the library was asked to compute, in order.
    models: list = field(default_factory=list)
    relaxed: list = field(default_factory=list)
    rejections: list = field(default_factory=list)


def serve(program, arguments, level=31, **environment):
    """Run a program that links the library, and answer its requests."""
    outcome, (ours, theirs) = Outcome(), socket.socketpair()
    environment = os.environ | environment | {"NNAPI_EVALUATOR_FD": str(theirs.fileno())}
    with ours, ours.makefile("rb") as requests:
        with theirs:
            process = subprocess.Popen(
                [program, *arguments],
                env=environment,
                pass_fds=[theirs.fileno()],
                stderr=subprocess.PIPE,
            )
        while requests.peek(1):
            ours.sendall(_answer(requests, level, outcome))
    outcome.stderr = process.communicate()[1].decode(errors="replace")
    outcome.returncode = process.returncode
    assert "Sanitizer" not in outcome.stderr and "runtime error" not in outcome.stderr, (
        outcome.stderr
    )
    return outcome


def _answer(requests, level, outcome):
    def block(dtype=np.uint32):
        return np.frombuffer(requests.read(int.from_bytes(requests.read(4), "little")), dtype)

    (count, is_relaxed), model = block(), Model()
    for _ in range(count):
        (code, zero_point, channel_dim), (scale,) = block(np.int32).tolist(), block("f").tolist()
        dims, scales = tuple(block().tolist()), tuple(block("f").tolist())
        value = block(Type(code).numpy)
        value = value.reshape(dims) if value.size else None
        model.operands.append(
            Operand(Type(code), dims, scale, zero_point, channel_dim, scales, value)
        )
    words = iter(block().tolist())
    for code in words:
        counts = next(words), next(words)
        sides = [tuple(next(words) for _ in range(count)) for count in counts]
        model.operations.append(Operation(_OPERATIONS[code], *sides))
    model.inputs, model.outputs = block().tolist(), block().tolist()
    inputs = [block(model.operands[index].type.numpy) for index in model.inputs]
    outcome.models.append(model)
    outcome.relaxed.append(bool(is_relaxed))
    try:
        validate(model, level)
        return bytes(4) + b"".join(output.tobytes() for output in compute(model, inputs))
    except Rejected as error:
        outcome.rejections.append(str(error))
        return _OP_FAILED.to_bytes(4, "little")


class Bundle:
    def __init__(self, archive, folder):
        with zipfile.ZipFile(archive) as members:
            members.extractall(folder)
        self.folder, self.manifest = folder, json.loads((folder / "manifest.json").read_text())
        self.level, self.example = self.manifest["api_level"], folder / "example"

    @property
    def library_sources(self):
        return [path for path in sorted(self.folder.glob("*.c")) if "_example" not in path.name]

    def build(self, link_flags):
        sources = sorted(self.folder.glob("*.c"))
        command("cc", "-std=c99", *WARNINGS, *sources, *link_flags, "-o", self.example)
        return self

    def compile_for_android(self, level=None):
        """The files that build the graph need no C library, so no NDK."""
        target = f"--target=aarch64-linux-android{level or self.level}"
        sources = [f"{self.manifest['prefix']}_{part}.c" for part in ("graph", "tables")]
        flags = ["-std=c99", "-ffreestanding", "-nostdlibinc", *WARNINGS, f"-I{HERE}"]
        command("clang", target, *flags, "-c", *sources, cwd=self.folder)

    def attempt(self, inputs, weights=None, **environment):
        """`inputs` are arrays, in order."""
        paths = [self.folder / f"in{index}.raw" for index in range(len(inputs))]
        for path, array in zip(paths, inputs, strict=True):
            path.write_bytes(array.tobytes())
        arguments = [weights or self.folder / "weights.bin", *paths, *self._output_paths()]
        return serve(self.example, arguments, self.level, **environment)

    def run(self, inputs):
        """Arrays by name, in and out."""
        self.outcome = self.attempt([inputs[entry["name"]] for entry in self.manifest["inputs"]])
        assert self.outcome.returncode == 0, (self.outcome.stderr, self.outcome.rejections)
        return {
            entry["name"]: np.fromfile(path, entry["dtype"]).reshape(entry["shape"])
            for entry, path in zip(self.manifest["outputs"], self._output_paths(), strict=True)
        }

    def _output_paths(self):
        return [self.folder / f"out{index}.raw" for index in range(len(self.manifest["outputs"]))]
