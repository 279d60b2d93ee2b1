"""The offline plan, and computing in patches."""

import itertools

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from compiler_core import ops
from compiler_core.devices.microcontroller import arena_plan
from compiler_core.devices.microcontroller.patches import geometry
from compiler_core.devices.microcontroller.patches.rewrite import Region, compute_in_patches
from compiler_core.ir.costs import byte_size
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.running import CannotRun
from tests.helpers import litert
from tests.helpers.compiling import compile_file, refusal
from tests.helpers.micro import ON_MICRO, micro, run_on_micro, running_sum
from tests.helpers.nets import Net, write_module
from tests.helpers.quantizing import NO_BUDGET, noise

SAME = ops.Padding.SAME


def random_layer(net, x):
    random, depth = net.random, x.shape[3]

    def pair(most):
        return tuple(random.integers(1, most + 1, 2).tolist())

    window = pair(4)
    fits = min(x.shape[1:3]) > 8
    options = {
        "stride": pair(3 if fits else 1),
        "padding": ops.Padding(fits and random.integers(2)),
    }
    match random.integers(7):
        case 0:
            return net(ops.Conv2D(**options), x, net.weights(3, *window, depth), net.weights(3))
        case 1:
            op = ops.DepthwiseConv2D(dilation=pair(2), **options)
            return net(op, x, net.weights(1, *window, depth), net.weights(depth))
        case 2:
            return net(
                random.choice([ops.MaxPool2D, ops.AveragePool2D])(window=window, **options), x
            )
        case 3:
            return net(ops.Pad(), x, net.ints([(0, 0), pair(7), pair(2), (0, 1)]))
        case 4:
            return net(ops.Add(), x, net(ops.AveragePool2D(window=window, padding=SAME), x))
        case 5:
            return net(ops.Concat(3), net(ops.Tanh(), x), x)
    return net(ops.Mul(), x, net.weights(1, x.shape[1], 1, depth))


@pytest.mark.parametrize("seed", range(60))
def test_patches_change_no_bit(seed):
    net = Net()
    net.random = np.random.default_rng(seed)
    x = net.input(2, *net.random.integers(12, 30, 2).tolist(), 2)
    for _ in range(4):
        x = random_layer(net, x)
    whole, inputs = net.module(x), net.sample_inputs()
    assert all(map(geometry.is_local, net.graph))
    grid = [min(int(net.random.integers(2, 5)), size) for size in x.shape[1:3]]
    patched = whole.clone()
    compute_in_patches(patched.graphs[0], [Region(0, len(net.graph), *grid)], PassLog())
    assert len(patched.graphs[0]) > len(net.graph)
    np.testing.assert_array_equal(*(run_on_micro(each, inputs)["y0"] for each in (patched, whole)))


@pytest.mark.parametrize("seed", range(20))
def test_tensors_that_are_alive_together_never_overlap(seed):
    net, random = Net(), np.random.default_rng(seed)
    values = [net.input(int(size)) for size in random.integers(1, 99, 3)]
    for _ in range(25):
        a, b = (values[at] for at in random.integers(len(values), size=2))
        is_view = random.random() < 0.3
        values.append(
            net(ops.Reshape(), a, net.ints([-1])) if is_view else net(ops.Concat(0), a, b)
        )
    graph = net.module(values[-1], values[10]).graphs[0]
    offsets, order = arena_plan.plan_offsets(graph), [*graph.ordered(), graph.sink]

    def storage(value):
        return storage(value.producer.inputs[0]) if isinstance(value.op, ops.Reshape) else value

    def steps(value):
        made = order.index(value.producer) if value.producer else -1
        return set(range(made, max(map(order.index, value.users), default=made) + 1))

    assert not any(offset % 16 for offset in offsets.values())
    for a, b in itertools.combinations(values, 2):
        if steps(a) & steps(b) and storage(a) is not storage(b):
            low, high = sorted((a, b), key=offsets.get)
            assert offsets[low] + byte_size(low) <= offsets[high]


def bottleneck(folder):
    """Small at both ends, and wide between them."""
    net = Net()
    x = net(
        ops.Conv2D(activation=ops.Activation.RELU),
        net.input(1, 40, 40, 2),
        net.weights(32, 1, 1, 2),
    )
    x = net(ops.DepthwiseConv2D(stride=(2, 2), padding=SAME), x, net.weights(1, 3, 3, 32))
    module = net.module(net(ops.Conv2D(), net(ops.Relu(), x), net.weights(4, 1, 1, 32)))
    return write_module(module, folder / "bottleneck.tflite"), module, net.sample_inputs()


def memory_of(compiled):
    return compiled.report["deployment"]["memory"]


def test_the_reported_arena_is_the_smallest_that_works(tmp_path):
    path, module, inputs = bottleneck(tmp_path)
    compiled = compile_file(path, **ON_MICRO)
    memory, calls = memory_of(compiled), [list(inputs.values())]
    assert (memory["patched"], memory["added_macs"]) == ([], 0)
    assert memory["flash_bytes"] == compiled.model.stat().st_size
    micro().run(module, compiled.model, calls, memory["arena_bytes"])
    with pytest.raises(CannotRun):
        micro().run(module, compiled.model, calls, memory["arena_bytes"] - 16)


def test_the_plan_closes_the_holes_that_the_runtime_leaves(tmp_path):
    net = Net()
    x = net.input(1, 3000)
    for width in (2000, 3000, 4000):
        x = net(
            ops.Sin(),
            net(ops.Slice(), net(ops.Concat(1), x, x), net.ints([0, 1]), net.ints([1, width])),
        )
    x = net(ops.Reshape(), net(ops.Concat(1), *[x] * 5), net.ints([100, 200]))
    module = net.module(x)
    path = write_module(module, tmp_path / "holes.tflite")
    planned = compile_file(path, optimization="none", **ON_MICRO)
    memory = memory_of(planned)
    assert memory["planned_offline"] and "`plan_arena`" in planned.report["notes"][-1]
    assert not litert.tables(compile_file(path, plan_arena=False, **ON_MICRO).model).metadata
    assert memory["tensor_bytes"] == 4 * (4000 + 20000) < micro().allocations(module, path).head


def test_a_model_with_state_keeps_its_inputs(tmp_path):
    compiled = compile_file(write_module(running_sum(), tmp_path / "sum.tflite"), **ON_MICRO)
    model = runtime.Interpreter.from_file(str(compiled.model), arena_size=2**16)
    model.set_input(np.float32([1, 3]), 0)
    for _ in range(3):
        model.invoke()
    assert model.get_output(0).tolist() == [2 * (10 + 3 * 1), 2 * (20 + 3 * 3)]


@pytest.mark.parametrize("mode", ["none", "int8"])
def test_patches_meet_the_gate_and_change_no_result(tmp_path, mode):
    path, module, inputs = bottleneck(tmp_path)
    asked = {"samples": noise(module, 4), "quantization": {"mode": mode, **NO_BUDGET}, **ON_MICRO}
    whole = compile_file(path, **asked)
    limit = memory_of(whole)["arena_bytes"] // 2
    small = compile_file(path, gates={"max_arena_bytes": limit}, **asked)
    memory, macs = memory_of(small), [each.report["after"]["macs"] for each in (whole, small)]
    assert micro().allocations(module, small.model).total <= memory["arena_bytes"] <= limit
    assert 0 < memory["added_macs"] == macs[1] - macs[0] < 0.3 * macs[0]
    assert "compute_in_patches" in {event["pass"] for event in small.events}
    results = (micro().run(module, each.model, [list(inputs.values())]) for each in (small, whole))
    np.testing.assert_array_equal(*results)
    assert litert.operators(small.model).count("DEPTHWISE_CONV_2D") > 1


def test_a_gate_out_of_reach_names_the_smallest_arena_which_can_be_had(tmp_path):
    path = bottleneck(tmp_path)[0]
    failed = refusal(path, "gate_failed", gates={"max_arena_bytes": 1000}, **ON_MICRO)
    smallest = memory_of(failed)["arena_bytes"]
    assert f"{smallest:,}. That is the smallest arena" in failed.error.message
    assert smallest < 40 * 40 * 32 * 4 / 3
    compile_file(path, gates={"max_arena_bytes": smallest}, **ON_MICRO)


def test_patches_that_are_wrong_fail_a_quantized_job(tmp_path, monkeypatch):
    def without_overlap(wanted, size, window, stride):
        return geometry.Cut([range(wanted.start * stride, wanted.stop * stride)], wanted)

    monkeypatch.setattr(geometry, "_with_same_padding", without_overlap)
    path, module, _ = bottleneck(tmp_path)
    asked = {"quantization": {"mode": "int8", **NO_BUDGET}, "gates": {"max_arena_bytes": 35000}}
    failed = refusal(path, "verification_failed", noise(module, 4), **asked, **ON_MICRO)
    assert "patches changes the results" in failed.error.message
