"""Reads a protobuf file, binary or text."""

from pathlib import Path
from typing import Any

from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2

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


def read_saved_model(path: Path) -> Any:
    with path.open("rb") as file:
        is_text = file.read(1) not in (b"\x08", b"\x12")  # The tags of its two fields.
    return read_proto(saved_model_pb2.SavedModel(), path, is_text)
