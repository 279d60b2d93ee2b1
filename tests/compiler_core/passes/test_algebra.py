import numpy as np
import pytest

from compiler_core import ops
from compiler_core.ir import DType, Symbol
from compiler_core.ir.costs import peak_memory
from compiler_core.ir.subgraphs import build_subgraph
from tests.helpers.nets import BATCH, Net
from tests.helpers.rewrites import (
    ADD,
    COARSE,
    DIV,
    FINE,
    MAX,
    MUL,
    RELU,
    SUB,
    also_inner,
    chain,
    check,
    int8,
)

NEG = ops.Neg()


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        (lambda n: [(MUL, 1), (ADD, np.zeros(4, np.float32)), (DIV, 1), (MAX, -np.inf)], []),
        (lambda n: [NEG, NEG], []),
        (lambda n: [(ops.Mul(RELU), 1)], ["Relu"]),
        (lambda n: [(SUB, n(NEG, n.input(4)))], ["Add"]),
        (lambda n: [(MUL, n(DIV, n.scalar(1), n.input(4)))], ["Div"]),
        (lambda n: [(ops.Pow(), 3)], ["Square", "Mul"]),
        (lambda n: [ops.Exp(), (ADD, 1e-5), (ops.Pow(), -0.5)], ["Exp", "Add", "Rsqrt"]),
        (lambda n: [ops.Exp(), (ops.Pow(), -0.5)], None),
        (lambda n: [ops.Abs(), (ops.Pow(), 0.5)], ["Abs", "Sqrt"]),
        (lambda n: [(ops.Pow(), 0.5)], None),
        (lambda n: [ops.Square(), ops.Mean((1,)), (MAX, 0)], ["Square", "Mean"]),
        (lambda n: [ops.Mean((1,)), ops.Relu()], None),
        (lambda n: [(MUL, 0)], None),
        (lambda n: [(MUL, np.float32([1, 2, 1, 1]))], None),
        (lambda n: [(MUL, np.ones((2, 1, 1), np.float32))], "widens"),
    ],
)
def test_identities_of_arithmetic(steps, outcome):
    check("simplify_arithmetic", lambda n: chain(n, n.input(BATCH, 4), *steps(n)), outcome)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: n(ops.Select(), np.array(False), n.input(4), n.input(4)), []),
        (lambda n: chain(n, n.input(2, 4), ops.Logistic(), (MUL, 0), (ADD, n.input(2, 4))), []),
        (lambda n: n(MUL, x := n.input(4), x), ["Square"]),
        (lambda n: n(SUB, n.scalar(0), n.input(4)), None),
        (lambda n: n(MUL, int8(n, 4), n.constant(np.int8(1), COARSE)), "quantized"),
        (lambda n: n(ops.Add(RELU), n.input(4, dtype=DType.INT32), n.ints(0)), "no separate"),
    ],
)
def test_identities_on_other_operands(build, outcome):
    check("simplify_arithmetic", build, outcome)


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        (lambda n: [(MUL, n.weights(4)), NEG, (DIV, 3)], ["Mul"]),
        (lambda n: [(ADD, n.weights(4)), (ops.Sub(RELU), 1)], ["Add"]),
        (lambda n: [(SUB, 2), (MUL, n.weights(4)), (ops.Add(RELU), n.weights(4))], ["Mul", "Add"]),
        (lambda n: [(SUB, 2), (MUL, 3)], None),
        (lambda n: [(ops.Mul(RELU), 2), (MUL, 3)], None),
        (lambda n: [(ADD, 12582912), (SUB, 12582912)], "precision"),
        (lambda n: [(MUL, 49), (DIV, 49), ops.Floor()], "last bit"),
        (lambda n: [(MUL, 49), (DIV, 49), ops.Cast(DType.INT32)], "last bit"),
        (lambda n: [(MUL, 1e30), (MUL, 1e30)], "finite"),
        (lambda n: [(MUL, n.weights(99, 1, 1)), (MUL, n.weights(99, 1, 1, 1))], "grow"),
    ],
)
def test_constant_chains(steps, outcome):
    check("merge_constant_chains", lambda n: chain(n, n.input(BATCH, 4), *steps(n)), outcome)


def test_a_chain_whose_middle_is_used_stays():
    check(
        "merge_constant_chains",
        lambda n: also_inner(chain(n, n.input(4), (MUL, 2), (MUL, 3))),
        None,
    )


def casts(n, *dtypes):
    return chain(n, n.input(9, dtype=DType(dtypes[0])), *(ops.Cast(DType(d)) for d in dtypes[1:]))


def requantized(n, scale):
    return n(ops.Quantize(DType.INT8), n(ops.Dequantize(), int8(n, 9)), quantization=scale)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: casts(n, "int32", "int64", "int32"), []),
        (lambda n: casts(n, "int32", "int64", "float32"), ["Cast"]),
        (lambda n: casts(n, "float32", "int32", "float32"), "cannot hold"),
        (lambda n: casts(n, "int32", "float32", "int32"), "cannot hold"),
        (lambda n: casts(n, "int64", "float64", "int64"), "cannot hold"),
        (lambda n: casts(n, "int16", "int32", "float32"), "older runtimes"),
        (lambda n: requantized(n, FINE), []),
        (lambda n: requantized(n, COARSE), "changes"),
    ],
)
def test_round_trips(build, outcome):
    check("remove_round_trips", build, outcome)


def test_indices_narrow_to_int32():
    net = Net()
    x, small = net.input(5, 2), net(ops.Abs(), net.input(3, dtype=DType.INT32))
    picks = [net(ops.Gather(), x, i) for i in (np.int64([4, 1]), net(ops.Cast(DType.INT64), small))]
    nodes = net.optimize("narrow_indices", *picks).nodes
    assert [node.inputs[-1].dtype for node in nodes] == [DType.INT32] * 3


@pytest.mark.parametrize(("known", "outcome"), [(True, ["Tanh"]), (False, ["Exp"]), (None, None)])
def test_a_known_branch_is_inlined(known, outcome):
    def build(n):
        x = n.input(4)
        graphs = [
            build_subgraph(n, op.name, [x.type], lambda b, y, op=op: [b(op, y)])
            for op in (ops.Tanh(), ops.Exp())
        ]
        return n(
            ops.If(*graphs), n.input(dtype=DType.BOOL) if known is None else np.array(known), x
        )

    check("inline_constant_branch", build, outcome)


def cut(n, x, start, stop, step=1):
    """Along axis 1 of two."""
    return n(ops.StridedSlice(1, 1), x, n.ints([0, start]), n.ints([0, stop]), n.ints([1, step]))


def joined(n):
    return n(ops.Concat(1), n.input(BATCH, 3), n.input(BATCH, 4))


def rescaled(n):
    return n(
        ops.Concat(1),
        *[n.input(2, 2, dtype=DType.UINT8, quantization=FINE)] * 2,
        quantization=COARSE,
    )


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: cut(n, cut(n, n.input(BATCH, 9), 2, -1), 1, 3), ["StridedSlice"]),
        (lambda n: cut(n, joined(n), 3, 7), []),
        (lambda n: cut(n, joined(n), 4, 6), ["StridedSlice"]),
        (lambda n: cut(n, joined(n), 2, 4), "several parts"),
        (lambda n: cut(n, joined(n), 3, 7, 2), "strides"),
        (lambda n: cut(n, cut(n, n.input(BATCH, 9), 0, 9, 2), 1, 3), "strides"),
        (lambda n: cut(n, rescaled(n), 0, 2), "scale"),
    ],
)
def test_slices_merge(build, outcome):
    check("merge_slices", build, outcome)


def parts(n, op, x=None):
    return n.node(op, [x or n.input(4, 4)]).outputs


def rejoined(n, *bounds):
    x = n.input(BATCH, 6)
    return n(ops.Concat(1), *(cut(n, x, *pair) for pair in bounds))


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: n(ops.Concat(1), *parts(n, ops.Split(1, 2))), []),
        (lambda n: n(ops.Pack(1), *parts(n, ops.Unpack(1, 4))), []),
        (lambda n: parts(n, ops.Unpack(0, 2), n(ops.Pack(0), n.input(3), n.input(3))), []),
        (lambda n: rejoined(n, (0, 2), (2, 6)), []),
        (lambda n: rejoined(n, (2, 6), (0, 2)), "adjacent"),
        (lambda n: n(ops.Pack(0), *parts(n, ops.Unpack(1, 4))), "different axes"),
        (lambda n: n(ops.Concat(1), *parts(n, ops.Split(1, 2))[::-1]), "their order"),
        (lambda n: parts(n, ops.Split(1, 7), joined(n)), "other sizes"),
        (lambda n: parts(n, ops.Split(1, 2), rescaled(n)), "scale"),
    ],
)
def test_splits_and_joins_cancel(build, outcome):
    check("remove_split_and_join", build, outcome)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n, x: n(ops.Slice(), x, n.ints([0, 2]), n.ints([-1, 3])), ["StridedSlice"]),
        (lambda n, x: n(ops.Gather(1), x, n.ints([2, 3, 4])), ["StridedSlice"]),
        (lambda n, x: n(ops.Gather(1), x, n.ints([2, 4])), None),
        (lambda n, x: n(ops.Gather(0), x, n.ints([1, 2])), "out of range"),
        (lambda n, x: n(ops.Slice(), x, n.ints([1, 2]), n.ints([-1, 3])), "open axis"),
    ],
)
def test_slices_take_the_delegated_form(build, outcome):
    check("convert_to_strided_slice", lambda n: build(n, n.input(BATCH, 6)), outcome)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (lambda n: n(ops.Squeeze((1,)), n.input(BATCH, 1, 4)), ["Reshape"]),
        (lambda n: n(ops.Pack(1), n.input(BATCH, 4)), ["Reshape"]),
        (lambda n: n(ops.Mean((1,)), n.input(BATCH, 1, 4)), ["Reshape"]),
        (lambda n: n(ops.Mean((1,)), n.input(BATCH, 2, 4)), None),
        (lambda n: n(ops.Mean((1,)), int8(n, 2, 1), quantization=COARSE), "rescales"),
        (lambda n: n(ops.ExpandDims(0), n.input(BATCH, Symbol.named("n"))), "two dimensions"),
    ],
)
def test_unit_axes_come_and_go_by_reshapes(build, outcome):
    check("convert_to_reshape", build, outcome)


@pytest.mark.parametrize(("end", "outcome"), [(10**9, ["Tanh", "Reshape"]), (1000, None)])
def test_what_a_removed_slice_reveals_reaches_the_shapes_after_it(end, outcome):
    def build(n):
        x = n.input(BATCH, 4)
        y = n(ops.StridedSlice(3, 2), x, n.ints([0, 0]), n.ints([end, 0]), n.ints([1, 1]))
        y = n(ops.Tanh(), y)
        if outcome:
            y = n(
                ops.BroadcastTo(), y, n(ops.BroadcastArgs(), n(ops.Shape(), y), n(ops.Shape(), x))
            )
        return n(ops.Reshape(), y, n.ints([-1]))

    check("remove_identities", build, outcome)


def test_branches_run_one_after_another_if_that_takes_less_memory():
    net = Net()
    x = net.input(100)
    wide = [net(ADD, x, net.weights(10, 1)) for _ in range(4)]
    result = net.optimize("order_for_memory", *(net(ops.Sum((0, 1)), y) for y in wide))
    assert result.ops == ["Add", "Sum"] * 4
    assert peak_memory(result.module.signatures[0].graph) < peak_memory(net.graph) / 3


def test_an_order_that_is_as_good_stays():
    check("order_for_memory", lambda n: (n(NEG, n.input(4)), n(NEG, n.input(4))), None)
