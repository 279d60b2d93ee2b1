"""Reads a protobuf file, binary or text."""

from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from compiler_core.errors import CompileError, ErrorCode, excerpt


def read_proto(proto: Any, path: Path, is_text: bool) -> Any:
    try:
        if is_text:
            return text_format.Parse(path.read_text(encoding="utf-8-sig"), proto)
        proto.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise CompileError(
            ErrorCode.INVALID_MODEL,
            f"The {type(proto).__name__} is damaged or cut short ({excerpt(error, 200)}). Export "
            "and upload it again.",
        ) from error
    return proto
