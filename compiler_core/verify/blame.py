"""After a mismatch, finds the first rewrite and tensor that diverge from the source."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Module, Signature
from compiler_core.rewrite import Rewrite
from compiler_core.verify.cases import Mismatch
from compiler_core.verify.compare import compare
from compiler_core.verify.judge import judge
from compiler_core.verify.pair import Pair
from compiler_core.verify.references import InOurLayout
from compiler_core.verify.running import CannotRun, Runner

# The module after that many rewrites, and its artifact.
Replay = Callable[[int], tuple[Module, Runner]]


@dataclass
class Blame:
    error: CompileError
    # The pass, or None if the graph was wrong before any pass ran.
    rule: str | None
    tensor: str | None


def blame(
    mismatch: Mismatch, history: Sequence[Rewrite], replay: Replay, reference: Runner
) -> Blame:
    def fails_after(count: int) -> bool:
        module, artifact = replay(count)
        pair = Pair(_signature(module, mismatch), reference, artifact, mismatch.context)
        try:
            judge(pair, mismatch.trial)
        except Mismatch as found:
            # A half-optimized graph may not run at all, which says nothing about wrong values.
            return (found.tensor is None) == (mismatch.tensor is None)
        except CannotRun:
            pass
        return False

    symptom = _symptom(mismatch)
    if history and not fails_after(0):
        culprit = history[bisect_left(range(1, len(history)), True, key=fails_after)]
        message = (
            f"The pass {culprit.rule} broke the model when it rewrote {culprit.node!r}; the first "
            f"tensor to diverge is {culprit.tensor!r}. {symptom} This is a fault in Graphkiln; "
            f"setting the knob {culprit.rule} to false avoids it."
        )
        return Blame(
            CompileError(ErrorCode.VERIFICATION_FAILED, message), culprit.rule, culprit.tensor
        )
    if mismatch.tensor is None:
        return Blame(_no_kernel(mismatch, replay(len(history))[0]), None, None)
    tensor = _first_divergence(mismatch, *replay(0), reference) or mismatch.tensor
    message = (
        f"The model differs from its source before any pass runs; the first tensor to diverge is "
        f"{tensor!r}. {symptom} Either the import or a LiteRT kernel is at fault; cutting the "
        f"graph before that tensor with `outputs` avoids it.{_if_made_up(mismatch)}"
    )
    return Blame(CompileError(ErrorCode.VERIFICATION_FAILED, message), None, tensor)


def _if_made_up(mismatch: Mismatch) -> str:
    if not mismatch.trial.case.is_generated:
        return ""
    return " These inputs were generated: if the model never gets such ones, upload `samples`."


def _signature(module: Module, mismatch: Mismatch) -> Signature:
    return next(s for s in module.signatures if s.key == mismatch.signature)


def _symptom(mismatch: Mismatch) -> str:
    trial = mismatch.trial
    where = f"With {trial.kernels} kernels, on the case {trial.case.label!r}"
    where += f" of {mismatch.signature!r}"
    if trial.after:
        where += ", in an interpreter that had run a smaller one"
    if mismatch.tensor is None:
        return f"{where}, it does not run: {mismatch.fault}."
    return f"{where}, {mismatch.tensor!r} is wrong: {mismatch.fault}."


def _no_kernel(mismatch: Mismatch, module: Module) -> CompileError:
    nodes, what = _signature(module, mismatch).graph.ordered(), "the converted model"
    numbers = re.findall(r"Node number (\d+)", mismatch.fault)
    if numbers and int(numbers[-1]) < len(nodes):
        node = nodes[int(numbers[-1])]
        what = f"{node} on {', '.join(str(value.type) for value in node.inputs[:4])}"
    return CompileError(
        ErrorCode.UNSUPPORTED_OPERATOR,
        f"LiteRT cannot run {what}. {_symptom(mismatch)} Its kernels mostly take float32 and "
        "int32, at rank 5 or less; export the model so, or cut the graph before this node."
        + _if_made_up(mismatch),
    )


def _first_divergence(
    mismatch: Mismatch, module: Module, artifact: Runner, reference: Runner
) -> str | None:
    nodes = _signature(module, mismatch).graph.ordered()
    values = {v.tap: v for n in nodes for v in n.outputs if v.tap and v.dtype.in_numpy}
    case, kernels = mismatch.trial.case, mismatch.trial.kernels
    try:
        expected, actual = (
            runner.run(mismatch.signature, case.calls, kernels, list(values), case.forced)[-1].taps
            for runner in (InOurLayout(reference, _signature(module, mismatch)), artifact)
        )
    except CannotRun:
        return None
    return next(
        (v.name for key, v in values.items() if compare(expected[key], actual[key]).fault), None
    )
