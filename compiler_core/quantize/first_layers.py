"""Takes a normalization back out of the first layer, if it came folded into the weights.

Folded, the weights of a large feature are tiny and round to 0, and the bias cancels an offset that
magnifies every rounding error. With m the inputs' means and c the peak of each input's weights:

    layer(x, w, b)  →  layer((x - m) · c, w / c, b + w · m)
"""

import math

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Module, Node, Signature
from compiler_core.passes.analysis.raw_inputs import is_raw
from compiler_core.quantize.journal import Journal, keyed
from compiler_core.quantize.prepare import Constraints
from compiler_core.quantize.rounding import round_to_nearest
from compiler_core.quantize.spec import constant_weights, key
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.weight_only import is_worth_shrinking
from compiler_core.rewrite import Rewriter

# The added operators must divide the noise from rounding the weights by this much (12 dB).
_WORTH_UNFOLDING = 16
_SAMPLES = 32


def unfold_normalizations(
    module: Module, constraints: Constraints, bench: Bench, typical: bool, journal: Journal
) -> None:
    for signature in module.signatures:
        layers = [node for node in signature.graph.ordered() if _is_candidate(node, constraints)]
        observed = _observe(module, signature, layers, bench) if typical and layers else {}
        for layer in layers:
            weights = constant_weights(layer)
            assert weights is not None
            peaks = np.abs(weights).reshape(-1, weights.shape[-1]).max(0)
            divisors = np.where(peaks > 0, peaks, 1)
            # Without samples, each input is taken to matter as much as the others.
            assumed = np.zeros(len(peaks)), np.where(peaks > 0, divisors.astype(float) ** -2, 0)
            mean, variance = observed.get(layer, assumed)
            shift = np.zeros_like(mean) if _pads(layer) else mean
            before = _rounding_noise(weights, variance + mean**2, constraints)
            power_after = (variance + (mean - shift) ** 2) * peaks.astype(float) ** 2
            if before > _WORTH_UNFOLDING * _rounding_noise(
                weights / divisors, power_after, constraints
            ):
                with journal.editing(signature.graph, layer, "unfold_normalization") as edit:
                    _unfold(edit, layer, shift.astype(np.float32), peaks, weights / divisors)


def _is_candidate(node: Node, constraints: Constraints) -> bool:
    weights = constant_weights(node)
    if weights is None or not isinstance(node.op, ops.FullyConnected | ops.Conv2D):
        return False
    if constraints.trained_scales or constraints.excludes(node) or node.inputs[0].data is not None:
        return False
    is_rounded = constraints.settings.is_calibrated or is_worth_shrinking(weights, constraints)
    if not is_rounded or _feature_shape(node) is None or not is_raw(node.inputs[0]):
        return False
    return bool(np.isfinite(weights).all())


def _feature_shape(layer: Node) -> tuple[int, ...] | None:
    """The last axes of the input, which the last axis of the weights runs over."""
    shape: tuple[int, ...] = ()
    for dim in reversed(layer.inputs[0].shape):
        if not isinstance(dim, int):
            break
        shape = (dim, *shape)
        if math.prod(shape) == layer.inputs[1].shape[-1]:
            return shape
    return None


def _pads(layer: Node) -> bool:
    is_same = isinstance(layer.op, ops.Conv2D) and layer.op.padding is ops.Padding.SAME
    return is_same and layer.inputs[1].shape[1:3] != (1, 1)


def _observe(
    module: Module, signature: Signature, layers: list[Node], bench: Bench
) -> dict[Node, tuple[Array, Array]]:
    """The mean and the variance of each layer's input features."""
    data = bench.data[signature.key]
    taps = list(dict.fromkeys(key(layer.inputs[0]) for layer in layers))
    moments: dict[Node, list[tuple[Array, Array]]] = {layer: [] for layer in layers}
    with bench.loaded(module.clone()) as model, np.errstate(all="ignore"):
        for run in model.stream(signature.key, data.read(data.tuning[:_SAMPLES]), taps=taps):
            for layer, found in moments.items():
                weights = constant_weights(layer)
                assert weights is not None
                rows = run.taps[key(layer.inputs[0])].reshape(-1, weights.shape[-1])
                if rows.size and np.isfinite(rows).all():
                    found.append((rows.mean(0, float), rows.var(0, float)))
    observed = {}
    for layer, found in moments.items():
        if len(found) > 1:  # One sample shows no variation, so all of it would count as offset.
            means, variances = np.swapaxes(found, 0, 1)
            observed[layer] = means.mean(0), variances.mean(0) + means.var(0)
    return observed


def _rounding_noise(weights: Array, input_power: Array, constraints: Constraints) -> float:
    if constraints.settings.mode == "float16":
        with np.errstate(over="ignore"):
            rounded = weights.astype(np.float16).astype(np.float32)
    else:
        rounded = round_to_nearest(weights, 0).real
    errors = np.square(rounded - weights, dtype=float).reshape(-1, weights.shape[-1])
    return float(errors.sum(0) @ input_power)


def _unfold(edit: Rewriter, layer: Node, shift: Array, scale: Array, weights: Array) -> None:
    assert isinstance(layer.op, ops.Linear)
    x, shape, bias = layer.inputs[0], _feature_shape(layer), layer.op.bias_of(layer)
    if shift.any():
        x = keyed(edit(ops.Sub(), x, shift.reshape(shape)), layer, "centred")
        gained = (weights * (scale * shift.astype(float))).reshape(len(weights), -1).sum(1)
        total = gained + bias.data.ravel() if bias and bias.data is not None else gained
        bias = edit.constant(total.astype(np.float32))
    x = keyed(edit(ops.Mul(), x, scale.reshape(shape)), layer, "scaled")
    edit.rebuild(layer, inputs=[x, weights, bias] if bias else [x, weights])
