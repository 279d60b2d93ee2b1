import pytest

from compiler_core import ops
from tests.helpers.nets import BATCH, Net


def chain(net, x, *steps):
    """Each step is an operator, or an operator and its scalar second operand."""
    for step in steps:
        x = net(step[0], x, net.scalar(step[1])) if isinstance(step, tuple) else net(step, x)
    return x


ADD, SUB, MUL, DIV, MAX, MIN = (
    kind() for kind in (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum)
)


@pytest.mark.parametrize(
    ("gate", "after", "left"),
    [
        ([(ADD, 3), ops.Relu6()], [(DIV, 6)], ["HardSwish"]),
        ([(ops.Add(ops.Activation.RELU6), 3), (MUL, 1 / 6)], [], ["HardSwish"]),
        ([(DIV, 6), (ADD, 0.5), (MIN, 1), (MAX, 0)], [], ["HardSwish"]),
        ([(ADD, 3), ops.Relu6()], [], ["HardSwish", "Mul"]),
        ([(MUL, 0.2), (ADD, 0.5), ops.Relu0To1()], [], None),
        ([(ADD, 2), ops.Relu6()], [(DIV, 6)], None),
        ([(ADD, 3), ops.Relu()], [(DIV, 6)], None),
        ([(ADD, 3), (MAX, 1), (MIN, 6)], [(DIV, 6)], None),
    ],
)
def test_hard_swish(gate, after, left):
    net = Net()
    x = net.input(BATCH, 50)
    result = net.optimize("fuse_hard_swish", chain(net, net(MUL, chain(net, x, *gate), x), *after))
    assert result.ops == left if left else not result.changed


def test_a_gate_on_another_tensor_is_no_hard_swish():
    net = Net()
    y = net(MUL, net.input(50), chain(net, net.input(50), (ADD, 3), ops.Relu6()))
    assert not net.optimize("fuse_hard_swish", y).changed
