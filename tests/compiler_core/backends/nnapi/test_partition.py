import numpy as np
import pytest

from compiler_core import ops
from compiler_core.errors import CompileError
from compiler_core.ir import DType, Symbol
from tests.helpers.nets import BATCH, Net
from tests.helpers.nnapi.cases import IMAGE, ON_NNAPI, QUANTIZED, Quantized, w
from tests.helpers.nnapi.lowering import lower_net


def test_an_operator_in_the_middle_splits_the_model_and_the_log_says_why():
    net = Net()
    middle = net(ops.Round(), net.linear("conv"))
    result = lower_net(net, net(ops.Conv2D(), middle, w(2, 1, 1, 4))).assert_like_litert()
    assert result.steps == ["Subnet", "HostCall", "Subnet"]
    placed = [event for event in result.events if event["pass"] == "place"]
    assert [event.get("subnet") for event in placed] == [0, None, 1]
    assert placed[1]["reason"] == "it is left to the host: NNAPI has no such operation"
    figures = result.lowered.figures()
    assert (figures["subnets"], figures["macs_share"]) == (2, 1)


def test_subnets_follow_dependencies_and_not_positions():
    net = Net()
    x = net.input(9)
    branches = [net(ops.Tanh(), net(ops.Round(), net(ops.Mul(), x, w(n)[:1]))) for n in (1, 2, 3)]
    early = net(ops.Exp(), net(ops.Sign(), x))
    result = lower_net(net, net(ops.Concat(0), *branches, early)).assert_like_litert()
    assert result.steps == ["HostCall", "Subnet", *["HostCall"] * 3, "Subnet"]


def test_outputs_that_no_subnet_can_give_are_copied(link_flags, tmp_path):
    net = Net()
    x, _unused = net.input(3), net.input(2)
    y = net(ops.Exp(), x)
    nothing = net(ops.Slice(), x, net.ints([1]), net.ints([0]))
    result = lower_net(net, x, y, y, net.weights(2), net(ops.Tanh(), y), nothing)
    assert result.steps == ["Subnet", *["HostCall"] * 4]
    result.assert_like_litert(result.bundle(tmp_path).build(link_flags).run)


def test_a_subnet_of_constants_is_given_an_input():
    net = Net()
    fixed = net(ops.Round(), net(ops.Conv2D(), w(*IMAGE), w(2, 1, 1, 4)))
    result = lower_net(net, net(ops.Add(), fixed, net.input(2))).assert_like_litert()
    assert result.steps == ["Subnet", "HostCall", "Subnet"]


def test_an_open_batch_becomes_1_and_its_shape_arithmetic_folds():
    net = Net()
    x = net.input(BATCH, 2, 3)
    batch = net(ops.Slice(), net(ops.Shape(), x), net.ints([0]), net.ints([1]))
    result = lower_net(net, net(ops.Reshape(), x, net(ops.Concat(0), batch, net.ints([6]))))
    assert result.assert_like_litert().codes == ["RESHAPE"]
    assert result.lowered.program.outputs["y0"].shape == (1, 6)


def test_other_open_dimensions_ask_for_input_shapes():
    net = Net()
    with pytest.raises(CompileError, match=r"'x0' have open dimensions.*`input_shapes`"):
        lower_net(net, net(ops.Relu(), net.input(1, Symbol.named("width"))))


def test_a_batch_that_cannot_be_1_asks_for_input_shapes():
    net = Net()
    with pytest.raises(CompileError, match=r"With a batch of 1.*`input_shapes`"):
        lower_net(net, *net.node(ops.Split(0, 2), [net.input(BATCH, 3)]).outputs)


@pytest.mark.parametrize(
    ("build", "level"),
    [
        (ON_NNAPI["conv"], 29),
        (ON_NNAPI["HardSwish"], 29),
        (ON_NNAPI["ResizeBilinear (False, True)"], 30),
        (lambda net: [QUANTIZED["conv"](Quantized(net, DType.UINT8))], 29),
        (lambda net: [QUANTIZED["conv"](Quantized(net, DType.INT8))], 30),
        (lambda net: [net(ops.Add(), net.input(2, dtype=DType.INT32), np.int32([1]))], 30),
    ],
)
def test_the_default_level_is_the_lowest_that_the_model_needs(build, level):
    net = Net()
    assert lower_net(net, *build(net)).lowered.program.api_level == level


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda net: net(ops.Where(), net.input(4, dtype=DType.BOOL)),
            "Where .*depends on the data",
        ),
        (
            lambda net: net(ops.Conv2D(), net.input(1, 1080, 1920, 32), w(1, 3, 3, 32)),
            "Conv2D .its input is too large",
        ),
        (lambda net: net(ops.RandomUniform(), net.ints([2])), "RandomUniform .it is random"),
        (
            lambda net: net(ops.Real(), net.input(2, dtype=DType.COMPLEX64)),
            "Real .NNAPI has no such",
        ),
    ],
)
def test_an_operator_with_neither_form_is_named(build, message):
    net = Net()
    with pytest.raises(CompileError, match=f"{message}.* at 'main'.*`tflite` target"):
        lower_net(net, build(net))
