"""Compiles published models with their real weights, from a .pt2 file and with no samples.

    python -m benchmarks.pytorch.pretrained --server URL [NAME ...]

Besides the job's own verification, it compares each artifact with the eager model, at other sizes
than the export saw where sizes are open.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from ai_edge_litert.interpreter import Interpreter

from graphkiln import Client, JobFailed

_OPEN = torch.export.Dim.DYNAMIC
_TOLERANCE = 1e-3


@dataclass
class Case:
    module: torch.nn.Module
    example: dict[str, Any]
    other: dict[str, Any] | None = None
    dynamic_shapes: Any = None


class WhisperStep(torch.nn.Module):
    """One step of the decoder. The caches are [layers, 2, batch, heads, positions, features]."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, ids: Any, cache: Any, cross_cache: Any) -> dict[str, Any]:
        caches = [transformers.DynamicCache(), transformers.DynamicCache()]
        for filled, given in zip(caches, (cache, cross_cache), strict=True):
            for layer, (keys, values) in enumerate(given):
                filled.update(keys, values, layer)
        both = transformers.EncoderDecoderCache(*caches)
        # Only its presence counts: the cross cache has all that the decoder reads of the audio.
        audio = cross_cache.new_zeros(1, cross_cache.shape[4], self.head.in_features)
        hidden = self.decoder(ids, encoder_hidden_states=audio, past_key_values=both)[0]
        grown = [torch.stack([layer.keys, layer.values]) for layer in caches[0].layers]
        return {"logits": self.head(hidden), "new_cache": torch.stack(grown)}


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_decoder() -> Case:
    def step(past: int) -> dict[str, Any]:
        cache, cross_cache = (torch.randn(4, 2, 1, 6, length, 64) for length in (past, 1500))
        return {"ids": torch.randint(50000, (1, 1)), "cache": cache, "cross_cache": cross_cache}

    shapes = {"ids": None, "cache": {4: _OPEN}, "cross_cache": None}
    return Case(WhisperStep(whisper()), step(5), step(23), shapes)


def minilm() -> Case:
    def text(length: int) -> dict[str, Any]:
        mask = (torch.arange(length) < length - 3).long()[None]
        return {"input_ids": torch.randint(30000, (1, length)) * mask, "attention_mask": mask}

    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return Case(module, text(16), text(41), {name: {1: _OPEN} for name in text(16)})


CASES: dict[str, Callable[[], Case]] = {
    "resnet50": lambda: Case(
        timm.create_model("resnet50.a1_in1k", pretrained=True), {"x": torch.randn(1, 3, 224, 224)}
    ),
    "dinov2-small": lambda: Case(
        transformers.AutoModel.from_pretrained("facebook/dinov2-small"),
        {"pixel_values": torch.randn(1, 3, 224, 224)},
    ),
    "whisper-encoder": lambda: Case(
        whisper().model.encoder, {"input_features": torch.randn(1, 80, 3000)}
    ),
    "whisper-decoder": whisper_decoder,
    "minilm": minilm,
}


def largest_error(artifact: Path, case: Case) -> float:
    """As a share of each output's peak."""
    inputs = case.other or case.example
    expected = case.module(**inputs)
    expected = {"output_0": expected} if isinstance(expected, torch.Tensor) else dict(expected)
    run = Interpreter(str(artifact)).get_signature_runner()
    results = run(**{name: x.numpy() for name, x in inputs.items()})
    return max(
        float(np.abs(results[k] - y.numpy()).max() / y.abs().max()) for k, y in expected.items()
    )


def is_right(client: Client, name: str, folder: Path) -> bool:
    torch.manual_seed(0)
    case = CASES[name]()
    module = case.module.eval().requires_grad_(False)
    program = torch.export.export(module, (), case.example, dynamic_shapes=case.dynamic_shapes)
    torch.export.save(program, folder / "model.pt2")
    try:
        job = client.compile(folder / "model.pt2", folder / "out", cache=False)
    except JobFailed as failure:
        print(f"{name}: {failure.code}: {failure.message}", flush=True)
        return False
    verification, error = job.report["verification"], largest_error(job.files["model.tflite"], case)
    print(
        f"{name}: verification {verification['status']} on "
        f"{len(verification['signatures'][0]['cases'])} generated cases, "
        f"{job.report['after']['operators']} operators; {error:.1e} off the eager model",
        flush=True,
    )
    return verification["status"] == "passed" and error <= _TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--server", required=True)
    arguments = parser.parse_args()
    with Client(arguments.server) as client, tempfile.TemporaryDirectory() as folder:
        verdicts = [is_right(client, name, Path(folder)) for name in arguments.names]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
