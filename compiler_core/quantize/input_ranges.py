"""Where to put generated inputs, so that the budget is measured where the model is used."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Node, Signature, Value
from compiler_core.passes.analysis.raw_inputs import LARGEST_OFFSET, is_uneven
from compiler_core.quantize.spec import constant_weights
from compiler_core.verify.inputs.normalization import Normalization, input_normalizations

# Generated inputs reach this far from 0 as they are.
_USUAL_REACH = 2
# A bias that inputs of this size would outweigh is an ordinary one.
_LEAST_MEAN = 1 / 3
_MOST_WEIGHTS_TO_SOLVE = 2**20


def input_ranges(optimized: Signature, imported: Signature) -> dict[str, Normalization]:
    """By name, for the inputs that the model expects far from the usual range."""
    stated = input_normalizations(imported.graph)
    ranges = {}
    for name, value in optimized.input_values.items():
        found = stated.get(imported.input_values[name])
        if found and _is_unusual(found):
            ranges[name] = _with_a_spread(found)
        elif found := _implied_by_weights(value):
            ranges[name] = found
    return ranges


def cancelled_offset(layer: Node) -> float:
    """How many deviations from 0 a first layer's inputs seem to lie.

    Its results are about 1 in size, so a far larger bias must cancel an offset, unless the weights
    are just as large.
    """
    weights = constant_weights(layer)
    bias = layer.op.bias_of(layer) if isinstance(layer.op, ops.Linear) else None
    if weights is None or bias is None or bias.data is None or not np.isfinite(bias.data).all():
        return 0
    size = float(np.sqrt(np.square(bias.data, dtype=float).mean()))
    # The upper quartile, since features that are always 0 keep tiny weights.
    return size if size > _LEAST_MEAN * np.quantile(_gains(weights), 0.75) else 0


def _gains(weights: Array) -> Array:
    """For each input feature: the size of the results, if all features had weights like its own."""
    squares = np.square(weights, dtype=float).reshape(-1, weights.shape[-1]).mean(0)
    return np.asarray(np.sqrt(squares * weights[0].size))


def _is_unusual(found: Normalization) -> bool:
    """A plain gain is not: audio is often multiplied by 32768, and is no smaller for it."""
    reach = max(np.abs(found.centre).max(initial=0), found.spread.max(initial=0))
    return reach > _USUAL_REACH or is_uneven(found.spread)


def _with_a_spread(found: Normalization) -> Normalization:
    """A model that only subtracts a mean, as from pixels, says nothing of the spread."""
    if (found.spread != 1).any():
        return found
    return Normalization(found.centre, np.maximum(np.abs(found.centre) / 2, 1))


def _implied_by_weights(value: Value) -> Normalization | None:
    """The range that gives a first dense layer standard results, if a normalization shows in it."""
    if len(value.users) != 1 or not isinstance(value.users[0].op, ops.FullyConnected):
        return None
    (layer,) = value.users
    assert isinstance(layer.op, ops.Linear)
    weights, bias = constant_weights(layer), layer.op.bias_of(layer)
    if weights is None or value.shape[-1:] != weights.shape[-1:] or not np.isfinite(weights).all():
        return None
    gains, offset = _gains(weights), cancelled_offset(layer)
    if not (offset > LARGEST_OFFSET or is_uneven(gains)):
        return None
    spread = 1 / np.where(gains > 1e-20, gains, 1)
    centre = np.zeros_like(spread)
    if offset and bias and bias.data is not None and weights.size <= _MOST_WEIGHTS_TO_SOLVE:
        centre = spread * np.linalg.lstsq(weights * spread, -bias.data.ravel(), rcond=0.05)[0]
    return Normalization(centre, spread)
