"""Why the GPU leaves an operator to the CPU: as seen on LiteRT's accelerator, and where noted, from
the source of the classic delegate. A driver may refuse more."""

from collections.abc import Iterator

from compiler_core import ops
from compiler_core.backends.tflite.versions import operator_version
from compiler_core.decompositions import (
    activations,
    arithmetic,
    broadcasts,
    composites,
    constants,
    control_flow,
    four_axes,
    indexing,
    isolating,
    layers,
    movement,
    products,
    ranks,
    reductions,
    spectra,
    stand_ins,
)
from compiler_core.decompositions.legalizer import Objection
from compiler_core.decompositions.library import usual_forms
from compiler_core.decompositions.operands import FEW_AXES, aligned, quantization_of, static_shape
from compiler_core.devices.delegates import (
    EIGHT_BITS,
    NO_KERNEL,
    computed_settings,
    computed_tensors,
    is_constant,
    tflite_name,
)
from compiler_core.ir import DType, Node, Value

_NAMES = """
    ABS ADD ADD_N ARG_MAX ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BITCAST CAST CEIL CONCATENATION CONV_2D
    COS CUMSUM DENSIFY DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU
    EMBEDDING_LOOKUP EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER
    GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 POW
    PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SELECT
    SELECT_V2 SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE
    STRIDED_SLICE SUB SUM TANH TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNPACK
"""
_LACKING = """
    ARG_MIN ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CALL_ONCE
    COMPLEX_ABS CONV_3D CONV_3D_TRANSPOSE EXPAND_DIMS FILL GATHER_ND IF IMAG L2_NORMALIZATION
    LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX MULTINOMIAL NON_MAX_SUPPRESSION_V4
    NON_MAX_SUPPRESSION_V5 ONE_HOT RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE READ_VARIABLE REAL
    RELU_0_TO_1 REVERSE_SEQUENCE RFFT2D SCATTER_ND SHAPE SPACE_TO_BATCH_ND SQUEEZE
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM VAR_HANDLE
    WHERE WHILE
"""
# By TFLite's name, whether it has the operator.
KERNELS = dict.fromkeys(_NAMES.split(), True) | dict.fromkeys(_LACKING.split(), False)
# The classic delegate's limits.
_NEWEST_VERSIONS = {"FULLY_CONNECTED": 9, "DEQUANTIZE": 3}

_IN_PLACE_OF_A_KERNEL = (
    composites.spell_out_l2_normalization,
    control_flow.select_between_branches,
    control_flow.unroll_loop,
    indexing.arg_min_by_negating,
    indexing.broadcast_by_tiling,
    indexing.gather_by_flat_index,
    layers.sum_channels_by_dense_layer,
    movement.fill_by_broadcasting,
    spectra.transform_by_matrix,
    stand_ins.reshape_to_fixed_shape,
)
_ON_FEWER_AXES = (
    broadcasts.broadcast_on_four_axes,
    broadcasts.multiply_on_four_axes,
    four_axes.merge_leading_axes,
    four_axes.tile_axis_by_axis,
    four_axes.transpose_on_four_axes,
    indexing.gather_by_vector,
    four_axes.work_along_middle_axis,
    indexing.pack_by_joining,
    indexing.reverse_by_gathering,
    indexing.update_by_joining,
    movement.mirror_by_gathering,
    ranks.fold_around_axis,
    indexing.split_by_slicing,
    ranks.normalize_rows,
    ranks.pad_axis_by_axis,
    ranks.reduce_axis_by_axis,
    ranks.slice_axis_by_axis,
)
_WITHOUT_INTEGERS = (
    indexing.cumsum_by_doubling,
    indexing.split_by_slicing,
    reductions.mean_by_summing,
)
_FLOATS_ONLY = (ops.Split, ops.SplitV, ops.Unpack, ops.Cumsum, ops.Mean, ops.Pow, ops.TopK)
_WITH_COMPUTED_SETTINGS = (
    stand_ins.store_known_inputs,
    movement.slice_by_gathering,
    stand_ins.index_by_gathering,
    indexing.pad_by_joining,
)
_TAKE_ONE_TENSOR_TWICE = (ops.Add, ops.Mul)


def refusal(node: Node) -> Objection | None:
    if found := next(_of_any_operator(node), None):
        return found
    return None if isinstance(node.op, ops.Opaque) else next(_of_its_form(node), None)


def _of_any_operator(node: Node) -> Iterator[Objection]:
    op, tensors = node.op, computed_tensors(node)
    if node.inputs and all(map(is_constant, node.inputs)) and tensors and not op.has_effects:
        forms = [constants.store_result, *_IN_PLACE_OF_A_KERNEL, activations.spell_out_log_softmax]
        yield Objection("all its inputs are constants", forms)
    if not KERNELS.get(tflite_name(node)):
        yield Objection(NO_KERNEL.reason, [*_IN_PLACE_OF_A_KERNEL, *usual_forms(op)])
    for value in tensors:
        if value.dtype not in (DType.FLOAT32, DType.INT32, DType.BOOL, *EIGHT_BITS):
            yield Objection(f"it takes no {value.dtype} tensors", ())
        if 0 in value.shape:
            yield Objection("a tensor is empty", ())
    if (rank := max((x.rank for x in (*node.inputs, *tensors)), default=0)) > FEW_AXES:
        yield Objection(f"a tensor has rank {rank}, above 4", _ON_FEWER_AXES)
    for found in computed_settings(node):
        yield Objection(found.reason, _WITH_COMPUTED_SETTINGS)
    if isinstance(op, _FLOATS_ONLY) and is_plain_integer(node.inputs[0]):
        yield Objection(f"it does not compute this in {node.inputs[0].dtype}", _WITHOUT_INTEGERS)
    newest = None if isinstance(op, ops.Opaque) else _NEWEST_VERSIONS.get(tflite_name(node))
    if newest and (version := operator_version(node)) > newest:
        reason = f"the classic delegate takes it up to version {newest}, and this is {version}"
        yield Objection(reason, [stand_ins.dequantize_constant])


def _of_its_form(node: Node) -> Iterator[Objection]:
    op, x = node.op, node.inputs[0]
    match op:
        case ops.Binary():
            yield from _of_a_binary(node)
        case ops.Select() if not all(_is_number_or_whole(v, node.output) for v in node.inputs[1:]):
            reason = "it broadcasts only constant scalars in a selection"
            yield Objection(reason, [broadcasts.broadcast_operands])
        case ops.StridedSlice():
            yield from _of_a_slice(node, op)
        case ops.MirrorPad(mode=ops.Mirror.SYMMETRIC):
            reason = "it mirrors only without repeating the edge"
            yield Objection(reason, [movement.mirror_by_gathering])
        case ops.Pad() | ops.PadV2() | ops.MirrorPad() if x.rank < 3:
            yield Objection("it pads only at rank 3 or 4", [four_axes.pad_on_four_axes])
        case ops.Softmax() if op.beta != 1:
            yield Objection("beta is not 1", [arithmetic.scale_before_softmax])
        case ops.Gather() if node.inputs[1].rank != 1 or op.batch_dims:
            yield Objection("the indices are not a vector", [indexing.gather_by_vector])
        case ops.Tile() if x.dtype is DType.BOOL:
            yield Objection("it does not tile bools", [indexing.tile_bools_as_integers])
        case ops.Transpose() if x.rank < 2:
            yield Objection("it transposes no vector", [four_axes.transpose_on_four_axes])
        case ops.Prelu() if not _has_slope_for_each_channel(*node.inputs):
            reason = "it takes only a constant slope for each channel"
            yield Objection(reason, [activations.spell_out_prelu])
        case ops.DynamicUpdateSlice() if is_constant(node.inputs[2]):
            yield Objection("the box's place is constant", [indexing.update_by_joining])
        case ops.TransposeConv() if op.activation:
            yield Objection("it fuses no activation into this layer", [layers.add_bias_afterwards])
        case ops.Linear() if is_constant(x):
            yield Objection("the layer's input is constant", [products.dense_layer_as_product])
        case ops.BatchMatMul() if is_constant(x):
            yield Objection("the left side is constant", [products.swap_factors])
        case ops.BatchMatMul() if _broadcasts_batches(*node.inputs):
            reason = "it does not broadcast a product's batch axes"
            yield Objection(reason, [broadcasts.broadcast_operands])


def _of_a_binary(node: Node) -> Iterator[Objection]:
    a, b = node.inputs
    if a is b and not isinstance(node.op, _TAKE_ONE_TENSOR_TWICE):
        yield Objection("both inputs are one tensor", [isolating.isolate_repeated_inputs])
    if a.dtype is DType.BOOL and any(x.data is not None and x.data.size == 1 for x in (a, b)):
        yield Objection("it takes no single constant bool", ())
    if is_constant(a) or is_constant(b):
        return
    short, long = sorted((a.shape, b.shape), key=len)
    if not short and long:
        yield Objection("it broadcasts no computed scalar", [four_axes.add_leading_axes])
    is_usual = len(short) in (1, len(long)) or (len(short), len(long)) == (3, 4)
    if isinstance(node.op, ops.Add | ops.Mul) and not is_usual:
        reason = "the classic delegate does not broadcast between these ranks"
        yield Objection(reason, [four_axes.add_leading_axes])


def _of_a_slice(node: Node, op: ops.StridedSlice) -> Iterator[Objection]:
    x, *bounds = node.inputs
    forms = [indexing.slice_forwards]
    if op.shrink_axis_mask:
        yield Objection("the slice drops an axis", forms)
    known = [each.data.tolist() for each in bounds if each.data is not None]
    for axis, (size, *numbers) in enumerate(zip(x.shape, *known, strict=True)):
        cut = op.slice_of(axis, *numbers)
        if cut.step < 0:
            yield Objection("the slice has a negative step", forms)
        if isinstance(size, int) and max(abs(cut.start or 0), abs(cut.stop or 0)) > size:
            yield Objection("a bound lies past the end of its axis", forms)


def is_plain_integer(x: Value) -> bool:
    return not x.dtype.is_float and quantization_of(x) is None


def _is_number_or_whole(x: Value, result: Value) -> bool:
    return x.shape == result.shape or (x.rank == 0 and is_constant(x))


def _has_slope_for_each_channel(x: Value, slopes: Value) -> bool:
    is_row = slopes.shape in ((x.shape[-1:], (1, 1, *x.shape[-1:]), (1, 1, 1, *x.shape[-1:])))
    is_image = x.rank == FEW_AXES and slopes.shape == x.shape[1:]
    return is_constant(slopes) and x.rank > 1 and (is_row or is_image)


def _broadcasts_batches(a: Value, b: Value) -> bool:
    if (b.rank == 2 and is_constant(b)) or not (a.type.is_static and b.type.is_static):
        return False
    return aligned(static_shape(a), FEW_AXES)[:2] != aligned(static_shape(b), FEW_AXES)[:2]
