"""Quantizes published image networks, and judges the files on images that no job has seen."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from compiler_core.errors import CompileError
from compiler_core.pipeline import compile_model
from compiler_core.settings import parse_settings

VARIANTS = {
    "default": {"mode": "int8"},
    "integer_only": {"mode": "int8", "integer_only": True, "min_top1_agreement": 0},
}
# The least top-1 agreement of each variant.
TARGETS = {
    "timm_mobilenetv2_100": (0.95, 0.94),
    "timm_efficientnet_b0": (0.95, 0.87),
    "timm_mobilenetv3_small_100": (0.88, 0.70),
}
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def photos(folder: Path, size: tuple[int, int] = (224, 224), mode: str = "RGB") -> np.ndarray:
    """NHWC, from 0 to 1."""
    images = [Image.open(path).convert(mode).resize(size) for path in sorted(folder.glob("*.jpg"))]
    return np.float32(images).reshape(len(images), size[1], size[0], -1) / 255


def compile_case(
    case: Path, out: Path, quantization: dict, samples: np.ndarray | None = None
) -> dict[str, Any]:
    spec = json.loads((case / "case.json").read_text())
    settings: dict[str, Any] = {"quantization": quantization}
    if spec["format"] == "graphdef":
        settings |= {"inputs": list(spec["inputs"]), "outputs": spec["outputs"]}
    if spec["format"] == "graphdef" or spec["needs_shapes"]:
        settings["input_shapes"] = {name: x["shape"] for name, x in spec["inputs"].items()}
    out.mkdir(parents=True)
    if samples is not None:
        np.save(out / "samples.npy", samples)
    given = None if samples is None else out / "samples.npy"
    return compile_model(case / spec["model"], out, parse_settings(settings), given)


class Model:
    """A file with one input and one output, on one thread with XNNPACK."""

    def __init__(self, path: Path) -> None:
        self.size = path.stat().st_size
        self._interpreter = Interpreter(str(path), num_threads=1)
        self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        (self._output,) = self._interpreter.get_output_details()

    def classes(self, images: np.ndarray) -> np.ndarray:
        scale, zero_point = self._input["quantization"]
        if scale:
            images = np.clip(np.rint(images / scale) + zero_point, -128, 127).astype(np.int8)
        chosen = []
        for image in images:
            self._interpreter.set_tensor(self._input["index"], image[None])
            self._interpreter.invoke()
            chosen.append(self._interpreter.get_tensor(self._output["index"]).argmax())
        return np.array(chosen)

    def milliseconds(self) -> float:
        started = time.thread_time()
        self._interpreter.invoke()
        return (time.thread_time() - started) * 1000


def latencies(*models: Model) -> np.ndarray:
    """In turns, so that the machine's load meets all alike."""
    turns = [[min(m.milliseconds() for _ in range(3)) for m in models] for _ in range(15)]
    return np.median(turns, 0)


def imagenet(shared: Path, work: Path, peer: str | None, names: list[str]) -> list[str]:
    calibration, evaluation = (
        ((photos(shared / "datasets/imagenet_sample" / part) - MEAN) / STD)
        .transpose(0, 3, 1, 2)
        .copy()
        for part in ("calibration", "evaluation")
    )
    misses = []
    for name in names:
        case, folder = shared / "corpus/onnx" / name, work / name
        compile_case(case, folder, {})
        exact = Model(folder / "model.tflite")
        truth = exact.classes(evaluation)

        def judged(label: str, path: Path, exact: Model = exact, truth: Any = truth) -> list[float]:
            model = Model(path)
            agreement = np.mean(model.classes(evaluation) == truth)
            ours, floats = latencies(model, exact)
            print(
                f"{label:40} agreement {agreement:.3f}, size {model.size / exact.size:.1%}, "
                f"{ours:.2f} ms against {floats:.2f} ms",
                end="",
            )
            return [agreement, model.size / exact.size, ours / floats]

        for (variant, settings), target in zip(VARIANTS.items(), TARGETS[name], strict=True):
            started, cpu = time.perf_counter(), time.process_time()
            report = compile_case(case, folder / variant, settings, calibration)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
            agreement, size, latency = judged(
                f"{name} {variant}", folder / variant / "model.tflite"
            )
            share = report["quantization"]["int8_mac_share"]
            print(
                f", {share:.1%} of MACs in int8, job {seconds:.0f} s ({cpu:.0f} s CPU)", flush=True
            )
            met = {"agreement": agreement >= target, "size": size <= 0.35, "MACs": share >= 0.85}
            met |= {"latency": latency < 1, "time": seconds < 180}
            misses += [f"{name} {variant}: {what}" for what, is_met in met.items() if not is_met]
        if peer:
            files = folder / "model.tflite", folder / "default/samples.npy", folder / "peer.tflite"
            script = Path(__file__).with_name("quantization_peer.py")
            subprocess.run([peer, "-I", script, *files], check=True, capture_output=True)
            judged(f"{name} ai-edge-quantizer", files[2])
            print(flush=True)
    return misses


def cifar(shared: Path, work: Path) -> list[str]:
    data, case = (
        np.load(shared / "datasets/cifar10_train.npz"),
        shared / "corpus/keras/mlperf_resnet8",
    )
    order = np.random.default_rng(0).permutation(len(data["x"]))
    images, labels = np.float32(data["x"])[order], data["y"].ravel()[order]
    compile_case(case, work / "float", {})
    compile_case(case, work / "int8", VARIANTS["default"], images[:200])
    before, after = (
        100 * np.mean(Model(work / kind / "model.tflite").classes(images[200:]) == labels[200:])
        for kind in ("float", "int8")
    )
    print(f"ResNet-8 accuracy: {before:.2f}% in float, {after:.2f}% in int8", flush=True)
    return ["ResNet-8: accuracy"] * bool(before - after > 0.5 + 1e-9)


def photos_like(example: np.ndarray, folder: Path) -> np.ndarray | None:
    """The photos in the layout and range of a case's own input, if that is a float image."""
    if example.ndim != 4 or example.dtype != np.float32:
        return None
    channels_first = example.shape[3] not in (1, 3)
    height, width, channels = (
        example[0].transpose(1, 2, 0) if channels_first else example[0]
    ).shape
    if channels not in (1, 3) or min(height, width) < 24:
        return None
    images = photos(folder, (width, height), "RGB" if channels == 3 else "L")
    if example.max() > 10:
        images = images * 255
    elif example.min() < 0:
        images = images * 2 - 1 if example.min() >= -1 else (images - MEAN) / STD
    return images.transpose(0, 3, 1, 2) if channels_first else images


def corpus(shared: Path, work: Path, pattern: str) -> list[str]:
    outcomes = []
    for case in sorted(shared.glob(f"corpus/{pattern}")):
        if not (case / "io.npz").exists() or case.name.startswith("trap_"):
            continue
        arrays = np.load(case / "io.npz")
        inputs = [arrays[key] for key in arrays if key.startswith("in:")]
        folder = shared / "datasets/imagenet_sample/calibration"
        if len(inputs) != 1 or (samples := photos_like(inputs[0], folder)) is None:
            continue
        label = f"{case.parent.name}/{case.name}"
        try:
            report = compile_case(case, work / label, VARIANTS["default"], samples)
        except CompileError as error:
            print(f"{label:52} {error.code}: {error.message}", flush=True)
            outcomes += [False] * (error.code != "already_quantized")
            continue
        found, size = report["quantization"], report["after"]["bytes"]
        print(
            f"{label:52} within budget, {len(found['lifted'])} tensors lifted, "
            f"{found['int8_mac_share']:.0%} int8 MACs, size {size / found['float_bytes']:.0%}",
            flush=True,
        )
        outcomes.append(True)
    print(f"{sum(outcomes)} of {len(outcomes)} float image networks are within budget")
    return ["the corpus: share within budget"] * (sum(outcomes) < 0.8 * len(outcomes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="The folder with corpus/ and datasets/.")
    parser.add_argument("part", choices=["imagenet", "cifar", "corpus"])
    parser.add_argument("--peer", metavar="PYTHON", help="A Python that has ai-edge-quantizer.")
    parser.add_argument("--only", default="*", help="A pattern for the names of the cases.")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if asked.part == "imagenet":
            names = [name for name in TARGETS if Path(name).match(asked.only)]
            misses = imagenet(asked.shared, Path(folder), asked.peer, names)
        elif asked.part == "cifar":
            misses = cifar(asked.shared, Path(folder))
        else:
            misses = corpus(asked.shared, Path(folder), f"*/{asked.only}")
    for miss in misses:
        print(f"MISSED {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
