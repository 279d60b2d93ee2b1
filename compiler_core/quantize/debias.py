"""Bias correction: rounding shifts the mean of a layer's input, and its bias can undo that.

Each correction changes what later layers see. So the quantized graph runs in LiteRT piece by piece,
from one layer to the next, and each layer is corrected before it runs.
"""

from collections.abc import Callable

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Module, Node, Signature, Value
from compiler_core.ir.costs import peak_memory
from compiler_core.ir.subgraphs import extract_graph
from compiler_core.quantize.encoding import decode, encode
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.spec import constant_weights, key, weighs_each_channel
from compiler_core.quantize.statistics import Moments, channel_sums, window_indices
from compiler_core.quantize.trials import Bench, as_input
from compiler_core.quantize.visibility import Bounds, visible_bounds
from compiler_core.rewrite import Rewriter
from compiler_core.verify.running import Kernels

_MAX_SAMPLES, _MAX_BYTES = 48, 2**29
# With fewer rows than this, a mean says more about the samples than about the rounding.
_FEWEST_ROWS = 16
_ASTRAY = 3


class Debiaser:
    def __init__(self, exact: Module, bench: Bench) -> None:
        self._bench = bench
        self._samples: dict[str, list[int]] = {}
        # By the key of a layer's output: its float input's means, by sample and channel.
        self._means: dict[str | None, Array] = {}
        with bench.loaded(exact.clone()) as model:
            for signature in exact.signatures:
                data, graph = bench.data[signature.key], signature.graph
                count = min(_MAX_SAMPLES, _MAX_BYTES // max(1, peak_memory(graph)))
                chosen = self._samples[signature.key] = data.calibrating[-max(1, count) :]
                visible = visible_bounds(graph)
                layers = {
                    key(node.output): key(node.inputs[0])
                    for node in graph
                    if _is_correctable(node, visible)
                }
                sums = {tap: list[Array]() for tap in layers.values()}
                for run in model.stream(signature.key, data.read(chosen), taps=list(sums)):
                    for tap, found in sums.items():
                        found.append(channel_sums(run.taps[tap]))
                for layer, tap in layers.items():
                    if sum(found[-1] for found in sums[tap]) >= _FEWEST_ROWS:
                        self._means[layer] = _means(sums[tap])

    def correct(self, module: Module, is_wanted: Callable[[Node], bool], journal: Journal) -> None:
        """`module` was quantized from the exact one, and is changed in place."""
        for signature in {signature.graph: signature for signature in module.signatures}.values():
            layers = {
                node
                for node in signature.graph
                if isinstance(node.op, ops.Linear) and node.output.tap in self._means
                if is_wanted(node)
            }
            if not layers:
                continue
            sets = list(self._bench.data[signature.key].read(self._samples[signature.key]))
            known = {
                value: [as_input(inputs[name], value.type) for inputs in sets]
                for name, value in signature.input_values.items()
            }
            del sets
            if known:
                self._walk(signature.graph, layers, known, journal)

    def _walk(
        self, graph: Graph, layers: set[Node], known: dict[Value, list[Array]], journal: Journal
    ) -> None:
        waiting: list[Node] = []
        done: set[Node] = set()
        for node in graph.ordered():
            if node.op.has_effects or node.op.subgraphs:
                return  # State and calls cannot be cut apart.
            if node in layers:
                if node.inputs[0] not in known:
                    done.update(waiting)
                    known |= self._run(waiting, known, done)
                    known = {
                        v: arrays for v, arrays in known.items() if not done.issuperset(v.users)
                    }
                    waiting = []
                exact_means = self._means[node.output.tap]
                with journal.editing(graph, node, "bias_correction") as edit:
                    layer = _correct(edit, node, known[node.inputs[0]], exact_means)
                waiting.append(layer)
            else:
                waiting.append(node)

    def _run(
        self, nodes: list[Node], known: dict[Value, list[Array]], done: set[Node]
    ) -> dict[Value, list[Array]]:
        """What these nodes compute that later ones need."""
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        given = [value for value in read if value in known]
        needed = [v for node in nodes for v in node.outputs if not done.issuperset(v.users)]
        piece = extract_graph(nodes, given, needed)
        feeds = {ours.name: known[value] for ours, value in zip(piece.inputs, given, strict=True)}
        count = len(next(iter(known.values())))
        calls = [{name: arrays[at] for name, arrays in feeds.items()} for at in range(count)]
        with self._bench.loaded(Module([Signature.of("piece", piece)])) as model:
            runs = model.runner.run("piece", calls, Kernels.XNNPACK)
        names = zip(needed, piece.output_names, strict=True)
        return {value: [run.outputs[name] for run in runs] for value, name in names}


def _means(sums: list[Array]) -> Array:
    return np.array([total[:-1] / max(total[-1], 1) for total in sums])


def _is_correctable(node: Node, visible: dict[Value, Bounds]) -> bool:
    weights = constant_weights(node)
    if weights is None or not Moments.suit(node) or node.inputs[0] not in visible:
        return False
    # An input that is cut off where nothing sees it has another mean, and that is no error.
    if any(np.isfinite(bound).any() for bound in visible[node.inputs[0]]):
        return False
    return weighs_each_channel(node)


def _correct(edit: Rewriter, node: Node, inputs: list[Array], exact_means: Array) -> Node:
    """Returns the layer that now stands in the graph."""
    op, (x, weights) = node.op, node.inputs[:2]
    assert isinstance(op, ops.Linear) and weights.data is not None
    bias = op.bias_of(node)
    if bias is None or bias.data is None or not all(array.size for array in inputs):
        return node
    shifts = decode(_means([channel_sums(a) for a in inputs]), x.type.quantization) - exact_means
    # A sample that goes astray would drag all the others after it.
    distances = np.linalg.norm(shifts - np.median(shifts, 0), axis=1)
    if not np.isfinite(distances).all():
        return node
    shift = shifts[distances <= _ASTRAY * np.median(distances)].mean(0)
    effect = decode(weights.data, weights.type.quantization) * shift.astype(np.float32)
    if isinstance(op, ops.Convolution):  # Taps that fall on the padding see no shift.
        for axis, size in enumerate(inputs[0].shape[1:3]):
            indices = window_indices(op, axis, size, weights.data)
            inside = ((indices >= 0) & (indices < size)).mean(0, dtype=np.float32)
            effect *= inside[:, None, None] if axis == 0 else inside[:, None]
    moved = effect.sum(tuple(a for a in range(effect.ndim) if a != op.channel_axis))
    if not np.isfinite(moved).all():
        return node
    real = decode(bias.data, bias.type.quantization) - moved.reshape(bias.data.shape)
    corrected = edit.constant(encode(real, bias.type), bias.type.quantization)
    return edit.rebuild(node, inputs=[*node.inputs[: op.bias_position], corrected])
