"""Shorthand for tables of pass tests."""

from compiler_core import ops
from compiler_core.ir import DType, Quantization
from tests.helpers.nets import Net

ADD, SUB, MUL, DIV = ops.Add(), ops.Sub(), ops.Mul(), ops.Div()
MAX, MIN = ops.Maximum(), ops.Minimum()
RELU, SAME = ops.Activation.RELU, ops.Padding.SAME
FINE, COARSE = Quantization((0.1,), (0,)), Quantization((0.3,), (0,))


def chain(net, x, *steps):
    """Each step is an operator, or a tuple of one and its other operands, which may be numbers."""
    for step in steps:
        op, *others = step if isinstance(step, tuple) else (step,)
        x = net(op, x, *(net.scalar(o) if isinstance(o, int | float) else o for o in others))
    return x


def int8(net, *shape):
    return net.input(*shape, dtype=DType.INT8, quantization=FINE)


def also_inner(result, position=0):
    """The result and one input of its last operator, which then has a second use."""
    return result, result.producer.inputs[position]


def check(passes, build, outcome):
    """Run passes on what `build(net)` returns, comparing values.

    The outcome is the list of operators left, the reason for declining, or None for no match.
    """
    net = Net()
    outputs = build(net)
    result = net.optimize(passes, *(outputs if isinstance(outputs, tuple) else [outputs]))
    if isinstance(outcome, list):
        assert result.changed and result.ops == outcome, result.reasons
    else:
        assert not result.changed
        assert outcome in result.reasons if outcome else not result.reasons
