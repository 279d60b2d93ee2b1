"""The devices' tables, the legalizer, and the order of the passes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from compiler_core import ops, passes
from compiler_core.decompositions.composites import decomposing_composites, loop_recurrence
from compiler_core.decompositions.legalizer import Objection, Runtime, legalize
from compiler_core.decompositions.library import LIBRARY, usual_forms
from compiler_core.devices.cpu.costs import COSTS
from compiler_core.devices.cpu.device import Cpu
from compiler_core.devices.delegates import predicted
from compiler_core.devices.gpu.objections import GpuAccelerator
from compiler_core.devices.knobs import enabled_passes
from compiler_core.devices.registry import DEVICES
from compiler_core.errors import CompileError
from compiler_core.passes.order import ORDER
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Phase, run_rules
from tests.compiler_core.passes.test_sequence_tunings import recurrence, rolled, unrolled
from tests.helpers import litert
from tests.helpers.nets import Net, Optimized, run_module, write_module
from tests.helpers.rewrites import chain

SAME = ops.Padding.SAME


@pytest.mark.parametrize("device", DEVICES.values(), ids=DEVICES)
def test_every_operator_has_a_row(device):
    names = {op.builtin.name for op in ops.concrete_ops() if op.builtin}
    assert names - set(device.operators) == set()


def test_no_operator_has_two_costs():
    assert sum(len(names.split()) for names in COSTS.operators.values()) == len(COSTS.kernels)


def test_every_operator_that_tflite_lacks_has_a_usual_form():
    roots = tuple(root for form in LIBRARY if not form.on_request for root in form.roots)
    lacking = [op for op in ops.concrete_ops() if not op.builtin and op is not ops.Opaque]
    assert [op for op in lacking if not issubclass(op, roots)] == []


class Lacking(Runtime):
    def __init__(self, kinds, forms=None):
        self.kinds, self.forms = kinds, forms

    def objection(self, node):
        return Objection("it is lacking", self.forms) if isinstance(node.op, self.kinds) else None


UNARY = [
    *(op() for op in (ops.Abs, ops.Ceil, ops.Cos, ops.Elu, ops.Gelu, ops.HardSwish, ops.Neg)),
    *(op() for op in (ops.LogSoftmax, ops.Relu0To1, ops.Rsqrt, ops.Sign, ops.Sqrt, ops.Square)),
    *(ops.Gelu(approximate=True), ops.LeakyRelu(0.3), ops.Mean((1,))),
]


@pytest.mark.parametrize("op", UNARY, ids=str)
def test_the_usual_form_computes_the_same(op):
    net = Net()
    module, inputs = net.module(net(op, net.input(4, 64))), net.sample_inputs()
    assert usual_forms(op)
    legalize(decomposed := module.clone(), [Lacking(type(op))], PassLog())
    assert op.name not in Optimized(decomposed, []).ops
    actual, expected = (run_module(each, inputs)["y0"] for each in (decomposed, module))
    defined = ~np.isnan(expected)
    np.testing.assert_allclose(actual[defined], expected[defined], rtol=1e-5, atol=1e-6)


def test_the_usual_forms_do_not_go_round_in_circles():
    net = Net()
    x = net.input(4, 8)
    wide = net(ops.BroadcastTo(), x, net.ints([2, 4, 8]))
    module = net.module(wide, *(net(op, x) for op in UNARY))
    with pytest.raises(CompileError, match=r"it is lacking, at 'main'.* \(Mul\)"):
        legalize(module, [Lacking(tuple(ops.concrete_ops()))], PassLog())


def test_a_device_chooses_the_form_of_a_composite():
    def operators(*runtimes):
        net = Net()
        shapes = (3, 5), (3, 3), (3,), (3,), (2, 3)
        layer = net.node(ops.Rnn(), [net.input(4, 2, 5), *(net.weights(*s) for s in shapes)])
        module = net.module(*layer.outputs)
        run_rules(module, [decomposing_composites(*runtimes)], PassLog())
        return Optimized(module, []).ops

    assert "While" not in operators()
    assert "While" in operators(Lacking(ops.Recurrent, [loop_recurrence]))


def test_the_objections_in_the_report_steer_the_legalizer():
    net, log = Net(), PassLog()
    product = net(ops.Mul(), net.input(2, 3, 4, 5, 6), net.weights(6))
    module = net.module(net(ops.Relu0To1(), net.input(4, 4)), product)
    printed = {fallback.reason for fallback in predicted(module, GpuAccelerator()).fallbacks}
    legalize(module, [GpuAccelerator()], log)
    assert {event["reason"] for event in log.events if event["event"] == "rewrote"} == printed
    assert {fallback.op for fallback in predicted(module, GpuAccelerator()).fallbacks} == {
        "RESHAPE"
    }


def tunable():
    """Something for each of the CPU's tunings, and an L2 normalization that it would not fuse."""
    net = Net()
    image = net(ops.Conv2D(), net.input(1, 128, 128, 2), net.weights(16, 1, 1, 2))
    rows = net.input(8, 999)
    norm = chain(net, rows, ops.Square(), ops.Sum((1,), True), (ops.Maximum(), 1e-12), ops.Rsqrt())
    joint = net(ops.FullyConnected(), net.input(4096, 16), net.weights(64, 16))
    cell = (net.weights(*shape) for shape in ((400, 3), (400, 400), (400,), (400,), (1, 400)))
    return net.module(
        net.node(ops.Rnn(), [net.input(16, 1, 3), *cell]).outputs[1],
        *net.node(ops.Split(1, 2), [joint]).outputs,
        *unrolled(net),
        recurrence(net),
        rolled(net),
        net(ops.GroupNorm(0.1, 4), image),
        net(ops.MaxPool2D(window=(1, 1), stride=(2, 2)), image),
        net(ops.Slice(), rows, net.ints([0, 2]), net.ints([-1, 3])),
        net(ops.StridedSlice(3, 3), rows, *map(net.ints, ([0, 0], [0, 0], [1, 3]))),
        chain(net, image, (ops.Mul(), net.weights(16)), (ops.Add(), net.weights(16))),
        net(ops.Pad(), image, net.ints([[0, 0], [1, 1], [1, 1], [0, 0]])),
        net(ops.DepthwiseConv2D(padding=SAME), image, net.weights(1, 7, 7, 16)),
        net(ops.Conv2D(padding=SAME), image, net.weights(1, 3, 4, 16)),
        net(ops.MirrorPad(ops.Mirror.REFLECT), image, net.ints([[0, 0], [1, 1], [1, 1], [0, 0]])),
        net(ops.TransposeConv(), image, net.weights(2, 1, 1, 16), net.ints([1, 128, 128, 2])),
        net(ops.ResizeBilinear(), net.input(1, 16, 16, 1), net.ints([128, 128])),
        net(ops.Mul(), rows, norm),
    )


def test_portable_leaves_out_all_that_is_tuned_to_the_cpu():
    def fired(preset):
        return {each.rule for each in run_rules(tunable(), enabled_passes({}, preset), PassLog())}

    default, portable = fired("default"), fired("portable")
    tunings = {rule.name for rule in Cpu.tunings if rule.default}
    after_quantizing = {rule.name for rule in Cpu.tunings if rule.phase is Phase.QUANTIZED}
    assert tunings - after_quantizing <= default and not tunings & portable
    assert after_quantizing <= {rule.name for rule in enabled_passes({}, "default")}
    assert not after_quantizing & {rule.name for rule in enabled_passes({}, "portable")}
    assert "fuse_l2_normalization" in portable - default


def test_every_pass_has_its_place_in_the_order():
    folders = [f for f in Path(passes.__file__).parent.iterdir() if f.name != "analysis"]
    files = [f"{folder.name}.{file.stem}" for folder in folders for file in folder.glob("[!_]*.py")]
    assert sorted(files) == sorted(ORDER)


def test_renaming_the_knobs_changes_no_byte(tmp_path):
    def written(rules, name):
        net = Net()
        # Two passes want this sum: one fuses it into the layer, and one into the next constant.
        contested = chain(net, net.linear("dense"), (ops.Mul(), 3), (ops.Add(), 1), (ops.Mul(), 7))
        hidden = net(ops.Transpose((1, 0)), net.weights(4, 4))
        module = net.module(net(ops.BatchMatMul(), contested, hidden))
        history = run_rules(module, rules, PassLog())
        places = [[rule.name for rule in rules].index(each.rule) for each in history]
        return places, write_module(module, tmp_path / name).read_bytes()

    rules = enabled_passes({})
    backwards = sorted(rules, key=lambda rule: rule.name, reverse=True)
    renamed = [replace(rule, name=f"knob_{backwards.index(rule):03}") for rule in rules]
    assert written(renamed, "renamed") == written(rules, "usual") != written(backwards, "reordered")


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([ops.Sqrt(), ops.Floor()], lambda n: n),
        ([ops.Sqrt(), ops.Ceil()], lambda n: n),
        ([ops.Sqrt(), (ops.Mul(), 0.5), ops.Floor()], lambda n: n // 2),
        (
            [ops.Abs(), (ops.Maximum(), 1), ops.Rsqrt(), (ops.Mul(), 4096), ops.Floor()],
            lambda n: 4096 // n,
        ),
    ],
)
def test_a_root_that_is_rounded_is_exact(tmp_path, steps, expected, xnnpack):
    net, n = Net(), np.arange(1, 4097, dtype=np.float32)
    path = write_module(net.module(chain(net, net.input(len(n)), *steps)), tmp_path / "m.tflite")
    np.testing.assert_array_equal(
        litert.run(path, {"x0": n * n}, xnnpack=xnnpack)["y0"], expected(n)
    )


def test_any_other_root_stays_in_xnnpack(tmp_path):
    net = Net()
    path = write_module(net.module(chain(net, net.input(8), ops.Sqrt(), ops.Sin())), tmp_path / "m")
    assert litert.operators(path) == ["SQRT", "SIN"]
