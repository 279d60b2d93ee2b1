"""What TFLite's quantization specification and kernels ask of each operator."""

from compiler_core import ops
from compiler_core.ir import Array, DType, Node, Trait, Value
from compiler_core.quantize.encoding import Encoding

# They pick or move elements, so clipping their input is the same as clipping their output.
SELECTING = tuple(
    op
    for op in ops.having(Trait.MOVES_DATA | Trait.PICKS_EXTREME)
    if op is not ops.ReverseSequence  # It has no int8 kernel.
)
# Their inputs and outputs share one scale and zero point.
SAME_SCALE = (*SELECTING, ops.AveragePool2D, ops.ResizeBilinear)
# Scale and zero point of the output, in int8.
_FIXED = {
    ops.Logistic: (1 / 256, -128),
    ops.Softmax: (1 / 256, -128),
    ops.Tanh: (1 / 128, 0),
    ops.L2Normalization: (1 / 128, 0),
    ops.LogSoftmax: (16 / 256, 127),
}
_RESCALING = (
    *(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected, ops.BatchMatMul),
    *(ops.Add, ops.Sub, ops.Mul, ops.SquaredDifference, ops.Mean, ops.Sum, ops.Abs),
    *(ops.Clamp, ops.LeakyRelu, ops.Prelu, ops.HardSwish, ops.Gelu, ops.Elu, ops.Exp, ops.Rsqrt),
)
_ONLY_INT8 = (
    *(ops.L2Normalization, ops.LogSoftmax, ops.SquaredDifference, ops.Prelu, ops.Elu),
    *(ops.DepthToSpace, ops.SpaceToDepth, ops.ArgExtreme),
)


def has_kernel(node: Node, dtype: DType) -> bool:
    if dtype is DType.INT16 and isinstance(node.op, _ONLY_INT8):
        return False
    return isinstance(node.op, (*SAME_SCALE, *_FIXED, *_RESCALING, ops.ArgExtreme))


def fixed_output(node: Node, dtype: DType) -> Encoding | None:
    if (fixed := _FIXED.get(type(node.op))) is None:
        return None
    return Encoding(dtype, 1 / 32768) if dtype is DType.INT16 else Encoding(dtype, *fixed)


def is_real(value: Value) -> bool:
    return value.dtype is DType.FLOAT32 and value.type.ranked


def activations(node: Node) -> list[Value]:
    """The float tensors that a node reads or writes, other than constants."""
    return [v for v in (*node.inputs, *node.outputs) if is_real(v) and v.data is None]


def constant_weights(node: Node) -> Array | None:
    """The weights of a layer whose weights and bias are float constants."""
    if not isinstance(node.op, ops.Linear):
        return None
    weights, bias = node.inputs[1], node.op.bias_of(node)
    if not is_real(weights) or weights.data is None or (bias and bias.data is None):
        return None
    return weights.data if weights.data.size else None


def key(value: Value) -> str:
    """Names a tensor in every copy of a prepared module."""
    assert value.tap is not None
    return value.tap


def weights_key(node: Node) -> str:
    return f"{key(node.output)}/weights"
