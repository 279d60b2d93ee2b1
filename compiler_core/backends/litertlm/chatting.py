"""What LiteRT-LM makes of a bundle. It may abort, so this runs in a process of its own."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from compiler_core.backends.chat import Message

_ANSWER_TOKENS = 24


@dataclass
class Transcript:
    # For each conversation, the tokens of its prompt.
    prompts: list[list[int]]
    # Of the first: how many tokens the model was really fed, and what it said.
    prefilled: int
    answer: str
    # By the role that opens a chat: what it would feed the model next, for the same question again.
    follow_ups: dict[str, str]


def hold_chat(
    bundle: Path, conversations: list[list[Message]], now: datetime, scratch: Path
) -> Transcript:
    import litert_lm

    litert_lm.set_min_log_severity(litert_lm.LogSeverity.ERROR)
    backend, greedy = litert_lm.Backend.CPU(thread_count=1), litert_lm.SamplerConfig(top_k=1)
    with litert_lm.Engine(
        str(bundle), backend, cache_dir=str(scratch), enable_benchmark=True
    ) as engine:
        start = [] if engine.bos_token_id is None else [engine.bos_token_id]
        # Its own clock is in UTC, and may have passed midnight during the job.
        clock = {"now": int(now.replace(tzinfo=UTC).timestamp())}
        open_chat = partial(engine.create_conversation, extra_context=clock)
        prompts = []
        for *history, question in conversations:
            with open_chat(messages=history) as chat:
                prompts.append(start + engine.tokenize(chat.render_message_to_string(question)))
        with open_chat(sampler_config=greedy, max_output_tokens=_ANSWER_TOKENS) as chat:
            reply = chat.send_message(conversations[0][-1]["content"])
            prefilled = chat.get_benchmark_info().last_prefill_token_count
            follow_ups = {"user": chat.render_message_to_string(conversations[0][-1])}
        for *history, question in conversations:
            if [message["role"] for message in history] == ["system"]:
                with open_chat(
                    messages=history, sampler_config=greedy, max_output_tokens=1
                ) as chat:
                    chat.send_message(question["content"])
                    follow_ups["system"] = chat.render_message_to_string(question)
    answer = "".join(part.get("text", "") for part in reply.get("content", []))
    return Transcript(prompts, prefilled, answer, follow_ups)
