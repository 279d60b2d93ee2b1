"""Where to put generated inputs, so that the budget is measured where the model is used."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Signature, Value
from compiler_core.quantize.spec import constant_weights
from compiler_core.raw_inputs import LARGEST_OFFSET, is_uneven
from compiler_core.verify.normalization import Normalization, input_normalizations

# Generated inputs reach this far from 0 as they are.
_USUAL_REACH = 2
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
    if len(value.users) != 1 or not isinstance((layer := value.users[0]).op, ops.FullyConnected):
        return None
    weights, bias = constant_weights(layer), layer.op.bias_of(layer)
    if weights is None or value.shape[-1:] != weights.shape[-1:] or not np.isfinite(weights).all():
        return None
    gains = np.sqrt(np.square(weights, dtype=float).mean(0) * weights.shape[1])
    offsets = bias.data.ravel() if bias and bias.data is not None else np.zeros(len(weights))
    has_offset = LARGEST_OFFSET < np.sqrt(np.square(offsets, dtype=float).mean()) < np.inf
    if not (has_offset or is_uneven(gains)):
        return None
    spread = 1 / np.where(gains > 1e-20, gains, 1)
    centre = np.zeros_like(spread)
    if weights.size <= _MOST_WEIGHTS_TO_SOLVE:
        centre = spread * np.linalg.lstsq(weights * spread, -offsets, rcond=0.05)[0]
    return Normalization(centre, spread)
