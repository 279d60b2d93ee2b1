"""What the targets that generate C have in common. A model's names stay text in all of it."""

import re
import zipfile
from collections.abc import Mapping
from importlib.resources import files

import numpy as np


def harmless(text: str) -> str:
    """A model's text for a comment or a README, cut down to characters that mean nothing there."""
    return re.sub(r"[^A-Za-z0-9_./:-]", "_", text[-60:])


def string_literal(text: str) -> str:
    def spell(byte: int) -> str:
        return chr(byte) if byte < 128 and harmless(chr(byte)) == chr(byte) else f"\\{byte:03o}"

    return '"' + "".join(map(spell, text.encode(errors="replace"))) + '"'


def float_literal(number: float) -> str:
    return f"{np.float32(number)!s}f"


def filled_templates(package: str, prefix: str, words: Mapping[str, str]) -> dict[str, str]:
    """The package's `templates`, by file name. What a word stands for is not searched again."""
    words = {"prefix_": f"{prefix}_", "PREFIX_": f"{prefix.upper()}_", **words}

    def fill(text: str) -> str:
        return re.sub("|".join(words), lambda match: words[match[0]], text)

    templates = (files(package) / "templates").iterdir()
    return {fill(template.name): fill(template.read_text("utf-8")) for template in templates}


def zip_entry(name: str, size: int = 0) -> zipfile.ZipInfo:
    """With a fixed date, so that the same input gives the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr, entry.file_size = 0o100644 << 16, size
    return entry
