"""The forms of the composite operators, and the rule that gives each the device's choice."""

from collections.abc import Sequence

from compiler_core import ops
from compiler_core.decompositions import normalization, recurrent
from compiler_core.decompositions.attention import attention
from compiler_core.decompositions.cache_update import cache_update
from compiler_core.decompositions.legalizer import Objection, Runtime, decomposing
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.rotary_embedding import rotary_embedding
from compiler_core.ir import Builder, Module, Node, Value
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Declined, Phase, Rewriter, Rule, run_rules

_MAX_UNROLLED_STEPS = 16


class _AnyFile(Runtime):
    def objection(self, node: Node) -> Objection | None:
        return Objection("no file format has this operator")


def decomposing_composites(*runtimes: Runtime) -> Rule:
    """It runs among the passes, which then tidy up after it."""
    return decomposing([*runtimes, _AnyFile()], (ops.Composite,), Phase.DECOMPOSE)


def with_cells_spelled_out(module: Module, passes: Sequence[Rule] = ()) -> Module:
    """For figures that compare with a file's, where a recurrent layer is dozens of operators.
    It is a loop where the job's passes make one of it."""
    if not any(isinstance(node.op, ops.Recurrent) for node in module.nodes()):
        return module
    copy = module.clone()
    tunings = [rule for rule in passes if rule.roots == (ops.Recurrent,)]
    usual = decomposing([_AnyFile()], (ops.Recurrent,), Phase.DECOMPOSE)
    run_rules(copy, [*tunings, usual], PassLog())
    copy.drop_unused_nodes()
    return copy


@decomposition(ops.Normalization, ops.Attention, ops.RotaryEmbedding, ops.CacheUpdate)
def spell_out_layer(node: Node, edit: Rewriter) -> Declined | None:
    """By the formula that defines it."""
    edit.replace(node.output, _formula(edit, node))
    return None


def _formula(build: Builder, node: Node) -> Value:
    match node.op:
        case ops.LayerNorm():
            return normalization.layer_norm(build, node.op, *node.inputs)
        case ops.RmsNorm():
            return normalization.rms_norm(build, node.op, *node.inputs)
        case ops.GroupNorm():
            return normalization.group_norm(build, node.op, *node.inputs)
        case ops.Attention():
            return attention(build, node.op, *node.inputs)
        case ops.RotaryEmbedding():
            return rotary_embedding(build, node.op, *node.inputs)
    assert isinstance(node.op, ops.CacheUpdate)
    return cache_update(build, node.op, *node.inputs)


@decomposition(ops.Recurrent)
def unroll_short_recurrence(node: Node, edit: Rewriter) -> Declined | None:
    """A few steps run faster without a loop."""
    steps = node.inputs[0].shape[0]
    if isinstance(steps, int) and steps <= _MAX_UNROLLED_STEPS:
        return unroll_recurrence.apply(node, edit)
    return None


@decomposition(ops.Recurrent)
def loop_recurrence(node: Node, edit: Rewriter) -> Declined | None:
    """One cell, in a loop over the steps."""
    assert isinstance(node.op, ops.Recurrent)
    keeps_steps = bool(node.outputs[0].uses)
    _replace_all(edit, node, recurrent.looped(edit, node.op, node.inputs, keeps_steps))
    return None


@decomposition(ops.Recurrent, on_request=True)
def loop_recurrence_in_little_memory(node: Node, edit: Rewriter) -> Declined | None:
    """As `loop_recurrence`, but each step multiplies its own input by the weights."""
    assert isinstance(node.op, ops.Recurrent)
    keeps_steps = bool(node.outputs[0].uses)
    results = recurrent.looped(edit, node.op, node.inputs, keeps_steps, projects_ahead=False)
    _replace_all(edit, node, results)
    return None


@decomposition(ops.Recurrent, on_request=True)
def unroll_single_step(node: Node, edit: Rewriter) -> Declined | None:
    """One step needs no loop."""
    return unroll_recurrence.apply(node, edit) if node.inputs[0].shape[0] == 1 else None


@decomposition(ops.Recurrent, on_request=True)
def unroll_recurrence(node: Node, edit: Rewriter) -> Declined | None:
    """One cell for each step."""
    assert isinstance(node.op, ops.Recurrent)
    steps = node.inputs[0].shape[0]
    if not isinstance(steps, int) or not steps:
        return Declined("the number of steps is open, or 0")
    _replace_all(edit, node, recurrent.unrolled(edit, node.op, node.inputs, steps))
    return None


def _replace_all(edit: Rewriter, node: Node, results: Sequence[Value | None]) -> None:
    for old, new in zip(node.outputs, results, strict=True):
        if new is not None:
            edit.replace(old, new)


@decomposition(ops.L2Normalization, needs=Needs.FLOAT, on_request=True)
def spell_out_l2_normalization(node: Node, edit: Rewriter) -> Declined | None:
    """x / max(‖x‖, 1e-6), with x divided by its peak before it is squared."""
    (x,), last = node.inputs, (node.output.rank - 1,)
    peak = edit(ops.Maximum(), edit(ops.ReduceMax(last, True), edit(ops.Abs(), x)), 2**-14)
    unit = edit(ops.Div(), x, peak)
    length = edit(ops.Sqrt(), edit(ops.Sum(last, True), edit(ops.Square(), unit)))
    least = edit(ops.Mul(), edit(ops.Div(), 2**-14, peak), 1e-6 * 2**14)
    edit.replace(node.output, edit(ops.Div(), unit, edit(ops.Maximum(), length, least)))
    return None
