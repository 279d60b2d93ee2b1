"""The verdict on a TFLite artifact, as the report gives it."""

from collections.abc import Sequence
from typing import Any

from compiler_core import ops
from compiler_core.backends.tflite.runner import LiteRtRunner
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.source import Source
from compiler_core.ir import Module, Signature
from compiler_core.rewrite import Rewrite
from compiler_core.verify.blame import Replay, blame
from compiler_core.verify.cases import Mismatch
from compiler_core.verify.compare import TOLERANCE
from compiler_core.verify.findings import Finding
from compiler_core.verify.judge import judge
from compiler_core.verify.pair import Pair
from compiler_core.verify.probes import varying_values
from compiler_core.verify.running import CannotRun, Kernels, Runner
from compiler_core.verify.samples import Samples
from compiler_core.verify.verifier import verify

# Each thread holds its own repacked copy of the weights.
_THREADS, _THREADS_UP_TO_BYTES = 2, 2**28

Outcome = list[Finding] | Mismatch


def prove(
    source: Source,
    module: Module,
    artifact: LiteRtRunner,
    size: int,
    samples: Samples | None,
    history: Sequence[Rewrite],
    replay: Replay,
    verdict: dict[str, Any],
) -> None:
    """Fill in `verdict`: `passed` or `unverified`; or `failed`, which also raises CompileError."""

    def judged_by(reference: Runner) -> Outcome:
        threads = _THREADS if size < _THREADS_UP_TO_BYTES else 0
        try:
            return verify(
                module, reference, artifact, samples, imported=source.module, threads=threads
            )
        except Mismatch as mismatch:
            return mismatch

    reference, outcome = source.reference, judged_by(source.reference)
    doubt = _doubt(outcome)
    if (
        source.second_opinion
        and doubt
        and _may_overrule(source.second_opinion, outcome, module, artifact)
    ):
        second = judged_by(source.second_opinion)
        if _outranks(second, outcome):
            verdict["first_reference"] = {"name": reference.name, "reason": doubt}
            reference, outcome = source.second_opinion, second
    verdict.update(
        reference=reference.name, runtime=artifact.name, kernels=list(Kernels), tolerance=TOLERANCE
    )
    if isinstance(outcome, Mismatch):
        verdict["status"] = "failed"
        found = blame(outcome, history, replay, reference)
        verdict.update({"pass": found.rule, "tensor": found.tensor})
        raise found.error

    for finding, signature in zip(outcome, module.signatures, strict=True):
        if _ignores_its_inputs(signature, source):
            finding.doubts.append(
                "no output depends on the inputs, so this may be a placeholder for the real "
                "model. Check `outputs`, or export the model again."
            )
    obstacles = " ".join(f"{f.signature!r}: {f.obstacle}" for f in outcome if f.obstacle)
    verdict.update(
        status="unverified" if obstacles else "passed",
        reason=obstacles or None,
        max_error=max((error for f in outcome for error in f.errors.values()), default=None),
        signatures=[finding.to_json() for finding in outcome],
    )
    # An opaque operator may have its kernel elsewhere, but what we chose to emit must load.
    is_ours = not any(isinstance(node.op, ops.Opaque) for node in module.nodes())
    # Loading takes every open size as 1, which may just be too small.
    has_sizes = all(x.type.is_static for s in module.signatures for x in s.graph.inputs)
    if obstacles and is_ours and has_sizes and source.format != "tflite" and not artifact.loads():
        verdict["status"] = "failed"
        raise CompileError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"LiteRT cannot load the converted model, and {obstacles} LiteRT's kernels mostly "
            "take float32 and int32; export the model so.",
        )


def _ignores_its_inputs(signature: Signature, source: Source) -> bool:
    """A model that only describes its inputs' shapes does not ignore them."""
    has_effects = any(node.op.has_effects for node in signature.graph)
    if not signature.inputs or has_effects or _outputs_vary(signature):
        return False
    imported = next(each for each in source.module.signatures if each.key == signature.key)
    reads_shapes = source.reads_shapes or any(
        isinstance(node.op, ops.Shape) for node in imported.graph
    )
    return _outputs_vary(imported) or not reads_shapes


def _outputs_vary(signature: Signature) -> bool:
    return not varying_values(signature).isdisjoint(signature.graph.outputs)


def _doubt(outcome: Outcome) -> str | None:
    """Why a second opinion is worth having."""
    if isinstance(outcome, Mismatch):
        return None if outcome.tensor is None else f"{outcome.tensor!r}: {outcome.fault}"
    return next((finding.obstacle for finding in outcome if not finding.cases), None)


def _may_overrule(second: Runner, first: Outcome, module: Module, artifact: Runner) -> bool:
    """A mismatch stands unless the second reference runs that very case, and agrees with us."""
    if not isinstance(first, Mismatch):
        return True
    signature = next(each for each in module.signatures if each.key == first.signature)
    try:
        return not judge(Pair(signature, second, artifact, first.context), first.trial).excused
    except (CannotRun, Mismatch):
        return False


def _outranks(second: Outcome, first: Outcome) -> bool:
    if isinstance(second, Mismatch):
        return not isinstance(first, Mismatch)
    return not any(finding.obstacle for finding in second)
