"""The base of every group of settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from compiler_core.errors import suggest


class StrictModel(BaseModel):
    """Refuses an unknown key, and suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def hint(cls, unknown_key: str) -> str:
        return suggest(unknown_key, cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown setting {key!r}. {cls.hint(str(key))}")
        return given
