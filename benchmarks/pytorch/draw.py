"""Draws further architectures by a seed, and writes them as cases for the scoreboard.

    python -m benchmarks.pytorch.draw SHARED OUT [--seed 1]

Each is its publisher's code in a small size, with the random weights of SHARED/tools/zoo.py. The
families of that zoo are left out. One that does not build at a small size, or does not export, is
listed and replaced by the next.
"""

import argparse
import importlib
import random
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from transformers.models.auto import modeling_auto as auto

_MAX_PARAMETERS = 40_000_000
_IN_THE_ZOO = {
    "resnet", "mobilenetv3", "shufflenetv2", "convnext", "efficientvit_mit", "fastvit", "mobilevit",
    "deit", "swin_transformer", "segformer", "bert", "modernbert", "t5", "gpt2", "llama", "qwen3",
    "gemma3_text", "whisper", "wav2vec2", "clip", "lraspp",
}  # fmt: skip
_SMALL_NAMES = "zepto|atto|femto|pico|nano|xxs|tiny|mini|xs|small|b0|[_a-z]0|_t|_s|18|26"
# Whichever of these a configuration has.
_SMALL_SETTINGS = {
    64: "hidden_size d_model n_embd dim embedding_size emb_dim true_hidden_size pooler_hidden_size",
    128: "intermediate_size ffn_dim d_ff n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts",
    16: "head_dim d_kv rotary_dim",
    32: "moe_intermediate_size shared_expert_intermediate_size",
    1000: "vocab_size",
}
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}

Candidates = dict[str, Callable[[], Any]]


def parameters(make: Callable[[], torch.nn.Module]) -> int:
    with torch.device("meta"):
        return sum(weights.numel() for weights in make().parameters())


def smallest(names: list[str], make: Callable[[str], torch.nn.Module]) -> str:
    likely = sorted(names, key=lambda name: (not re.search(_SMALL_NAMES, name), len(name)))[:6]
    count, name = min((parameters(partial(make, name)), name) for name in likely)
    if count > _MAX_PARAMETERS:
        raise ValueError(f"the smallest has {count:,} parameters")
    return name


def from_timm(zoo: Any) -> Candidates:
    def net(family: str) -> Any:
        module = timm.create_model(smallest(timm.list_models(module=family), timm.create_model))
        return zoo.Net(module, {"image": torch.randn(1, *module.default_cfg["input_size"])})

    return {family: partial(net, family) for family in timm.list_modules()}


def from_torchvision(zoo: Any) -> Candidates:
    models = torchvision.models

    def make(name: str) -> torch.nn.Module:
        is_segmenter = name in models.list_models(models.segmentation)
        return models.get_model(name, **({"weights_backbone": None} if is_segmenter else {}))

    def net(names: list[str]) -> Any:
        name = smallest(names, make)
        if name in models.list_models(models.segmentation):
            return zoo.Net(make(name), zoo.image(128), zoo.picks("out"))
        return zoo.Net(make(name), zoo.image(299 if "inception" in name else 224))

    families: dict[str, list[str]] = {}
    for name in models.list_models(models) + models.list_models(models.segmentation):
        family = models.get_model_builder(name).__module__.rpartition(".")[2]
        families.setdefault(family, []).append(name)
    return {family: partial(net, names) for family, names in families.items()}


def small_config(kind: str, keeps_widths: bool) -> Any:
    stated = transformers.AutoConfig.for_model(kind).to_dict()
    small = {name: size for size, names in _SMALL_SETTINGS.items() for name in names.split()}
    if keeps_widths:
        small = {"num_hidden_layers": 2}
    changes = {name: n for name, n in (small | _TOKENS).items() if type(stated.get(name)) is int}
    if isinstance(kinds := stated.get("layer_types"), list) and "num_hidden_layers" in changes:
        changes["layer_types"] = [kinds[0], next((k for k in kinds if k != kinds[0]), kinds[0])]
    return transformers.AutoConfig.for_model(kind, **changes)


def from_transformers(zoo: Any) -> Candidates:
    def text(m: Any, ids: Any, mask: Any) -> Any:
        extra = {"use_cache": False} if hasattr(m.config, "use_cache") else {}
        if m.config.is_encoder_decoder:
            extra["decoder_input_ids"] = ids[:, :8]
        return m(input_ids=ids, attention_mask=mask, **extra).logits

    def net(head: str, kind: str) -> Any:
        config = small_config(kind, keeps_widths="Image" in head)
        make = partial(getattr(transformers, head).from_config, config)
        if (count := parameters(make)) > _MAX_PARAMETERS:
            raise ValueError(f"it has {count:,} parameters")
        if "Image" in head:
            size = getattr(config, "image_size", 224)
            return zoo.Net(make(), zoo.image(size), zoo.picks("logits"))
        if "CTC" in head:
            return zoo.Net(make(), {"audio": torch.randn(1, 8000)}, zoo.picks("logits"))
        return zoo.Net(make(), zoo.text(length=32), text)

    heads = {
        "AutoModelForCausalLM": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        "AutoModelForMaskedLM": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        "AutoModelForSeq2SeqLM": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        "AutoModelForImageClassification": auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        "AutoModelForCTC": auto.MODEL_FOR_CTC_MAPPING_NAMES,
    }
    return {kind: partial(net, head, kind) for head, kinds in heads.items() for kind in kinds}


def shuffled(candidates: Candidates, seed: int) -> Iterator[str]:
    names = sorted(candidates.keys() - _IN_THE_ZOO)
    yield from random.Random(seed).sample(names, len(names))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.shared / "tools"))
    zoo = importlib.import_module("zoo")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    for source, wanted in ((from_timm, 16), (from_torchvision, 6), (from_transformers, 18)):
        candidates, library = source(zoo), source.__name__.removeprefix("from_")
        for name in shuffled(candidates, arguments.seed):
            folder = arguments.out / library / name
            try:
                if not (folder / "case.json").exists():
                    zoo.write(folder, *zoo.build(name, candidates), "pt2")
            except Exception as error:
                shutil.rmtree(folder, ignore_errors=True)
                why = " ".join(str(error).split())[:120]
                print(f"{library}/{name} is left out: {type(error).__name__}: {why}", flush=True)
                continue
            print(f"{library}/{name}", flush=True)
            if not (wanted := wanted - 1):
                break
    return 0


if __name__ == "__main__":
    sys.exit(main())
