import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, ShapeError, unknown
from compiler_core.ir.subgraphs import build_subgraph, inline_graph
from tests.helpers.nets import BATCH, Net, run_module


def test_a_loop_that_grows_a_tensor_with_a_branch_inside():
    net = Net()
    x, start = net.input(BATCH, 2), net.ints(0)
    types = [start.type, x.type.with_shape((unknown(), 2))]

    def body(b, i, y):
        negate = build_subgraph(b, "then", [y.type], lambda b, y: [b(ops.Neg(), y)])
        keep = build_subgraph(b, "else", [y.type], lambda b, y: [y])
        more = b(ops.If(negate, keep), b(ops.Equal(), i, b.ints(0)), y)
        return [b(ops.Add(), i, b.ints(1)), b(ops.Concat(0), y, more)]

    condition = build_subgraph(net, "cond", types, lambda b, i, y: [b(ops.Less(), i, b.ints(2))])
    _, y = net.node(
        ops.While(condition, build_subgraph(net, "body", types, body)), [start, x]
    ).outputs
    assert y.shape[0] != BATCH and y.shape[1] == 2
    result = run_module(net.module(y), {"x0": np.float32([[1, 2]])})["y0"]
    assert result.tolist() == [[1, 2], [-1, -2]] * 2


def test_inlining_infers_from_the_arguments():
    net = Net()
    x = net.input(3)
    graph = build_subgraph(
        net, "f", [x.type.with_shape((unknown(),))], lambda b, y: [b(ops.Mul(), y, b.like(y, 2))]
    )
    (y,) = inline_graph(net, graph, [x])
    assert y.shape == (3,)
    assert run_module(net.module(y), {"x0": np.float32([1, 2, 3])})["y0"].tolist() == [2, 4, 6]


def test_branches_must_agree_on_dtypes():
    net = Net()
    x = net.input(3)
    same = build_subgraph(net, "then", [x.type], lambda b, y: [y])
    cast = build_subgraph(net, "else", [x.type], lambda b, y: [b(ops.Cast(DType.INT32), y)])
    with pytest.raises(ShapeError, match=r"float32\[3\] or int32\[3\]"):
        net(ops.If(same, cast), net.input(dtype=DType.BOOL), x)
