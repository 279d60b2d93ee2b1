"""What TFLite Micro lacks, or computes wrongly."""

from collections.abc import Iterator

from compiler_core import ops
from compiler_core.decompositions import (
    arithmetic,
    broadcasts,
    composites,
    four_axes,
    integers,
    joins,
    quantized,
    ranks,
    spectra,
    stand_ins,
)
from compiler_core.decompositions.legalizer import Objection
from compiler_core.decompositions.library import usual_forms
from compiler_core.decompositions.operands import quantization_of
from compiler_core.devices.delegates import tflite_name
from compiler_core.devices.microcontroller.kernels import KERNELS
from compiler_core.ir import ABSENT, DType, Node, Op, Value

_MAX_JOINED = 10
# The first row that fits counts.
_MAX_RANKS: dict[tuple[type[Op], ...], int] = {
    (ops.Prelu, ops.StridedSlice): 4,
    (ops.Concat,): 6,
    (ops.Binary, ops.Select, ops.Reduce, ops.Transpose, ops.Slice, ops.BroadcastTo): 5,
    (ops.Pad, ops.PadV2, ops.MirrorPad, ops.BatchMatMul): 5,
    (Op,): 6,
}
_ON_FEWER_AXES = (
    broadcasts.broadcast_on_four_axes,
    broadcasts.multiply_on_four_axes,
    four_axes.transpose_on_four_axes,
    ranks.fold_around_axis,
    ranks.normalize_rows,
    ranks.pad_axis_by_axis,
    ranks.reduce_axis_by_axis,
    ranks.slice_axis_by_axis,
)
# For an operator, or a type, that has no kernel. The operator's usual forms come after these.
_STAND_INS = (
    arithmetic.power_by_exponential,
    integers.abs_by_maximum,
    integers.clamp_by_extremes,
    joins.tile_by_joining,
    quantized.look_up_in_table,
    spectra.transform_by_matrix,
    stand_ins.any_by_all,
    stand_ins.dequantize_constant,
    stand_ins.move_in_another_type,
    stand_ins.negate_by_subtracting,
    stand_ins.power_by_multiplying,
    stand_ins.reshape_to_fixed_shape,
    stand_ins.select_by_weighting,
)
_ANY_TYPES = ("IF", "WHILE", "ASSIGN_VARIABLE", "READ_VARIABLE")
# The inputs at these positions must be constants.
_CONSTANT_INPUTS: dict[type[Op], slice] = {
    ops.Fill: slice(1),
    ops.Pad: slice(1, 2),
    ops.PadV2: slice(1, 2),
    ops.StridedSlice: slice(1, None),
    ops.BroadcastTo: slice(1, None),
    ops.ResizeBilinear: slice(1, None),
    ops.ResizeNearestNeighbor: slice(1, None),
}


def micro_objection(node: Node) -> Objection | None:
    if isinstance(node.op, ops.Recurrent):
        forms = [composites.unroll_single_step, composites.loop_recurrence_in_little_memory]
        return Objection("every operator of an unrolled layer would take room in the arena", forms)
    if node.op.builtin is None and not isinstance(node.op, ops.Opaque):
        return None  # TFLite's own objection gives it a form.
    return next(_objections(node), None)


def _objections(node: Node) -> Iterator[Objection]:
    tensors = [value for value in (*node.inputs, *node.outputs) if value is not ABSENT]
    stand_in = (*_STAND_INS, *usual_forms(node.op))
    if not all(value.type.is_static for value in tensors):
        yield Objection("a tensor's size is only known at run time", ())
    if not (types := KERNELS.get(tflite_name(node))):
        yield Objection("it has no such operator", stand_in)
        return
    if lacking := next((dtype for dtype in _data_types(node) if dtype not in types), None):
        yield Objection(f"its kernel takes no {lacking}", stand_in)
    if any(x.dtype is DType.INT64 and x.data is None for x in tensors):
        yield Objection("it computes no int64", ())
    most = next(most for kinds, most in _MAX_RANKS.items() if isinstance(node.op, kinds))
    if max((value.rank for value in tensors), default=0) > most:
        yield Objection(f"its kernel stops at rank {most}", _ON_FEWER_AXES)
    settings = node.inputs[_CONSTANT_INPUTS.get(type(node.op), slice(0))]
    if any(value.data is None for value in settings):
        forms = [stand_ins.index_by_gathering, stand_ins.store_known_inputs]
        yield Objection("its shape, bounds or margins are computed at run time", forms)
    yield from _to_the_form(node)


def _data_types(node: Node) -> list[DType]:
    if tflite_name(node) in _ANY_TYPES or not node.inputs:
        return []
    if isinstance(node.op, ops.Cast):
        return [node.inputs[0].dtype, node.output.dtype]
    is_data_second = isinstance(node.op, ops.Select | ops.Fill)
    return [node.inputs[1 if is_data_second else 0].dtype]


def _to_the_form(node: Node) -> Iterator[Objection]:
    match node.op, node.inputs:
        case ops.Linear() | ops.BatchMatMul(), [x, weights, *_] if _is_hybrid(x, weights):
            yield Objection("it has no layers with float inputs and quantized weights", ())
        case ops.Dequantize(), [x] if _has_several_scales(x):
            reason = "its kernel reads only the first scale"
            yield Objection(reason, [stand_ins.dequantize_constant])
        case ops.Quantize(), _ if _has_several_scales(node.output):
            yield Objection("its kernel reads only the first scale", ())
        case ops.Quantize(DType.UINT8), [x] if x.dtype.is_float:
            yield Objection("its kernel makes no uint8 of floats", [stand_ins.quantize_by_int8])
        case ops.Concat(), parts if len(parts) > _MAX_JOINED:
            yield Objection(f"its kernel joins {_MAX_JOINED} tensors at most", [joins.join_halves])
        case ops.Add() | ops.Sub() as op, [x, _] if op.activation and x.dtype is DType.INT32:
            reason = "its kernel ignores the activation on int32"
            yield Objection(reason, [stand_ins.activate_afterwards])
        case ops.SpaceToBatchND(), [x, _, margins] if _pads_with_offset(x, margins):
            reason = "its kernel pads with 0, and not with the zero point"
            yield Objection(reason, [stand_ins.pad_before_batching])


def _is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype is DType.FLOAT32 and weights.dtype is not DType.FLOAT32


def _has_several_scales(value: Value) -> bool:
    scales = quantization_of(value)
    return scales is not None and scales.per_channel


def _pads_with_offset(x: Value, margins: Value) -> bool:
    scales = quantization_of(x)
    has_margins = margins.data is None or bool(margins.data.any())
    return scales is not None and any(scales.zero_points) and has_margins
