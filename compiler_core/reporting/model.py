"""The report's account of a model: its interface, and what it costs. Open dimensions count as 1."""

from collections import Counter

from compiler_core.ir import Module, Value
from compiler_core.ir.costs import macs, peak_memory
from compiler_core.reporting.section import Section


class TensorDescription(Section):
    name: str
    dtype: str
    shape: list[int | None] | None
    """`null` for an open dimension, or for the whole if the rank is unknown."""
    scales: list[float] = []
    """Of a quantized tensor: real = (stored - zero point) × scale."""
    zero_points: list[int] = []


class SignatureDescription(Section):
    signature: str
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]


class Figures(Section):
    bytes: int
    operators: int
    operators_by_type: dict[str, int]
    macs: int
    """Multiply-accumulates of one call."""
    peak_memory_bytes: int
    """The most bytes of inputs and computed tensors that are alive at once."""


def measure(module: Module, size: int) -> Figures:
    counts = Counter(node.op.name for node in module.nodes())
    return Figures(
        bytes=size,
        operators=counts.total(),
        operators_by_type=dict(counts.most_common()),
        macs=sum(map(macs, module.nodes())),
        peak_memory_bytes=max(peak_memory(signature.graph) for signature in module.signatures),
    )


def describe_interface(module: Module) -> list[SignatureDescription]:
    return [
        SignatureDescription(
            signature=signature.key,
            inputs=[_describe(*item) for item in signature.input_values.items()],
            outputs=[_describe(*item) for item in signature.output_values.items()],
        )
        for signature in module.signatures
    ]


def _describe(name: str, value: Value) -> TensorDescription:
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    entry = TensorDescription(
        name=name, dtype=value.dtype.value, shape=shape if value.type.ranked else None
    )
    if quantization := value.type.quantization:
        entry.scales, entry.zero_points = list(quantization.scales), list(quantization.zero_points)
    return entry
