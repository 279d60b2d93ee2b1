"""One corpus case: compile it, build the bundle's C, run it, and judge the outputs."""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.nnapi.vectors import forms_in
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Array
from compiler_core.pipeline import compile_model
from compiler_core.settings import parse_settings
from compiler_core.verify.running import Tensors
from tests.helpers.nnapi import Bundle

TOLERANCE = 1e-3
_KERNEL_SETS = (
    OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    OpResolverType.BUILTIN_REF,
    OpResolverType.BUILTIN,
)
# What the target cannot do, as its refusals word it.
_EXCUSES = ("control flow", "keeps state", "CUSTOM", "Rfft", "random", "depends on the data")


@dataclass
class Result:
    name: str
    # right, one step off, refused, not imported, or FAILED
    verdict: str
    detail: str
    report: dict | None = None
    forms: set = field(default_factory=set)


class OneStepOff(Exception):
    """Within the bound for one operator, but beyond the spread: neither right nor broken."""


def check_case(folder: Path, link_flags: list[str], overrides: dict[str, Any]) -> Result:
    name, spec = (
        f"{folder.parent.name}/{folder.name}",
        json.loads((folder / "case.json").read_text()),
    )
    stored = np.load(folder / "io.npz")
    inputs = {key: stored[f"in:{key}"] for key in spec["inputs"]}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        try:
            report = _compile(folder, spec, inputs, out, overrides)
        except CompileError as error:
            return Result(name, _verdict_on(error, out), error.message[:200])
        try:
            bundle = Bundle(out / "nnapi.zip", out / "bundle").build(link_flags)
            bundle.compile_for_android()
            # A SavedModel is called by name, and everything else by position.
            by_name = spec["format"] == "savedmodel"
            names = [entry["name"] for entry in bundle.manifest["inputs"]]
            outputs = bundle.run(
                inputs if by_name else dict(zip(names, inputs.values(), strict=True))
            )
            actual = [outputs[key] for key in spec["outputs"]] if by_name else outputs.values()
            is_quantized = "operator_steps" in report["verification"]
            spreads = _spreads(out / "model.tflite", inputs) if is_quantized else None
            detail = _judge(actual, [stored[f"out:{key}"] for key in spec["outputs"]], spreads)
        except OneStepOff as error:
            return Result(name, "one step off", str(error), report)
        except AssertionError as error:
            return Result(name, "FAILED", str(error)[:600], report)
    forms = {form for model in bundle.outcome.models for form in forms_in(model)}
    return Result(name, "right", detail, report, forms)


def _compile(
    folder: Path, spec: dict[str, Any], inputs: Tensors, out: Path, overrides: dict[str, Any]
) -> dict[str, Any]:
    shapes = {key: entry["shape"] for key, entry in spec["inputs"].items()}
    settings, samples = {"targets": ["tflite", "nnapi"], **overrides}, None
    if spec["format"] == "graphdef":
        settings |= {"inputs": list(inputs), "outputs": spec["outputs"]}
    if spec["format"] == "graphdef" or spec["needs_shapes"]:
        settings["input_shapes"] = shapes
    if spec.get("needs_samples") or not all(array.ndim for array in inputs.values()):
        np.savez(samples := out / "samples.npz", **{f"0/{key}": x for key, x in inputs.items()})

    def attempt(said: dict[str, Any]) -> dict[str, Any]:
        return compile_model(folder / spec["model"], out, parse_settings(said), samples)["nnapi"]

    is_single = all(shape[:1] in ([], [1]) for shape in shapes.values())
    try:
        return attempt(settings if is_single else settings | {"input_shapes": shapes})
    except CompileError as error:
        if "input_shapes" in settings or "Pin them in `input_shapes`" not in error.message:
            raise
        return attempt(settings | {"input_shapes": shapes})


def _verdict_on(error: CompileError, out: Path) -> str:
    if json.loads((out / "report.json").read_text())["importer"] is None:
        return "not imported"
    is_excused = any(excuse in error.message for excuse in _EXCUSES)
    return "refused" if error.code is ErrorCode.UNSUPPORTED_OPERATOR and is_excused else "FAILED"


def _spreads(model: Path, inputs: Tensors) -> list[float]:
    """For each output, how far apart LiteRT's own kernels are on these inputs."""
    results = []
    for kernels in _KERNEL_SETS:
        runtime = Interpreter(str(model), experimental_op_resolver_type=kernels)
        runtime.allocate_tensors()
        for slot, array in zip(runtime.get_input_details(), inputs.values(), strict=True):
            runtime.set_tensor(slot["index"], array)
        runtime.invoke()
        results.append([runtime.get_tensor(slot["index"]) for slot in runtime.get_output_details()])
    return [
        max(_gap(*pair) for pair in combinations(same, 2)) for same in zip(*results, strict=True)
    ]


def _gap(a: Array, b: Array | int) -> float:
    return float(np.abs(a.astype(np.float64) - b).max(initial=0))


def _judge(actual: Iterable[Array], expected: list[Array], spreads: list[float] | None) -> str:
    shown = []
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{got.shape} for {want.shape}"
        gap, peak = _gap(got, want), _gap(want, 0) or 1
        allowed = TOLERANCE * peak if want.dtype.kind == "f" else 0
        if spreads:
            allowed = max(allowed, spreads[index])
        if spreads and want.dtype.kind != "f" and allowed < gap == 1:
            raise OneStepOff(f"output {index} is one step off, and LiteRT's kernels agree exactly")
        assert gap <= allowed, f"output {index} is off by {gap:.3g}; allowed is {allowed:.3g}"
        shown.append(
            (gap / peak, f"off by {gap:.3g}, spread {spreads[index]:.3g}" if spreads else "")
        )
    share, words = max(shown)
    return words or f"{share:.1e} of the peak"
