"""Quantizes published networks, and judges the files on inputs that no job has seen."""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from benchmarks.quantization.network import Network, Samples
from benchmarks.quantization.photos import for_imagenet, photos_like
from benchmarks.quantization.timing import exit_code, time_files
from compiler_core.errors import CompileError


@dataclass(frozen=True)
class Target:
    agreement: float
    int8_macs: float = 0.85
    size: float = 0.35


CONVOLUTIONAL = {
    "timm_mobilenetv2_100": {"default": Target(0.95), "integer_only": Target(0.94)},
    "timm_efficientnet_b0": {"default": Target(0.95), "integer_only": Target(0.87)},
    "timm_mobilenetv3_small_100": {"default": Target(0.93), "integer_only": Target(0.70)},
}
TRANSFORMERS = {"deit": Target(0.95, int8_macs=0.9, size=0.32), "distilbert": Target(0.98)}
_MOST_CPU_SECONDS = 180
_PHOTOS = "datasets/imagenet_sample"


def judge(
    network: Network, evaluation: Samples, targets: dict[str, Target], peer: str | None
) -> list[str]:
    """Prints how often each variant agrees with the float file, and returns what missed."""
    network.compile("float")
    truth, name, misses = network.classes("float", evaluation), network.folder.name, []

    def measured(variant: str) -> tuple[float, str]:
        agreement = np.mean(network.classes(variant, evaluation) == truth)
        label = f"{name} {variant}"
        return agreement, f"{label:40} agreement {agreement:.3f}, size {network.size(variant):.1%}"

    for variant, target in targets.items():
        report = network.compile(variant)
        share, seconds = report["quantization"]["int8_mac_share"], report["cpu_seconds"]
        agreement, line = measured(variant)
        print(f"{line}, {share:.1%} of MACs in int8, job {seconds:.0f} s of CPU", flush=True)
        met = {
            "agreement": agreement >= target.agreement,
            "size": network.size(variant) <= target.size,
            "MACs": share >= target.int8_macs,
            "time": seconds < _MOST_CPU_SECONDS,
        }
        misses += [f"{name} {variant}: {what}" for what, is_met in met.items() if not is_met]
    if peer and network.quantize_by_peer(peer):
        print(measured("peer")[1], flush=True)
    return misses


def imagenet(asked: argparse.Namespace, work: Path) -> list[str]:
    calibration, evaluation = _imagenet_photos(asked.shared)
    misses = []
    for name in (name for name in CONVOLUTIONAL if fnmatch(name, asked.only)):
        network = Network.of_corpus(asked.shared / "corpus/onnx" / name, work / name, calibration)
        misses += judge(network, evaluation, CONVOLUTIONAL[name], asked.peer)
    return misses


def int4(asked: argparse.Namespace, work: Path) -> list[str]:
    """It has no targets."""
    calibration, evaluation = _imagenet_photos(asked.shared)
    case = asked.shared / "corpus/onnx/timm_mobilenetv2_100"
    network = Network.of_corpus(case, work / case.name, calibration)
    network.compile("float")
    truth = network.classes("float", evaluation)
    for variant in ("int4_no_samples", "int4_no_budget", "int4"):
        share = network.compile(variant)["quantization"]["mac_shares"].get("int4", 0)
        agreement = np.mean(network.classes(variant, evaluation) == truth)
        print(
            f"{variant:20} agreement {agreement:.3f}, size {network.size(variant):.1%}, "
            f"{share:.0%} of MACs in int4",
            flush=True,
        )
    return []


def transformers(asked: argparse.Namespace, work: Path) -> list[str]:
    exported = work / "exported"
    if not (exported / f"distilbert.{asked.format}").exists():
        exported.mkdir(parents=True, exist_ok=True)
        command = [asked.torch, "-m", "benchmarks.quantization.export", exported, asked.format]
        subprocess.run(command, check=True)
    texts = [dict(np.load(exported / f"{part}.npz")) for part in ("calibration", "evaluation")]
    samples = {"deit": _imagenet_photos(asked.shared), "distilbert": texts}
    misses = []
    for name in (name for name in TRANSFORMERS if fnmatch(name, asked.only)):
        calibration, evaluation = samples[name]
        network = Network(exported / f"{name}.{asked.format}", work / name, calibration)
        misses += judge(network, evaluation, {"default": TRANSFORMERS[name]}, asked.peer)
    return misses


def cifar(asked: argparse.Namespace, work: Path) -> list[str]:
    data = np.load(asked.shared / "datasets/cifar10_train.npz")
    order = np.random.default_rng(0).permutation(len(data["x"]))
    images, labels = np.float32(data["x"])[order], data["y"].ravel()[order]
    case = asked.shared / "corpus/keras/mlperf_resnet8"
    network, accuracies = Network.of_corpus(case, work / case.name, images[:200]), []
    for variant in ("float", "default"):
        network.compile(variant)
        accuracies.append(100 * np.mean(network.classes(variant, images[200:]) == labels[200:]))
    before, after = accuracies
    print(f"ResNet-8 accuracy: {before:.2f}% in float, {after:.2f}% in int8", flush=True)
    return ["ResNet-8: accuracy"] * bool(before - after > 0.5 + 1e-9)


def corpus(asked: argparse.Namespace, work: Path) -> list[str]:
    passed, misses = 0, []
    for case in sorted(asked.shared.glob(f"corpus/*/{asked.only}")):
        if (samples := _photos_for(case, asked.shared, "calibration")) is None:
            continue
        label = f"{case.parent.name}.{case.name}"
        network = Network.of_corpus(case, work / label, samples)
        try:
            network.compile("float")
            found = network.compile("default")["quantization"]
        except CompileError as error:
            if error.code != "already_quantized":
                misses.append(f"{label}: {error.message}")
            print(f"{label:52} {error.code}", flush=True)
            continue
        passed += 1
        has_peer = asked.peer and network.quantize_by_peer(asked.peer)
        unseen = _photos_for(case, asked.shared, "evaluation")
        assert unseen is not None
        ratios = (
            f"{variant} {network.least_snr_db(variant, unseen):.1f} dB"
            for variant in (["default", "peer"] if has_peer else ["default"])
        )
        print(
            f"{label:52} within budget, {found['int8_mac_share']:.0%} int8 MACs, "
            f"size {network.size('default'):.0%}; on other photos: {', '.join(ratios)}",
            flush=True,
        )
    print(f"{passed} of {passed + len(misses)} float image networks are within budget")
    return misses


def _imagenet_photos(shared: Path) -> list[Samples]:
    return [for_imagenet(shared / _PHOTOS / part) for part in ("calibration", "evaluation")]


def _photos_for(case: Path, shared: Path, part: str) -> np.ndarray | None:
    """None unless the case is a network of one float image."""
    if not (case / "io.npz").exists() or case.name.startswith("trap_"):
        return None
    arrays = np.load(case / "io.npz")
    inputs = [arrays[key] for key in arrays if key.startswith("in:")]
    return photos_like(inputs[0], shared / _PHOTOS / part) if len(inputs) == 1 else None


def main() -> int:
    parts = {part.__name__: part for part in (imagenet, int4, transformers, cifar, corpus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="The folder with corpus/ and datasets/.")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peer", metavar="PYTHON", help="A Python that has ai-edge-quantizer.")
    parser.add_argument(
        "--torch", metavar="PYTHON", default=sys.executable, help="One with timm and transformers."
    )
    parser.add_argument("--format", choices=["pt2", "onnx"], default="pt2", help="Of transformers.")
    parser.add_argument("--only", default="*", help="A pattern for the names of the cases.")
    parser.add_argument(
        "--keep", type=Path, help="Leave the files in this folder, to be timed later by `timing`."
    )
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        misses = parts[asked.part](asked, asked.keep or Path(folder))
        if not asked.keep:
            misses += time_files(Path(folder))
    return exit_code(misses)


if __name__ == "__main__":
    sys.exit(main())
