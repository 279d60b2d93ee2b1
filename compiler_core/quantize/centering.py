"""Lines up the ranges of a tensor's channels, which must all share one zero point.

Between two layers with no activation, one channel may lie mostly above 0 and the next below. Each
then uses only part of the steps. The first layer's bias moves each range to the middle, and the
next layers' biases undo that. Zero padding would show such a shift, so before a layer that pads,
the channels that lie low are negated instead.
"""

from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Module, Node, Value
from compiler_core.passes.analysis.matching import activation_of
from compiler_core.quantize.calibration import Calibration
from compiler_core.quantize.encoding import along
from compiler_core.quantize.journal import Journal
from compiler_core.quantize.spec import constant_weights, entry_graphs, key, weighs_each_channel
from compiler_core.quantize.statistics import WELL_OBSERVED, Spread
from compiler_core.rewrite import Rewriter

_LAYERS = ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected
# The usual distance of a range's middle from 0, as a share of its width, that is worth moving.
_OFF_CENTRE = 0.05


@dataclass(frozen=True)
class Move:
    """By channel: x becomes x · signs − shifts."""

    signs: Array
    shifts: Array


def off_centre_layers(calibration: Calibration, frozen: set[str]) -> dict[str, Move]:
    """By the key of a layer's output. No layer whose output is `frozen` changes."""
    moves = {}
    for layer in (node for graph in entry_graphs(calibration.module) for node in graph):
        if not _is_free(layer, frozen) or activation_of(layer) is not ops.Activation.NONE:
            continue
        spread, readers = calibration.spreads[key(layer.output)], _readers(layer.output)
        can_undo = all(_is_free(node, frozen) and weighs_each_channel(node) for node in readers)
        if readers and can_undo and _is_off_centre(spread):
            middles = (spread.low + spread.high) / 2
            if readers == layer.output.users and not any(map(_pads, readers)):
                moves[key(layer.output)] = Move(np.ones_like(middles), middles)
            else:
                signs = np.where(middles < 0, -1, 1).astype(np.float32)
                moves[key(layer.output)] = Move(signs, np.zeros_like(middles))
    return moves


def centred(module: Module, moves: dict[str, Move], journal: Journal) -> Module:
    """A copy of the module that the moves were found in."""
    copy = module.clone()
    for graph in entry_graphs(copy):
        # From the back, so that each layer is still the node that was listed.
        for layer in reversed(graph.ordered()):
            if move := layer.outputs and moves.get(layer.outputs[0].tap or ""):
                with journal.editing(graph, layer, "centering") as edit:
                    for reader in _readers(layer.output):
                        _undo(edit, reader, move)
                    _apply(edit, layer, move)
    return copy


def _apply(edit: Rewriter, layer: Node, move: Move) -> None:
    weights, bias, axis = _constants(layer)
    signs = along(move.signs, axis, weights.ndim)
    edit.rebuild(layer, inputs=[layer.inputs[0], weights * signs, bias * move.signs - move.shifts])


def _undo(edit: Rewriter, reader: Node, move: Move) -> None:
    weights, bias, axis = _constants(reader)
    weights = weights * move.signs
    missing = (weights * move.shifts).sum(tuple(a for a in range(weights.ndim) if a != axis))
    edit.rebuild(reader, inputs=[reader.inputs[0], weights, bias + missing])


def _constants(layer: Node) -> tuple[Array, Array, int]:
    """Its weights, its bias, and the axis of the weights that has the output channels."""
    weights = constant_weights(layer)
    assert weights is not None and isinstance(layer.op, ops.Linear)
    axis, bias = layer.op.channel_axis, layer.op.bias_of(layer)
    if bias is None or bias.data is None:
        return weights, np.zeros(weights.shape[axis], np.float32), axis
    return weights, bias.data.ravel(), axis


def _readers(x: Value) -> list[Node]:
    """Its users, and for one that pads its pixels, the users of that."""
    readers = []
    for user in x.users:
        pads_pixels = isinstance(user.op, ops.Pad) and user.output.shape[-1] == x.shape[-1]
        readers += user.output.users if pads_pixels else [user]
    return readers


def _is_free(node: Node, frozen: set[str]) -> bool:
    is_layer = isinstance(node.op, _LAYERS) and constant_weights(node) is not None
    return is_layer and key(node.output) not in frozen


def _pads(layer: Node) -> bool:
    is_same = isinstance(layer.op, ops.Convolution) and layer.op.padding is ops.Padding.SAME
    return is_same and layer.inputs[1].shape[1:3] != (1, 1)


def _is_off_centre(spread: Spread) -> bool:
    if not spread.is_by_channel or spread.rows < WELL_OBSERVED:
        return False
    distances = np.abs(spread.low + spread.high) / 2 / np.maximum(spread.reach, 1e-30)
    return bool(distances.mean() > _OFF_CENTRE)
