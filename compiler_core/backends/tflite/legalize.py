"""Rewrites that TFLite's kernels need. They have no knobs: without them the file would not run."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, DType, Graph, Module, Node, Origin, Value
from compiler_core.ops.compose import polynomial, reshape_like, shape_of
from compiler_core.passlog import PassLog
from compiler_core.rewrite import Declined, Rewrite, Rewriter, rule, run_rules

# tanh(x · P(x²)) is within 1e-7 of erf(x), relatively, on [-4, 4]; beyond that erf is ±1 in
# float32. The coefficients of P, highest power first, are a minimax fit.
_ERF_POLYNOMIAL = (
    1.41893443e-07,
    -5.66902313e-06,
    8.76398382e-05,
    -6.19789493e-04,
    -1.91827015e-04,
    1.02769055e-01,
    1.12837927,
)
_ERF_REACH = 4.0
# For z ≥ 0 and t = 2 / (2 + z), erfc(z) = t · exp(P(t) - z²). This P is a least-squares fit.
_ERFC_POLYNOMIAL = (
    0.174263528,
    -0.830580889,
    1.48551631,
    -1.10239907,
    0.229775212,
    -0.149903629,
    0.0815174533,
    0.377730635,
    0.999570314,
    -1.2654896,
)


def legalize(module: Module, log: PassLog) -> list[Rewrite]:
    for graph in module.graphs:
        _separate_outputs(graph)
    return run_rules(module, _RULES, log, phase="emit")


def _separate_outputs(graph: Graph) -> None:
    """A tensor has one name, so an output that is also an input or another output is copied."""
    names = {value: value.name for value in graph.inputs}
    for position, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        if names.setdefault(value, name) != name:
            build = Builder(graph, Origin(name))
            graph.sink.set_input(position, build(ops.Identity(), value))


@rule(ops.Identity)
def identity_as_reshape(node: Node, edit: Rewriter) -> Declined | None:
    """TFLite has no identity."""
    edit.replace(node.output, reshape_like(edit, node.inputs[0], node.inputs[0]))
    return None


@rule(ops.Erf)
def spell_out_erf(node: Node, edit: Rewriter) -> Declined | None:
    """TFLite has no error function."""
    (x,) = node.inputs
    x = edit(ops.Minimum(), x, edit.like(x, _ERF_REACH))
    x = edit(ops.Maximum(), x, edit.like(x, -_ERF_REACH))
    factor = polynomial(edit, edit(ops.Mul(), x, x), _ERF_POLYNOMIAL)
    edit.replace(node.output, edit(ops.Tanh(), edit(ops.Mul(), x, factor)))
    return None


@rule(ops.Erfc)
def spell_out_erfc(node: Node, edit: Rewriter) -> Declined | None:
    """TFLite has no complementary error function."""
    (x,) = node.inputs
    z, two = edit(ops.Abs(), x), edit.like(x, 2)
    t = edit(ops.Div(), two, edit(ops.Add(), z, two))
    exponent = edit(ops.Sub(), polynomial(edit, t, _ERFC_POLYNOMIAL), edit(ops.Mul(), z, z))
    tail = edit(ops.Mul(), t, edit(ops.Exp(), exponent))
    is_negative = edit(ops.Less(), x, edit.like(x, 0))
    edit.replace(node.output, edit(ops.Select(), is_negative, edit(ops.Sub(), two, tail), tail))
    return None


@rule(ops.Conv2D, ops.DepthwiseConv2D)
def add_zero_bias(node: Node, edit: Rewriter) -> Declined | None:
    """The convolution kernels insist on a bias."""
    depth = node.output.shape[3]
    if len(node.inputs) == 2 and node.output.dtype is DType.FLOAT32 and isinstance(depth, int):
        edit.rebuild(node, inputs=[*node.inputs, np.zeros(depth, np.float32)])
    return None


@rule(ops.Reverse)
def reverse_axis_by_axis(node: Node, edit: Rewriter) -> Declined | None:
    """Older kernels reverse one axis, and newer ones only adjacent axes."""
    assert isinstance(node.op, ops.Reverse)
    if len(node.op.axes) != 1:
        x = node.inputs[0] if node.op.axes else edit(ops.Identity(), node.inputs[0])
        for axis in node.op.axes:
            x = edit(ops.Reverse((axis,)), x)
        edit.replace(node.output, x)
    return None


@rule(ops.Binary, ops.Select)
def flatten_high_rank(node: Node, edit: Rewriter) -> Declined | None:
    """Elementwise kernels broadcast up to some rank; above it, broadcast first and flatten."""
    if node.output.rank <= _max_rank(node):
        return None
    full = _broadcast_shape(edit, node)
    flat = []
    for value in node.inputs:
        if value.data is not None and value.data.size == 1:
            flat.append(edit.constant(value.data.reshape(()), value.type.quantization))
            continue
        wide = value if value.shape == node.output.shape else edit(ops.BroadcastTo(), value, full)
        flat.append(edit(ops.Reshape(), wide, edit.ints([-1])))
    edit.replace(node.output, edit(ops.Reshape(), edit.variant(node, inputs=flat).output, full))
    return None


def _max_rank(node: Node) -> int:
    if isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.SquaredDifference):
        return 6
    return 5 if isinstance(node.op, ops.Div | ops.Maximum | ops.Minimum | ops.Select) else 4


def _broadcast_shape(edit: Rewriter, node: Node) -> Value:
    if node.output.type.is_static:
        return shape_of(edit, node.output)
    total = shape_of(edit, node.inputs[0])
    for value in node.inputs[1:]:
        total = edit(ops.BroadcastArgs(), total, shape_of(edit, value))
    return total


_RULES = (
    identity_as_reshape,
    spell_out_erf,
    spell_out_erfc,
    add_zero_bias,
    reverse_axis_by_axis,
    flatten_high_rank,
)
