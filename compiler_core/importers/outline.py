"""What a model file says about itself, read without converting or running it."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class TensorOutline:
    name: str
    dtype: str | None = None
    # None for an open dimension; None for the whole if the file does not state the rank.
    shape: list[int | None] | None = None


@dataclass
class SignatureOutline:
    signature: str
    inputs: list[TensorOutline]
    outputs: list[TensorOutline]


@dataclass
class Outline:
    format: str
    signatures: list[SignatureOutline]
    # By the source's own names for them.
    operators: Counter[str]
    # Operators that have no lowering, with the nodes that use them.
    unsupported: dict[str, list[str]] = field(default_factory=dict)
