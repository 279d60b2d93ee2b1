"""Weights that several operators read, and that the file must hold only once."""

from dataclasses import dataclass
from enum import IntEnum

# How many bytes of constants one rewrite may add to the file.
MAX_GROWTH = 16 * 1024


class Freedom(IntEnum):
    """What passes may do to shared weights. Each allows what those below it do."""

    KEEP = 0
    # Compute what depends on constants alone, and store them in another layout.
    REARRANGE = 1
    # Merge the operators around a reader into them.
    FUSE = 2


@dataclass(frozen=True)
class SharedWeights:
    """Marks the constants that hold one set of weights, or were made from it."""

    serial: int
    freedom: Freedom
