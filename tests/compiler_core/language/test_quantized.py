"""The quantized modes, on values: each file's logits against transformers'."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from compiler_core.errors import ErrorCode
from compiler_core.language import int4, weights
from compiler_core.language.fidelity import log_probabilities
from compiler_core.quantize.blocks import round_plainly_in_blocks
from tests.helpers.checkpoints import (
    PROSE,
    compile_checkpoint,
    logits_of_file,
    logits_of_transformers,
    refusal,
    save_checkpoint,
)

pytestmark = pytest.mark.slow

TOKENS = np.random.default_rng(0).integers(400, size=48).tolist()
KERNELS = [OpResolverType.BUILTIN, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


def divergence(folder, out, kernels=OpResolverType.BUILTIN):
    theirs = log_probabilities(logits_of_transformers(folder, TOKENS)[8:])
    ours = log_probabilities(logits_of_file(out / "model.tflite", TOKENS, 8, kernels))
    return float((np.exp(theirs) * (theirs - ours)).sum(1).mean())


def precisions(report):
    return {layer["name"]: layer["precision"] for layer in report["quantization"]["layers"]}


@pytest.mark.parametrize(
    ("mode", "bytes_per_weight", "most_kl"),
    [("float16", 2.1, 1e-6), ("dynamic", 1.25, 1e-3), ("int4", 0.95, 0.05)],
)
def test_a_mode_is_small_and_close(mode, bytes_per_weight, most_kl, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 2000}
    folder = save_checkpoint(tmp_path / "in", "qwen2", tie_word_embeddings=True, **sizes)
    report = compile_checkpoint(folder, tmp_path / "out", mode=mode, targets=["tflite", "litertlm"])

    assert report["after"]["bytes"] < bytes_per_weight * report["language_model"]["parameters"]
    assert all(divergence(folder, tmp_path / "out", kernels) < most_kl for kernels in KERNELS)
    fidelity = report["language_model"]["fidelity"]
    assert fidelity["kl_divergence"] < most_kl and "KL divergence" in fidelity["summary"]


def test_int4_beats_plain_rounding(llama, monkeypatch, tmp_path):
    loose = {"mode": "int4", "quantization": {"max_kl_divergence": 9.0}}
    ours = compile_checkpoint(llama, tmp_path / "ours", **loose)
    monkeypatch.setattr(
        int4, "round_in_blocks", lambda weights, _: round_plainly_in_blocks(weights)
    )
    plain = compile_checkpoint(llama, tmp_path / "plain", **loose)

    assert precisions(ours) == precisions(plain)
    assert ours["language_model"]["calibration"] == {"tokens": 1024, "from_samples": 0}
    assert divergence(llama, tmp_path / "ours") < 0.8 * divergence(llama, tmp_path / "plain")


def test_layers_go_to_int8_as_the_budget_needs(llama, tmp_path):
    def compiled(limit):
        out, quantization = tmp_path / str(limit), {"max_kl_divergence": limit}
        return compile_checkpoint(llama, out, mode="int4", quantization=quantization)

    loose = compiled(9.0)
    tight = compiled(0.6 * loose["language_model"]["fidelity"]["kl_divergence"])
    error = refusal(llama, tmp_path / "no", mode="int4", quantization={"max_kl_divergence": 1e-6})

    assert loose["quantization"]["lifted"] == []
    assert "model.layers.0.self_attn.v_proj" in tight["quantization"]["lifted"]
    assert set(precisions(tight).values()) == {"int4", "int8"}
    assert error.code is ErrorCode.ACCURACY_NOT_MET and "'dynamic'" in error.message


def test_an_agreement_floor_that_was_set_counts_every_token(llama, tmp_path):
    error = refusal(llama, tmp_path / "out", mode="int4", quantization={"min_top1_agreement": 1.0})
    assert "min_top1_agreement" in error.message


def test_exclude_and_widths_without_blocks(tmp_path):
    folder = save_checkpoint(tmp_path / "in", intermediate_size=72)
    quantization = {"exclude": ["model.layers.1.self_attn.*"], "max_kl_divergence": 9.0}
    placed = precisions(
        compile_checkpoint(folder, tmp_path / "out", mode="int4", quantization=quantization)
    )
    assert placed["model.layers.0.self_attn.q_proj"] == "int4"
    assert placed["model.layers.1.self_attn.q_proj"] == "int8"
    assert placed["model.layers.0.mlp.down_proj"] == placed["lm_head"] == "int8"


def test_the_users_text_calibrates_and_judges(llama, tmp_path):
    (unix := tmp_path / "unix.txt").write_text(PROSE)
    (windows := tmp_path / "NOTES.TXT").write_text(PROSE, "utf-8-sig", newline="\r\n")
    first, second = (
        compile_checkpoint(llama, tmp_path / "out", x, "int4") for x in (unix, windows)
    )

    assert first["language_model"]["calibration"] == {"tokens": 1024, "from_samples": 1024}
    assert first["language_model"]["fidelity"]["text"] == "samples"
    assert first["sha256"] == second["sha256"]


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"Too short.", "at least 512"), (PROSE.encode("utf-16"), "UTF-8"), (b"PK\3\4\0", "UTF-8")],
    ids=["short", "utf16", "zip"],
)
def test_unusable_text(content, said, llama, tmp_path):
    (samples := tmp_path / "samples").write_bytes(content)
    error = refusal(llama, tmp_path / "out", samples, mode="int4")
    assert error.code is ErrorCode.INVALID_SAMPLES and said in error.message


def test_dynamic_for_a_runtime_without_a_scale_for_each_row(llama, tmp_path):
    report = compile_checkpoint(llama, tmp_path / "out", mode="dynamic", min_runtime="2.13")
    assert 0 < report["language_model"]["fidelity"]["kl_divergence"] < 0.01
    assert {layer["precision"] for layer in report["quantization"]["layers"]} == {"int8"}


def test_one_scale_is_that_of_the_whole_matrix(monkeypatch):
    matrix = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    monkeypatch.setattr(weights, "row_ranges", lambda matrix: [slice(2), slice(2, None)])
    rounded = weights.in_int8_with_one_scale(matrix)
    assert rounded.scales.tolist() == [np.abs(matrix).max() / np.float32(127)]
    assert (rounded.steps == np.rint(matrix / rounded.scales)).all()
