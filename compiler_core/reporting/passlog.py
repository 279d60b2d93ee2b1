"""The pass log: one stream of events, written as JSON lines and as text for people."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields
from enum import Enum
from pathlib import Path
from typing import Any, TextIO

from compiler_core.ir import Node, Value
from compiler_core.ir.succession import Succession
from compiler_core.ops import Opaque
from compiler_core.reporting.ledger import Ledger

Event = dict[str, Any]

_MAX_TENSORS_SHOWN = 8


class PassLog:
    """Without files, it keeps the events in `events`."""

    def __init__(self, files: tuple[TextIO, TextIO] | None = None) -> None:
        self.events: list[Event] = []
        self.ledger = Ledger()
        # By pass.
        self.rewrites = Counter[str]()
        self._files = files

    @staticmethod
    @contextmanager
    def writing_to(folder: Path) -> Iterator["PassLog"]:
        # Line-buffered, so that a job that is killed keeps what it had logged.
        with (
            (folder / "passes.jsonl").open("w", buffering=1, encoding="utf-8") as lines,
            (folder / "passes.log").open("w", buffering=1, encoding="utf-8") as text,
        ):
            yield PassLog((lines, text))

    def rewrote(
        self,
        phase: str,
        name: str,
        before: list[Node],
        after: list[Node],
        reason: str | None = None,
        successions: Sequence[Succession] = (),
    ) -> None:
        self.rewrites[name] += 1
        if after != before:  # The same nodes on both sides were only put in another order.
            self.ledger.note_rewrite(name, after, successions, reason or "")
        old, new = [describe(n) for n in before], [describe(n) for n in after]
        lines = [f"  - {_spell(node)}" for node in old] + [f"  + {_spell(node)}" for node in new]
        heading, why = (f"rewrote: {reason}", {"reason": reason}) if reason else ("rewrote", {})
        self._add(
            phase, name, "rewrote", "\n".join([heading, *lines]), before=old, after=new, **why
        )

    def declined(self, phase: str, name: str, node: Node, reason: str) -> None:
        self.ledger.note_refusal(name, node, reason)
        text = f"declined {node}: {reason}"
        self._add(phase, name, "declined", text, node=describe(node), reason=reason)

    def summary(self, phase: str, name: str, **figures: float | str) -> None:
        text = ", ".join(f"{key.replace('_', ' ')} {value!r}" for key, value in figures.items())
        self._add(phase, name, "summary", text, **figures)

    def _add(self, phase: str, name: str, kind: str, text: str, /, **details: Any) -> None:
        event = {"phase": phase, "pass": name, "event": kind, **details}
        if self._files is None:
            self.events.append(event)
        else:
            self._files[0].write(json.dumps(event) + "\n")
            self._files[1].write(f"[{phase}] {name}: {text}\n")


def describe(node: Node) -> Event:
    return {
        "op": node.op.name,
        "name": node.name,
        "attributes": _attributes(node),
        "inputs": _types(node.inputs),
        "outputs": _types(list(node.outputs)),
    }


def _attributes(node: Node) -> dict[str, str]:
    """Those that differ from their defaults."""
    if isinstance(node.op, Opaque) or node.op.subgraphs:
        return {}
    values = ((field, getattr(node.op, field.name)) for field in fields(node.op))
    return {
        field.name: value.name if isinstance(value, Enum) else str(value)
        for field, value in values
        if field.default is MISSING or value != field.default
    }


def _types(values: list[Value]) -> list[str]:
    shown = [
        f"const {value.type}" if value.data is not None else str(value.type)
        for value in values[:_MAX_TENSORS_SHOWN]
    ]
    return shown if len(shown) == len(values) else [*shown, f"{len(values) - len(shown)} more"]


def _spell(node: Event) -> str:
    attributes = "".join(f" {key}={value}" for key, value in node["attributes"].items())
    inputs, outputs = ", ".join(node["inputs"]), ", ".join(node["outputs"])
    return f"{node['op']} {node['name']!r}{attributes} ({inputs}) -> {outputs}"
