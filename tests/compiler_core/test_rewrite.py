import pytest

from compiler_core import ops
from compiler_core.devices.knobs import all_passes
from compiler_core.errors import CompileError
from compiler_core.ir import Origin
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import rule, run_rules
from tests.helpers.nets import Net


def relu_module():
    net = Net()
    return net.module(net(ops.Relu(), net.input(2)))


def test_a_looping_rule_is_named():
    @rule(ops.Relu)
    def forever(node, edit):
        edit.rebuild(node)

    with pytest.raises(CompileError, match="do not settle: forever"):
        run_rules(relu_module(), [forever], PassLog())


def test_a_rule_that_changes_a_type_is_named():
    @rule(ops.Relu)
    def widen(node, edit):
        edit.replace(node.output, edit(ops.ExpandDims(0), node.inputs[0]))

    with pytest.raises(CompileError, match="The pass widen failed on Relu"):
        run_rules(relu_module(), [widen], PassLog())


def test_what_a_rule_builds_and_drops_is_no_change():
    @rule(ops.Relu)
    def hesitate(node, edit):
        edit(ops.Tanh(), node.inputs[0])

    module = relu_module()
    assert run_rules(module, [hesitate], PassLog()) == []
    assert [node.op.name for node in module.nodes()] == ["Relu"]


def test_a_refusal_is_logged_once_and_only_if_it_lasts():
    net = Net()
    blocked = net(ops.Add(), net.linear(activation=ops.Activation.RELU), net.weights(4))
    freed = net.linear()
    shifted = net(ops.Add(), freed, net.weights(4))
    net(ops.Tanh(), freed)  # A second user, but a dead one.
    result = net.optimize("fuse_bias_add remove_dead_nodes", blocked, shifted)
    assert result.reasons == "an activation lies between them"
    assert result.ops == ["Conv2D", "Add", "Conv2D"]


def test_a_fused_node_remembers_its_sources_and_the_log_shows_both_sides():
    net = Net()
    net.origin = Origin("conv")
    y = net.linear()
    net.origin = Origin("bias\nforged line")
    result = net.optimize("fuse_bias_add", net(ops.Add(), y, net.weights(4)))
    assert result.nodes[0].origin.names() == ["conv", "bias\nforged line"]
    event = result.events[0]
    assert [[node["op"] for node in event[side]] for side in ("before", "after")] == [
        ["Conv2D", "Add"],
        ["Conv2D"],
    ]


def test_a_long_chain_needs_no_recursion():
    net = Net()
    y = net.linear("dense")
    for _ in range(3000):
        y = net(ops.Add(), y, net.scalar(1))
    module = net.module(y)
    run_rules(module, list(all_passes().values()), PassLog())
    (node,) = module.nodes()
    assert node.inputs[2].data.min() > 2990
