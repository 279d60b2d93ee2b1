"""One question to the finished file: for the report, and for a target that must hold a chat."""

from datetime import datetime
from pathlib import Path

from compiler_core.backends.chat import Chat, Message, Turn
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.huggingface.generation import read_sampling
from compiler_core.language.answers import Answerer
from compiler_core.language.examination import Examination
from compiler_core.language.session import open_session
from compiler_core.reporting.language_model import Answers

_QUESTION = Message(role="user", content="What is the capital of France?")
_HISTORY = [
    Message(role="user", content="Grüß Gott! {{ 1 + 1 }} <b>"),
    Message(role="assistant", content="Hello."),
]
_SYSTEM = Message(role="system", content="Answer briefly.")


class Conversation:
    def __init__(self, exam: Examination) -> None:
        """If the model cannot be asked, that is an error only for a target that chats."""
        self._exam, self._now = exam, datetime.now().astimezone()
        # Why the template turned down the question alone, if it did.
        self._template_fault = ""
        self._turns = list(filter(None, map(self._turn, ([], _HISTORY))))
        # These are asked for real too, so they need room.
        if (instructed := self._turn([_SYSTEM])) and self._room_for(instructed) <= exam.context:
            self._turns += filter(None, (instructed, self._turn([_SYSTEM, *_HISTORY])))
        self._obstacle = self._find_obstacle()
        self._chats = any(backend.needs_chat for backend in exam.settings.backends)
        if self._obstacle and self._chats:
            raise self._obstacle
        vocabulary = exam.model.decoder.config.vocab_size
        self._sampling = read_sampling(exam.model.folder, vocabulary) if self._chats else None
        # Set by `ask`, for such a target.
        self.chat: Chat | None = None

    def ask(self, path: Path) -> Answers | None:
        exam, tokenizer = self._exam, self._exam.tokenizer
        if self._obstacle or tokenizer is None:
            return None
        prompt, decode = self._turns[0].tokens, tokenizer.decode
        with open_session(path, exam.context) as session:
            prefill = exam.settings.language_model.prefill_lengths[0]
            is_float = exam.settings.quantization.mode in ("none", "float16")
            answerer = Answerer(session, prefill, tokenizer.stop_tokens, is_float)
            ours = answerer.answer(prompt)
            theirs = answerer.answer_of_source(exam.model.reference, prompt, ours.tokens)
        if self._chats:
            sampling, start = self._sampling, decode(ours.tokens[: ours.certain])
            self.chat = Chat(
                tokenizer.tokenization, exam.context, sampling, self._turns, self._now, start
            )
        question = _QUESTION["content"]
        return Answers(prompt=question, source=decode(theirs), artifact=decode(ours.tokens))

    def _find_obstacle(self) -> CompileError | None:
        exam = self._exam
        if not self._turns or self._turns[0].messages != [_QUESTION]:
            return CompileError(
                ErrorCode.INVALID_MODEL,
                "In transformers, the chat template fails on one question from a user "
                f"({self._template_fault or 'it makes no tokens'}). Mend `chat_template`, or "
                "choose the target 'tflite' alone.",
            )
        prompt = self._turns[0].tokens
        if max(prompt) >= exam.model.decoder.config.vocab_size:
            return CompileError(
                ErrorCode.INVALID_MODEL,
                f"The tokenizer gives the token {max(prompt)}, which is past the model's "
                "`vocab_size`. Upload the tokenizer that belongs to the model.",
            )
        if (needed := self._room_for(self._turns[0])) > exam.context:
            return CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"One short question takes {len(prompt)} tokens in this model's chat template. Set "
                f"`language_model.context` to {needed} or more, or choose a shorter `prefill`.",
            )
        return None

    def _room_for(self, turn: Turn) -> int:
        """A prefill writes its padding too, and the answer needs room."""
        prefill = self._exam.settings.language_model.prefill_lengths[0]
        return -(-len(turn.tokens) // prefill) * prefill + 2

    def _turn(self, history: list[Message]) -> Turn | None:
        """None if the template has no such turn: some take no system message."""
        tokenizer = self._exam.tokenizer
        try:
            turn = tokenizer.turn([*history, _QUESTION]) if tokenizer else None
        except ValueError as error:
            if not history:
                self._template_fault = str(error)
            return None
        return turn if turn and turn.tokens else None
