"""The cost table."""

import tomllib
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from compiler_core.strict import StrictModel

XnnpackKernel = Literal[
    "product",
    "depthwise",
    "pool",
    "resize",
    "elementwise",
    "transcendental",
    "softmax",
    "reduction",
    "transpose",
    "padding",
    "copy",
    "view",
]
Kernel = Literal[XnnpackKernel, "builtin_copy", "builtin_view", "builtin"]
Precision = Literal["float32", "int8"]
XNNPACK_KERNELS = frozenset(get_args(XnnpackKernel))
TABLE = Path(__file__).with_suffix(".toml")


class CostTable(StrictModel):
    """`costs.toml` explains the fields."""

    version: int
    lanes: int
    product_tile: int
    int8_depth: int
    depthwise_taps: list[int]
    cache_bytes: int
    shared_cache_bytes: int
    least_saving: float
    least_gain: float
    least_saving_for_speed: float
    most_growth: int
    most_unrolled_steps: int
    most_unrolled_bytes: int
    least_looped_bytes: int
    least_looped_steps: int
    operators: dict[Kernel, str]
    nanoseconds: dict[Precision, dict[str, float]]

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        return {name: kind for kind, names in self.operators.items() for name in names.split()}

    @property
    def most_taps(self) -> int:
        return self.depthwise_taps[-1]

    def depthwise_kernel(self, taps: int) -> int:
        """The taps of the smallest kernel that has this many."""
        return next(size for size in self.depthwise_taps if taps <= size)


COSTS = CostTable(**tomllib.loads(TABLE.read_text("utf-8")))
