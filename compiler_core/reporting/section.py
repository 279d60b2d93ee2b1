"""The base of the report's parts."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from compiler_core.errors import CompileError, ErrorCode


class Section(BaseModel):
    """An optional field that was never set is left out of the JSON."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, validate_by_name=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(
            mode="json", by_alias=True, exclude_unset=True, serialize_as_any=True
        )


class StageFailed(CompileError):
    """A failure that comes with the stage's section, as far as it got."""

    def __init__(self, code: ErrorCode, message: str, **sections: Section | list[Any]) -> None:
        """`sections` are by their key in the report."""
        super().__init__(code, message)
        self.sections = sections
