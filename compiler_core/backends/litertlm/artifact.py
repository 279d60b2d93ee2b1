"""A bundle, and the chat that checks it."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path

from compiler_core.backends.chat import Chat, Turn
from compiler_core.backends.interface import Artifact, Order
from compiler_core.backends.litertlm.backend import LiteRtLmSection
from compiler_core.backends.litertlm.chatting import Transcript, hold_chat
from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.isolation import ChildProcess, Crashed
from compiler_core.reporting.section import Section
from compiler_core.verify.findings import Finding
from compiler_core.verify.running import Runner
from compiler_core.verify.samples import Samples


def write_bundle(order: Order, path: Path) -> Artifact:
    if not (find_spec("litert_lm") and find_spec("litert_lm_builder")):
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            "The target 'litertlm' needs LiteRT-LM, which is not installed where the job ran. In "
            "Graphkiln's folder, run `pip install -c constraints.txt '.[torch]'`.",
        )
    from compiler_core.backends.litertlm.packing import pack

    assert order.chat is not None
    pack(order.tflite, order.chat, path)
    return _Bundle(path, order.chat)


@dataclass
class _Bundle(Artifact):
    path: Path
    chat: Chat
    _section: LiteRtLmSection | None = None

    def check(self, reference: Runner, samples: Samples | None, scratch: Path) -> list[Finding]:
        transcript, turns = self._transcript(scratch), self.chat.turns
        for turn, prompt in zip(turns, transcript.prompts, strict=True):
            _check_prompt(turn, prompt)
        if transcript.prefilled != len(turns[0].tokens):
            raise _wrong(
                f"it feeds the model {transcript.prefilled} tokens for {len(turns[0].tokens)}"
            )
        for turn in turns:
            if any(message["role"] == "assistant" for message in turn.messages):
                _check_follow_up(turn, transcript.follow_ups[turn.messages[0]["role"]])
        # A stream of tokens is decoded otherwise in its spaces, and where a character is broken.
        start = self.chat.answer_start.partition("\ufffd")[0]
        if not _without_spaces(transcript.answer).startswith(_without_spaces(start)):
            raise _wrong(f"it answers {transcript.answer!r}, where the model says {start!r}")
        self._section = LiteRtLmSection(
            runtime=f"LiteRT-LM {version('litert-lm-api')}",
            prompt_tokens=transcript.prefilled,
            answer=transcript.answer,
            stop_tokens=self.chat.tokenization.stop_tokens,
        )
        return []

    @property
    def section(self) -> Section | None:
        return self._section

    @property
    def notes(self) -> list[str]:
        if self.chat.tokenization.has_own_template:
            return []
        return [
            "The folder has no chat template, so the bundle continues a text and does not answer "
            "it. If the model was trained to chat, add its chat_template.jinja."
        ]

    def _transcript(self, scratch: Path) -> Transcript:
        conversations, now = [turn.messages for turn in self.chat.turns], self.chat.rendered_at
        with tempfile.TemporaryDirectory(dir=scratch) as folder, closing(ChildProcess()) as child:
            try:
                return child.call(hold_chat, self.path, conversations, now, Path(folder))
            except Crashed as crash:
                raise _wrong(f"it crashes: {_last_words(crash.output)}") from None
            except RuntimeError as error:
                raise _wrong(f"{excerpt(error)} {_last_words(child.output)}") from None


def _check_prompt(turn: Turn, prompt: list[int]) -> None:
    for position, (theirs, ours) in enumerate(zip_longest(turn.tokens, prompt)):
        if theirs != ours:
            roles = ", ".join(message["role"] for message in turn.messages)
            raise _wrong(
                f"for the messages ({roles}), token {position} of the prompt is {ours}, where "
                f"transformers has {theirs}"
            )


def _check_follow_up(turn: Turn, added: str) -> None:
    if turn.messages[-1]["content"] not in added or not turn.text.endswith(added):
        raise _wrong(f"for a second question it adds {added!r} to the prompt")


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _last_words(output: str) -> str:
    return excerpt(RuntimeError(output[-400:] or "."))


def _wrong(fault: str) -> CompileError:
    return CompileError(
        ErrorCode.VERIFICATION_FAILED,
        f"In LiteRT-LM the bundle does not chat as it should: {fault}. If the chat template is to "
        "blame, put a simpler one in chat_template.jinja. The target 'tflite' is not affected.",
    )
