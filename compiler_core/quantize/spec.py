"""What TFLite's quantization specification and kernels ask of each operator."""

from compiler_core import ops
from compiler_core.ir import Array, DType, Graph, Module, Node, Op, Trait, Value
from compiler_core.quantize.encoding import Encoding

# The roles, in their keys, of the float products that equalization adds before and after a layer.
DIVIDED, RESTORED = "divided", "restored"
# A smaller table saves too little to be worth a conversion.
_LARGE_TABLE = 2**14


def selects(op: Op | None) -> bool:
    """Whether it picks or moves elements, so that clipping its input and its output is the same."""
    if op is None or op.has(Trait.FLOAT_ONLY):
        return False
    return op.has(Trait.MOVES_DATA | Trait.PICKS_EXTREME)


def keeps_scale(op: Op) -> bool:
    """Whether its inputs and outputs share one scale and zero point."""
    return selects(op) or op.has(Trait.AVERAGES)


def passes_range_through(op: Op) -> bool:
    """Whether its input may take its output's range, as what lies outside that is lost anyway."""
    return selects(op) or isinstance(op, ops.Clamp)


def has_kernel(node: Node, dtype: DType) -> bool:
    if dtype is DType.INT16 and node.op.has(Trait.NO_INT16_KERNEL):
        return False
    return node.op.has(Trait.INTEGER_KERNEL) or selects(node.op)


def fixed_output(node: Node, dtype: DType) -> Encoding | None:
    if node.op.int8_output is None:
        return None
    if dtype is DType.INT16:
        return Encoding(dtype, 1 / 32768)
    return Encoding(dtype, *node.op.int8_output)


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


def weighs_each_channel(layer: Node) -> bool:
    """Whether the last axis of its weights has the channels of its input, one for one."""
    x, weights = layer.inputs[:2]
    return not isinstance(layer.op, ops.Conv3D) and x.shape[-1] == weights.shape[-1]


def reads_table(node: Node) -> bool:
    """Whether it looks rows up in a large constant, as an embedding does."""
    table = node.inputs[0].data if isinstance(node.op, ops.Gather) else None
    return table is not None and table.size >= _LARGE_TABLE


def entry_graphs(module: Module) -> list[Graph]:
    """Those that signatures call."""
    return list(dict.fromkeys(signature.graph for signature in module.signatures))


def key(value: Value) -> str:
    """Names a tensor in every copy of a prepared module."""
    assert value.tap is not None
    return value.tap


def weights_key(node: Node) -> str:
    return f"{key(node.output)}/weights"
