from compiler_core import ops
from compiler_core.ir import SourceTensor
from compiler_core.ir.tracing import trace_channels, trace_through_transpose
from tests.helpers.compiling import normal
from tests.helpers.nets import Net


def test_a_view_turns_the_sources_tensor_into_ours_through_two_transposes():
    net, array = Net(), normal(2, 3, 4)
    first = net(ops.Relu(), net.input(2, 3, 4))
    second = net(ops.Transpose((1, 2, 0)), first)
    third = net(ops.Transpose((0, 2, 1)), second)
    third.source = SourceTensor("theirs")
    for value in (third, second):
        trace_through_transpose(value)
    view = first.source
    assert view.key == "theirs"
    assert (view.read(array.transpose(1, 2, 0).transpose(0, 2, 1)) == array).all()


def test_a_view_of_some_channels_reads_and_writes_only_those():
    net, theirs = Net(), normal(2, 6, 3)
    whole, part, smaller = (net.input(2, 3, depth) for depth in (6, 4, 2))
    whole.source = SourceTensor("theirs", (0, 2, 1))
    trace_channels(part, whole, [0, 2, 3, 5])
    trace_channels(smaller, part, [1, 3])
    view, expected = smaller.source, theirs.copy()
    assert (view.read(theirs) == theirs[:, [2, 5]].transpose(0, 2, 1)).all()
    expected[:, [2, 5]] *= -1
    assert (view.write(-view.read(theirs), theirs) == expected).all()
