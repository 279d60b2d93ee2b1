"""The cost table, and what a node costs by it."""

import math
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Literal

from compiler_core.devices.delegates import tflite_name
from compiler_core.ir import Node, Value
from compiler_core.ir.costs import element_count, macs
from compiler_core.strict import StrictModel

Kernel = Literal["product", "depthwise", "padding", "view", "vectorized", "builtin"]


class Rates(StrictModel):
    operator: float
    product: float
    depthwise: float
    large_depthwise: float
    depthwise_result: float
    vectorized: float
    builtin: float
    padded_run: float


class CostTable(StrictModel):
    """`costs.toml` explains the fields."""

    version: int
    lanes: int
    most_taps: int
    least_saving: float
    least_widened_macs: int
    least_padded_pixels: int
    nanoseconds: Rates
    operators: dict[Kernel, str]

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        return {name: kind for kind, names in self.operators.items() for name in names.split()}


COSTS = CostTable(**tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")))


def nanoseconds(node: Node, in_xnnpack: bool) -> float:
    kernel = COSTS.kernels[tflite_name(node)] if in_xnnpack else "builtin"
    return COSTS.nanoseconds.operator + _work(node, kernel)


def _work(node: Node, kernel: Kernel) -> float:
    rates = COSTS.nanoseconds
    elements = max(map(element_count, (*node.inputs, *node.outputs)), default=0)
    match kernel:
        case "product":
            depth = _depth(node.output)
            filled = math.ceil(depth / COSTS.lanes) * COSTS.lanes
            return rates.product * macs(node) * filled / depth
        case "depthwise":
            return _depthwise_work(node)
        case "padding":
            return rates.vectorized * elements + rates.padded_run * elements / _depth(node.output)
        case "view":
            return 0
        case "vectorized":
            return rates.vectorized * elements
        case "builtin":
            return rates.builtin * max(elements, macs(node))


def _depthwise_work(node: Node) -> float:
    rates, depth = COSTS.nanoseconds, _depth(node.output)
    taps = element_count(node.inputs[1]) // depth
    if taps > COSTS.most_taps:
        return rates.large_depthwise * macs(node)
    results = element_count(node.output) / depth * max(depth, COSTS.lanes)
    return results * (rates.depthwise_result + rates.depthwise * taps)


def _depth(value: Value) -> int:
    """The size of the last axis. As in all costs, an open one counts as 1."""
    last = value.shape[-1] if value.rank else 1
    return max(last, 1) if isinstance(last, int) else 1
