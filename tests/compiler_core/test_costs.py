"""The CPU's cost table, and the report's estimate from it."""

import pytest

from benchmarks.costs.__main__ import Sample, fit
from benchmarks.costs.cases import draw_cases
from compiler_core import ops
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.devices.cpu.device import Cpu
from compiler_core.devices.cpu.work import nanoseconds, precision, work
from compiler_core.ir import Origin
from compiler_core.nn.loops import counted_loop
from tests.helpers.nets import BATCH, Net


@pytest.mark.slow
def test_the_benchmark_fits_every_rate():
    nodes = [node for _, case in draw_cases() for node in case.nodes()]
    in_float = {unit for node in nodes if precision(node) == "float32" for unit in work(node)}
    assert set(COSTS.nanoseconds["float32"]) == in_float
    assert set(COSTS.nanoseconds["int8"]) == {unit for node in nodes for unit in work(node)}


def test_the_fit_finds_the_rates_and_none_below_zero():
    amounts = [(1, 900), (40, 7), (300, 5000)]
    exact = [Sample("", {"a": a, "b": b}, 2 * a + b / 4) for a, b in amounts]
    assert fit(exact) == pytest.approx({"a": 2, "b": 0.25})
    falling = [Sample("", {"a": 100, "b": b}, 1000 - b) for b in (1, 200, 500)]
    assert fit(falling)["b"] == 0


def test_a_padding_is_free_only_where_a_convolution_absorbs_it():
    def cost(*readers):
        net = Net()
        padded = net(ops.Pad(), net.input(1, 9, 9, 4), net.ints([[0, 0], [2, 0], [2, 0], [0, 0]]))
        for op in readers:
            net(op, padded, *([net.weights(4, 3, 3, 4)] if isinstance(op, ops.Conv2D) else []))
        return nanoseconds(padded.producer)

    assert cost(ops.Conv2D()) == 0
    assert cost(ops.Conv2D(), ops.Conv2D()) == cost(ops.MaxPool2D(window=(3, 3))) > 0


def test_every_operator_has_a_cost_even_if_it_was_kept_opaque():
    net = Net()
    x = net.input(1, 4, 4, 2)
    for name in COSTS.kernels:
        assert nanoseconds(net.node(ops.Opaque(name, None, None, (x.type,)), [x])) > 0


def test_the_estimate_gives_each_layer_its_operators():
    net = Net()
    net.origin = Origin("wide")
    x = net(ops.Tanh(), net(ops.Conv2D(), net.input(1, 20, 20, 64), net.weights(64, 3, 3, 64)))
    net.origin = Origin("sums")
    x = net(ops.Cumsum(1), x)
    net.origin = Origin("square")
    module = net.module(net(ops.Square(), x))
    estimate = Cpu().estimate_time(module)
    assert [(each.name, each.op, each.kind, each.operators) for each in estimate.layers] == [
        ("wide", "CONV_2D", "product", 2),
        ("sums", "CUMSUM", "fallback", 1),
        ("square", "SQUARE", "other", 1),
    ]
    assert estimate.layers[0].macs == 18 * 18 * 64 * 9 * 64
    assert estimate.total_ms == pytest.approx(Cpu().cost(list(module.nodes())) / 1e6, rel=1e-3)
    assert not (estimate.has_open_sizes or estimate.has_control_flow or estimate.unlisted)


def test_the_estimate_says_what_it_cannot_count_and_lists_the_slowest():
    net = Net()
    x = net.input(BATCH, 8)
    for number in range(400):
        net.origin = Origin(f"step{number}")
        x = net(ops.Abs(), x)
    net.origin = Origin("loop")
    (x,) = counted_loop(net, net.ints(3), [x], [], lambda b, own, _: [b(ops.Tanh(), own[1])])
    estimate = Cpu().estimate_time(net.module(x))
    assert estimate.has_open_sizes and estimate.has_control_flow
    assert (len(estimate.layers), estimate.unlisted, estimate.layers[-1].name) == (300, 101, "loop")
