from compiler_core import ops
from compiler_core.ir.views import split_view, trace_through_transpose
from tests.helpers.compiling import normal
from tests.helpers.nets import Net


def test_a_view_turns_the_sources_tensor_into_ours_through_two_transposes():
    net, array = Net(), normal(2, 3, 4)
    first = net(ops.Relu(), net.input(2, 3, 4))
    second = net(ops.Transpose((1, 2, 0)), first)
    third = net(ops.Transpose((0, 2, 1)), second)
    third.source = "theirs"
    for value in (third, second):
        trace_through_transpose(value)
    key, axes = split_view(first.source)
    assert key == "theirs"
    assert (array.transpose(1, 2, 0).transpose(0, 2, 1).transpose(axes) == array).all()
