"""For a device without int64: the whole model, with its inputs and outputs, computes in int32."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.errors import listed
from compiler_core.importers.source import Source
from compiler_core.importers.tflite.metadata import DESCRIPTION, drop_metadata
from compiler_core.ir import Array, Builder, DType, Graph, Module, Value
from compiler_core.verify.references import RunnerWrapper
from compiler_core.verify.running import Kernels, Run, Tensors

_INT32 = np.iinfo(np.int32)
# Ids and positions, times a factor up to this, stay within int32.
_MODEST_FACTOR = 2**15
# After their first input, a number past the end of an axis means its end.
_SLICES = (ops.Slice, ops.StridedSlice)
_DIVISIONS = (ops.Div, ops.FloorDiv, ops.FloorMod)


def narrow_to_int32(source: Source, device: str) -> Source:
    """Changes the module in place, unless it seems to need all 64 bits. The references then take
    and give int32 too."""
    module = source.module
    for graph in module.graphs:
        _fold_known_integers(graph)
    if reason := next(_needs_for_64_bits(module), None):
        source.notes.append(f"The {device} has no int64, but the model keeps it: {reason}.")
        return source
    inputs = {s.key: _wide_names(s.input_values) for s in module.signatures}
    outputs = {s.key: _wide_names(s.output_values) for s in module.signatures}
    for graph in module.graphs:
        _narrow(graph)
    names = dict.fromkeys(name for side in (inputs, outputs) for n in side.values() for name in n)
    if not names:
        return source
    source.notes.append(
        f"The {device} has no int64, so these inputs and outputs are int32: {listed(names)}. "
        "Their values, and the integers computed from them, must fit into 32 bits."
    )
    source.notes += drop_metadata(module, DESCRIPTION, "it describes int64 inputs or outputs")
    second = source.second_opinion and _Narrowed(source.second_opinion, inputs, outputs)
    reference = _Narrowed(source.reference, inputs, outputs)
    return replace(source, reference=reference, second_opinion=second)


def _is_wide(value: Value) -> bool:
    return value.dtype is DType.INT64 and value.type.quantization is None


def _wide_names(values: Mapping[str, Value]) -> list[str]:
    return [name for name, value in values.items() if _is_wide(value)]


def _fold_known_integers(graph: Graph) -> None:
    """Arithmetic on sizes may pass through the largest int64 on its way to a small number."""
    for node in reversed(graph.ordered()):
        for value in node.outputs:
            if value.known is not None and any(map(_is_wide, (value, *node.inputs))):
                constant = Builder(graph, node.origin).constant(value.known)
                for user, position in list(value.uses):
                    user.set_input(position, constant)
        if node.is_unused:
            graph.remove_node(node)


def _needs_for_64_bits(module: Module) -> Iterator[str]:
    for graph in module.graphs:
        # A product may wrap around in int32. Sums and products undo that, but a division does not.
        products: set[Value] = set()
        for node in [*graph.ordered(), graph.sink]:
            wide = [value for value in node.inputs if _is_wide(value)]
            if isinstance(node.op, ops.Where):
                yield f"{node} gives nothing else"
            if isinstance(node.op, ops.Opaque) and any(map(_is_wide, (*wide, *node.outputs))):
                yield f"{node} is passed through as it is"
            if not isinstance(node.op, _SLICES) and max(map(_peak, wide), default=0) > _INT32.max:
                yield f"{node} has a constant that does not fit into int32"
            if isinstance(node.op, ops.Mul) and max(map(_peak, wide), default=0) > _MODEST_FACTOR:
                yield f"{node} multiplies by a large number"
            if isinstance(node.op, _DIVISIONS) and node.inputs[0] in products:
                yield f"{node} divides a product, which may not fit into int32"
            multiplies = isinstance(node.op, ops.Mul | ops.Pow | ops.Square | ops.ReduceProd)
            if multiplies or not products.isdisjoint(wide):
                products.update(y for y in node.outputs if _is_wide(y) and y.content is None)


def _peak(value: Value) -> int:
    if value.data is None:
        return 0
    return max(int(value.data.max(initial=0)), -1 - int(value.data.min(initial=0)))


def _narrow(graph: Graph) -> None:
    values = [*graph.inputs, *graph.outputs]
    for node in graph:
        values += [*node.inputs, *node.outputs]
        dtypes = [name for name, attribute in vars(node.op).items() if attribute is DType.INT64]
        node.op = replace(node.op, **dict.fromkeys(dtypes, DType.INT32)) if dtypes else node.op
    for value in filter(_is_wide, values):
        # The source's inner tensor has another type now, and is no longer compared.
        value.type, value.source = value.type.with_dtype(DType.INT32), None
        if value.known is not None:
            value.content = np.asarray(value.known.clip(_INT32.min, _INT32.max), np.int32)
            value.content.flags.writeable = False
        if value.data is not None:
            value.data = value.content


@dataclass
class _Narrowed(RunnerWrapper):
    # By signature, those that were int64.
    inputs: Mapping[str, Sequence[str]]
    outputs: Mapping[str, Sequence[str]]

    def run(
        self,
        signature: str,
        calls: Sequence[Tensors],
        kernels: Kernels,
        taps: Sequence[str] = (),
        overrides: Mapping[str, Array] | None = None,
    ) -> list[Run]:
        wide = self.inputs[signature]
        own = [call | {name: call[name].astype(np.int64) for name in wide} for call in calls]
        runs = self.runner.run(signature, own, kernels, taps, overrides)
        for run in runs:
            for name in self.outputs[signature]:
                # One that does not fit stays int64, and so differs from the artifact's.
                if np.array_equal(narrow := run.outputs[name].astype(np.int32), run.outputs[name]):
                    run.outputs[name] = narrow
        return runs
