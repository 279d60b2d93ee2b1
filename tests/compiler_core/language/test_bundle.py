"""Bundles in the real LiteRT-LM, with the habits of real chat templates."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import litert_lm
import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from compiler_core.backends.chat import Sampling
from compiler_core.backends.litertlm import packing
from compiler_core.errors import ErrorCode
from compiler_core.importers.huggingface import loader
from compiler_core.importers.huggingface.folder import Folder
from compiler_core.importers.huggingface.generation import read_sampling
from tests.helpers.checkpoints import (
    CHATML,
    compile_checkpoint,
    random_model,
    refusal,
    save_checkpoint,
    save_tokenizer,
)

pytestmark = pytest.mark.slow

BUNDLE = {"targets": ["litertlm"], "language_model": {"context": 256, "prefill": [16]}}
TEMPLATES = {
    "writes the start token": "{{ bos_token }}" + CHATML,
    "ends a finished chat with a token": CHATML
    + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
    "rewrites the last answer": CHATML.replace(
        "message['content']",
        "('<think></think>' if loop.last and message.role != 'user' else '') + message.content",
    ),
    "tests for none": "{% if tools is not none %}Tools:{% endif %}"
    "{% if messages[0].get('name') is none %}{{ messages[0].get('tag', '?') }}{% endif %}" + CHATML,
    "marks generated text": "{%- generation -%} A {%- endgeneration -%}\n" + CHATML + "\n",
    "takes no system message": "{% if messages[0].role == 'system' %}"
    "{{ raise_exception('No') }}{% endif %}" + CHATML,
    "is missing": None,
}


@pytest.mark.parametrize("habit", TEMPLATES)
def test_two_turns_with_a_template_that(habit, llama, tmp_path):
    (llama / "chat_template.jinja").unlink()
    tokenizer = save_tokenizer(llama, TEMPLATES[habit], adds_start=True)
    report = compile_checkpoint(llama, tmp_path / "out", **BUNDLE)

    question = "What is the capital of France?"
    prompt = tokenizer.encode(question)
    if TEMPLATES[habit]:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert tokenizer.convert_tokens_to_ids("<|im_end|>") in report["litertlm"]["stop_tokens"]
    assert ("no chat template" in "".join(report["notes"])) == (habit == "is missing")
    bundle = str(tmp_path / "out" / "model.litertlm")
    with (
        litert_lm.Engine(bundle, cache_dir=":nocache", enable_benchmark=True) as engine,
        engine.create_conversation(max_output_tokens=4) as chat,
    ):
        chat.send_message(question)
        assert chat.get_benchmark_info().last_prefill_token_count == len(prompt)
        chat.send_message("And of Spain?")
        assert chat.token_count > len(prompt) + 4


# As Mistral's does, it puts the system message into the last question.
MOVES_THE_SYSTEM_MESSAGE = (
    "{% for message in messages if message.role != 'system' %}"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"
    "{{ message.content + (' END' if message.role == 'user' else eos_token) }}{% endfor %}"
)


def test_a_system_message_that_moves_to_the_last_question(llama, tmp_path):
    save_tokenizer(llama, MOVES_THE_SYSTEM_MESSAGE)
    compile_checkpoint(llama, tmp_path / "out", **BUNDLE)
    system = [{"role": "system", "content": "Be brief."}]
    with (
        litert_lm.Engine(str(tmp_path / "out" / "model.litertlm"), cache_dir=":nocache") as engine,
        engine.create_conversation(messages=system, max_output_tokens=4) as chat,
    ):
        for question in ("One?", "Two?", "Three?"):
            fed = chat.render_message_to_string({"role": "user", "content": question})
            assert fed == f"Be brief.{question} END"
            chat.send_message(question)


def test_a_chat_that_breaks_only_after_a_system_message_fails_the_job(llama, tmp_path):
    """With no token that closes an answer, the bundle cannot tell where the history ends."""
    template = MOVES_THE_SYSTEM_MESSAGE.replace("eos_token", "'.'")
    save_tokenizer(llama, template.replace("loop.last", "loop.revindex <= 2"))
    assert refusal(llama, tmp_path / "out", **BUNDLE).code is ErrorCode.VERIFICATION_FAILED


def test_the_answers_are_those_of_transformers_also_from_the_command(llama, tmp_path):
    tokenizer = save_tokenizer(llama, marks_spaces=True)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    stops = tokenizer.convert_tokens_to_ids(["</s>", "<|im_end|>"])
    tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False, eos_token_id=stops)
    written = tokens[0, prompt["input_ids"].shape[1] :].tolist()
    expected = tokenizer.decode([token for token in written if token not in stops])

    exact = compile_checkpoint(llama, tmp_path / "float", **BUNDLE)
    rounded = compile_checkpoint(llama, tmp_path / "int4", mode="int4", **BUNDLE)
    program = Path(sys.executable).with_name("litert-lm")
    command = [
        program,
        "run",
        tmp_path / "float" / "model.litertlm",
        "--prompt",
        messages[0]["content"],
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, input="").stdout

    assert len(written) > 8
    assert exact["litertlm"]["answer"].strip() == expected.strip()
    assert expected.strip() in printed
    answers = rounded["language_model"]["answers"]
    assert expected.startswith(answers["source"]) and len(answers["source"]) > 8
    assert not answers["artifact"].startswith(answers["source"])


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda tokens: replace(tokens, start_token=0), "token 0 of the prompt is 0"),
        (lambda tokens: replace(tokens, template=CHATML + " "), "of the prompt"),
        (lambda tokens: replace(tokens, template="{{ oops("), "does not chat"),
        (lambda tokens: replace(tokens, end_of_turn=None), "for a second question"),
    ],
)
def test_a_faulty_bundle_fails_the_job(fault, said, llama, monkeypatch, tmp_path):
    save_tokenizer(llama, TEMPLATES["ends a finished chat with a token"])
    right = packing._metadata

    def wrong(chat):
        return right(replace(chat, tokenization=fault(chat.tokenization)))

    monkeypatch.setattr(packing, "_metadata", wrong)
    error = refusal(llama, tmp_path / "out", **BUNDLE)
    assert error.code is ErrorCode.VERIFICATION_FAILED and said in error.message


@pytest.mark.parametrize(("context", "prefill"), [(259, 16), (256, 39), (100, 50), (99, 7)])
def test_odd_sizes(context, prefill, llama, tmp_path):
    wanted = {"context": context, "prefill": [prefill]}
    report = compile_checkpoint(
        llama, tmp_path / "out", targets=["litertlm"], language_model=wanted
    )
    assert report["litertlm"]["answer"] == report["language_model"]["answers"]["source"]


@pytest.mark.parametrize(("context", "prefill"), [(257, 16), (256, 37)])
def test_lengths_that_litert_lm_would_change(context, prefill, llama, tmp_path):
    wanted = {"context": context, "prefill": [prefill]}
    error = refusal(llama, tmp_path / "out", targets=["litertlm"], language_model=wanted)
    assert error.code is ErrorCode.INVALID_SETTINGS and "an even number" in error.message
    compile_checkpoint(llama, tmp_path / "file", language_model=wanted)


def test_the_default_prefill_is_no_prime(llama, tmp_path):
    wanted = {"context": 4 * 37}
    report = compile_checkpoint(
        llama, tmp_path / "out", targets=["litertlm"], language_model=wanted
    )
    assert report["language_model"]["prefill"] == [36]


def test_a_bundle_that_computes_otherwise_than_the_file_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "_refuse_prime_lengths", lambda wanted: None)
    folder = save_checkpoint(tmp_path / "in", vocab_size=401, intermediate_size=97)
    wanted = {"context": 97, "prefill": [13]}
    error = refusal(folder, tmp_path / "out", targets=["litertlm"], language_model=wanted)
    assert "where the model says" in error.message


@pytest.fixture
def far_from_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST+8")
        time.tzset()
        yield
    time.tzset()


def test_a_template_may_write_the_date(far_from_utc, llama, tmp_path):
    save_tokenizer(llama, "{{ strftime_now('%d %b %Y, %H') }}" + CHATML)
    report = compile_checkpoint(llama, tmp_path / "out", **BUNDLE)
    assert report["litertlm"]["answer"] == report["language_model"]["answers"]["source"]


def test_a_template_that_a_processor_saved(llama, tmp_path):
    clean = compile_checkpoint(llama, tmp_path / "clean", **BUNDLE)
    (llama / "chat_template.jinja").unlink()
    (llama / "chat_template.json").write_text(json.dumps({"chat_template": CHATML}))
    assert compile_checkpoint(llama, tmp_path / "out", **BUNDLE)["sha256"] == clean["sha256"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"temperature": 0.6, "top_k": None, "top_p": 0.9}, Sampling(0.6, 50, 0.9)),
        ({"top_k": 0}, Sampling(1, 400, 1)),
        ({"top_k": -1}, Sampling(1, 400, 1)),
        ({"top_k": 1000}, Sampling(1, 400, 1)),
        ({"temperature": 0}, None),
        ({"do_sample": False, "temperature": 0.6}, None),
    ],
)
def test_sampling_settings(given, expected, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True} | given))
    assert read_sampling(Folder(tmp_path), 400) == expected


def test_a_wrong_sampling_setting_is_named(llama, tmp_path):
    (llama / "generation_config.json").write_text('{"do_sample": true, "temperature": "hot"}')
    assert "`temperature`" in refusal(llama, tmp_path / "out", **BUNDLE).message


def test_an_answer_in_byte_tokens(monkeypatch, tmp_path):
    """Llama 2, Mistral and Phi-3 spell line breaks and emoji so."""
    answer, end = "a\t\r\N{GRINNING FACE}\u00e9!", 256
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"</s>": end}
    inner = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    inner.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>")
    tokenizer.save_pretrained(folder := tmp_path / "in")
    model = random_model(vocab_size=end + 1, eos_token_id=end)
    with torch.no_grad():  # Each token calls up the next.
        for name, weights in model.named_parameters():
            if "_proj" in name or "lm_head" in name:
                weights.zero_()
        for token, following in pairwise([*f"?{answer}".encode(), end]):
            model.lm_head.weight[following] = model.model.embed_tokens.weight[token]
    model.save_pretrained(folder)

    assert compile_checkpoint(folder, tmp_path / "out", **BUNDLE)["litertlm"]["answer"] == answer
    monkeypatch.setattr(packing, "streamable", lambda definition: definition)
    assert "text shrunk" in refusal(folder, tmp_path / "plain", **BUNDLE).message


def test_a_template_that_fails_in_transformers_gives_its_reason(llama, tmp_path):
    save_tokenizer(llama, "{{ raise_exception('Name a tool') }}")
    assert "Name a tool" in refusal(llama, tmp_path / "out", **BUNDLE).message
