"""The operands that each NNAPI operation takes, and the API level from which it does."""

from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import chain, product

from compiler_core.backends.nnapi.model import Type

Types = tuple[Type, ...]

FLOATS, INTS, BOOLS = Type.TENSOR_FLOAT32, Type.TENSOR_INT32, Type.TENSOR_BOOL8
PER_CHANNEL = Type.TENSOR_QUANT8_SYMM_PER_CHANNEL
FLOAT, INT, BOOL = Type.FLOAT32, Type.INT32, Type.BOOL

QUANTIZED = (Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED)
REAL = (FLOATS, *QUANTIZED)
NUMERIC = (*REAL, INTS)


class _Variable(Enum):
    T = "the one of a form's tensor types that an operation uses throughout"


T = _Variable.T

# Consecutive operands, as the lists of types that they may have.
Operands = list[tuple[Type | _Variable, ...]]


def given(**operands: Type | _Variable) -> Operands:
    return [tuple(operands.values())]


def optional(**operands: Type | _Variable) -> Operands:
    return [(), *given(**operands)]


def either(*alternatives: Operands) -> Operands:
    return list(chain(*alternatives))


class Form:
    """From API level `since`, an operation takes these operands, with T as any one of `types`."""

    def __init__(
        self, since: int, types: Type | Types, *inputs: Operands, output: Type | _Variable = T
    ) -> None:
        self.since, self._inputs, self._output = since, inputs, output
        self._types = types if isinstance(types, tuple) else (types,)

    def spellings(self) -> Iterator[tuple[Types, Types]]:
        """Each list of input types that it allows, with that of the outputs."""
        for type, groups in product(self._types, product(*self._inputs)):
            inputs = tuple(type if operand is T else operand for operand in chain(*groups))
            yield inputs, (type if self._output is T else self._output,)


X = given(x=T)
PAIR = given(a=T, b=T)
ACTIVATION = given(activation=INT)
AXIS = given(axis=INT)
LAYOUT, OPTIONAL_LAYOUT = given(channels_first=BOOL), optional(channels_first=BOOL)
MARGINS = given(left=INT, right=INT, top=INT, bottom=INT)
PADDING = either(given(scheme=INT), MARGINS)
STRIDES = given(stride_width=INT, stride_height=INT)
LAYOUT_AND_DILATION = either(
    OPTIONAL_LAYOUT, given(channels_first=BOOL, dilation_width=INT, dilation_height=INT)
)
SIZE = given(width=INT, height=INT)
SIZE_OR_SCALES = either(SIZE, given(width_scale=FLOAT, height_scale=FLOAT))
SAMPLING = given(align_corners=BOOL, half_pixel_centers=BOOL)
REDUCTION = given(x=T, axes=INTS, keep_dims=BOOL)
RESPONSE = given(x=T, radius=INT, bias=FLOAT, alpha=FLOAT, beta=FLOAT)


def _convolution(since: int, *options: Operands) -> list[Form]:
    weights = either(given(weights=T), given(weights=PER_CHANNEL))
    return [
        Form(since, FLOATS, given(x=T, weights=T, bias=T), *options),
        Form(since, QUANTIZED, X, weights, given(bias=INTS), *options),
    ]


_FORMS = {
    "ABS": [Form(29, FLOATS, X), Form(30, INTS, X)],
    "ADD MUL": [Form(27, REAL, PAIR, ACTIVATION), Form(30, INTS, PAIR, ACTIVATION)],
    "SUB": [
        Form(28, FLOATS, PAIR, ACTIVATION),
        Form(29, QUANTIZED, PAIR, ACTIVATION),
        Form(30, INTS, PAIR, ACTIVATION),
    ],
    "DIV": [Form(28, FLOATS, PAIR, ACTIVATION)],
    "ARGMAX ARGMIN": [Form(29, NUMERIC, X, AXIS, output=INTS)],
    "AVERAGE_POOL_2D MAX_POOL_2D": [
        Form(27, REAL, X, PADDING, STRIDES, SIZE, ACTIVATION, OPTIONAL_LAYOUT)
    ],
    "BATCH_TO_SPACE_ND": [Form(28, REAL, given(x=T, block=INTS), OPTIONAL_LAYOUT)],
    "SPACE_TO_BATCH_ND": [Form(28, REAL, given(x=T, block=INTS, paddings=INTS), OPTIONAL_LAYOUT)],
    "CAST": [
        Form(29, NUMERIC, either(X, given(x=FLOATS), given(x=INTS))),
        Form(29, QUANTIZED, X, output=FLOATS),
        Form(29, QUANTIZED, X, output=INTS),
    ],
    "CONCATENATION": [Form(27, REAL, given(parts=T), AXIS)],
    "CONV_2D": _convolution(27, PADDING, STRIDES, ACTIVATION, LAYOUT_AND_DILATION),
    "DEPTHWISE_CONV_2D": _convolution(
        27, PADDING, STRIDES, given(multiplier=INT), ACTIVATION, LAYOUT_AND_DILATION
    ),
    "GROUPED_CONV_2D": _convolution(29, PADDING, STRIDES, given(groups=INT), ACTIVATION, LAYOUT),
    "TRANSPOSE_CONV_2D": _convolution(
        29, either(given(output_shape=INTS, scheme=INT), MARGINS), STRIDES, ACTIVATION, LAYOUT
    ),
    "FULLY_CONNECTED": [
        Form(27, FLOATS, given(x=T, weights=T, bias=T), ACTIVATION),
        Form(27, QUANTIZED, given(x=T, weights=T, bias=INTS), ACTIVATION),
    ],
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": [Form(27, REAL, given(x=T, block=INT), OPTIONAL_LAYOUT)],
    "DEQUANTIZE": [Form(27, QUANTIZED, X, output=FLOATS)],
    "QUANTIZE": [Form(29, QUANTIZED, given(x=FLOATS))],
    "ELU": [Form(30, FLOATS, given(x=T, alpha=FLOAT))],
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": [
        Form(29, (*NUMERIC, BOOLS), PAIR, output=BOOLS)
    ],
    "EXP LOG RSQRT SIN SQRT": [Form(29, FLOATS, X)],
    "FLOOR": [Form(27, FLOATS, X)],
    "GATHER": [Form(29, NUMERIC, given(x=T, axis=INT, indices=INTS))],
    "HARD_SWISH": [Form(30, REAL, X)],
    "L2_NORMALIZATION": [Form(27, FLOATS, X), Form(29, FLOATS, X, AXIS)],
    "LOCAL_RESPONSE_NORMALIZATION": [Form(27, FLOATS, RESPONSE), Form(29, FLOATS, RESPONSE, AXIS)],
    "LOGICAL_AND LOGICAL_OR": [Form(29, BOOLS, PAIR)],
    "LOGICAL_NOT": [Form(29, BOOLS, X)],
    "LOGISTIC RELU RELU1 RELU6": [Form(27, REAL, X)],
    "LOG_SOFTMAX": [Form(29, FLOATS, given(x=T, beta=FLOAT), AXIS)],
    "MAXIMUM MINIMUM": [Form(29, NUMERIC, PAIR)],
    "MEAN": [Form(28, REAL, given(x=T, axes=INTS, keep_dims=INT))],
    "NEG": [Form(29, (FLOATS, INTS), X)],
    "PAD": [
        Form(28, FLOATS, given(x=T, paddings=INTS)),
        Form(29, QUANTIZED, given(x=T, paddings=INTS)),
    ],
    "PAD_V2": [
        Form(29, FLOATS, given(x=T, paddings=INTS, value=FLOAT)),
        Form(29, QUANTIZED, given(x=T, paddings=INTS, value=INT)),
    ],
    "POW": [Form(29, FLOATS, PAIR)],
    "PRELU": [Form(29, REAL, given(x=T, alpha=T))],
    "REDUCE_ALL REDUCE_ANY": [Form(29, BOOLS, REDUCTION)],
    "REDUCE_MAX REDUCE_MIN": [Form(29, REAL, REDUCTION)],
    "REDUCE_PROD REDUCE_SUM": [Form(29, FLOATS, REDUCTION)],
    "RESHAPE": [Form(27, REAL, given(x=T, shape=INTS))],
    "RESIZE_BILINEAR": [
        Form(27, FLOATS, X, SIZE),
        Form(29, REAL, X, SIZE_OR_SCALES, OPTIONAL_LAYOUT),
        Form(30, REAL, X, SIZE_OR_SCALES, LAYOUT, SAMPLING),
    ],
    "RESIZE_NEAREST_NEIGHBOR": [
        Form(29, REAL, X, SIZE_OR_SCALES, LAYOUT),
        Form(30, REAL, X, SIZE_OR_SCALES, LAYOUT, SAMPLING),
    ],
    "SELECT": [Form(29, NUMERIC, given(condition=BOOLS), PAIR)],
    "SLICE": [Form(29, NUMERIC, given(x=T, begin=INTS, size=INTS))],
    "SOFTMAX": [
        Form(27, REAL, given(x=T, beta=FLOAT)),
        Form(29, REAL, given(x=T, beta=FLOAT), AXIS),
    ],
    "SPLIT": [Form(29, NUMERIC, given(x=T, axis=INT, count=INT))],
    "STRIDED_SLICE": [
        Form(
            28,
            REAL,
            given(x=T, begin=INTS, end=INTS, strides=INTS),
            given(begin_mask=INT, end_mask=INT, shrink_mask=INT),
        )
    ],
    "TANH": [Form(27, FLOATS, X), Form(29, QUANTIZED, X)],
    "TILE": [Form(29, NUMERIC, given(x=T, multiples=INTS))],
    "TRANSPOSE": [Form(28, REAL, given(x=T, permutation=INTS))],
}
# Where two forms overlap, the earlier level counts.
_LEVELS = {
    (code, *spelling): form.since
    for codes, forms in _FORMS.items()
    for form in sorted(forms, key=lambda form: -form.since)
    for code, spelling in product(codes.split(), form.spellings())
}


def first_level(code: str, inputs: Sequence[Type], outputs: Sequence[Type]) -> int | None:
    """The API level that added the operation with these operand types; None if none did."""
    # The table has one tensor where these two take any number.
    if code == "CONCATENATION":
        inputs = [*set(inputs[:-1]), *inputs[-1:]]
    if code == "SPLIT":
        outputs = list(set(outputs))
    return _LEVELS.get((code, tuple(inputs), tuple(outputs)))
