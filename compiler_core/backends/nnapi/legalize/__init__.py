"""Rewrites towards what NNAPI has. They have no knobs: each applies only where it is needed."""

from compiler_core.backends.nnapi.appenders import APPENDERS, refusal
from compiler_core.backends.nnapi.legalize import constants, integers
from compiler_core.backends.nnapi.legalize.quantized import (
    compute_in_float,
    keep_wide_in_float,
    make_unsigned,
    requantize_through_float,
)
from compiler_core.backends.nnapi.subnet import SIGNED_LEVEL
from compiler_core.decompositions import (
    activations,
    arithmetic,
    error_functions,
    layers,
    legalizer,
    movement,
    products,
    quantized,
    reductions,
)
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.ir import Module, Node
from compiler_core.reporting.passlog import PassLog

PHASE = "nnapi"

# Each is better than leaving its operator to the host.
FALLBACKS = (
    quantized.requantize_parts,
    reductions.mean_by_convolving,
    reductions.mean_by_summing,
    reductions.reduce_nothing,
    quantized.requantize_result,
    keep_wide_in_float,
    requantize_through_float,
    *activations.FORMS,
    arithmetic.cast_bool_by_select,
    arithmetic.ceil_by_floor,
    arithmetic.cosine_by_sine,
    arithmetic.negate_by_multiplying,
    arithmetic.spell_out_abs,
    arithmetic.spell_out_floor_div,
    arithmetic.square_by_multiplying,
    error_functions.spell_out_erf,
    error_functions.spell_out_erfc,
    layers.convolve_plane_by_plane,
    layers.spread_dilated_kernel,
    products.matmul_by_fully_connected,
    movement.broadcast_for_select,
    movement.fill_by_broadcasting,
    movement.mirror_by_gathering,
    movement.one_hot_by_comparing,
    movement.resize_by_gathering,
    movement.reverse_sequence_by_gathering,
    movement.slice_by_gathering,
    compute_in_float,
)


class _Nnapi(Runtime):
    workarounds = (
        constants.resolve_constants,
        constants.dequantize_hybrid_weights,
        constants.merge_reshapes,
        integers.narrow_arg_extreme,
        integers.narrow_indices,
        integers.narrow_widened,
    )
    # To the host's kernels. Partitioning names what those lack too.
    falls_back = True

    def __init__(self, level: int) -> None:
        self._level = level

    def objection(self, node: Node) -> Objection | None:
        if node.op.builtin is None and type(node.op) not in APPENDERS:
            return Objection("NNAPI has no such operation")
        reason = refusal(node, self._level)
        return Objection(reason, FALLBACKS) if reason else None


def legalize(module: Module, level: int, log: PassLog) -> None:
    if level < SIGNED_LEVEL and (count := make_unsigned(module.signatures[0].graph)):
        log.summary(PHASE, "make_unsigned", tensors=count)
    legalizer.legalize(module, [_Nnapi(level)], log, PHASE)
