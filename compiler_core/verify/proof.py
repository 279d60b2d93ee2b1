"""The verdict on a TFLite artifact, as the report gives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from compiler_core import ops
from compiler_core.errors import ErrorCode
from compiler_core.ir import Module, Signature
from compiler_core.reporting.section import StageFailed
from compiler_core.reporting.verification import OverruledReference, Verification
from compiler_core.rewrite import Rewrite
from compiler_core.verify.blame import Replay, blame
from compiler_core.verify.cases import Case, Mismatch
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

Judgement = list[Finding] | Mismatch


class Source(Protocol):
    """As an importer gives it."""

    format: str
    module: Module
    reference: Runner
    second_opinion: Runner | None
    reads_shapes: bool


class ArtifactRunner(Runner, Protocol):
    def loads(self) -> bool: ...


@dataclass
class Proof:
    # `passed` or `unverified`.
    verification: Verification
    # The one that judged.
    reference: Runner
    # By signature, those on which it agreed.
    cases: dict[str, list[Case]]


def prove(
    source: Source,
    module: Module,
    artifact: ArtifactRunner,
    size: int,
    samples: Samples | None,
    history: Sequence[Rewrite],
    replay: Replay,
    example: Samples | None = None,
) -> Proof:
    """Raises StageFailed if the artifact, of `size` bytes, is wrong.

    The model's own `example` is checked besides the samples or, without any, the generated inputs.
    """

    def judged_by(reference: Runner) -> Judgement:
        threads = _THREADS if size < _THREADS_UP_TO_BYTES else 0
        check = partial(
            verify, module, reference, artifact, imported=source.module, threads=threads
        )
        try:
            if example is None:
                return check(samples)
            first, second = (samples, example) if samples else (example, None)
            return list(map(Finding.joined, check(first), check(second)))
        except Mismatch as mismatch:
            return mismatch

    verdict = Verification(
        status="failed", runtime=artifact.name, kernels=list(Kernels), tolerance=TOLERANCE
    )
    reference, judgement = source.reference, judged_by(source.reference)
    doubt, second = _doubt(judgement), source.second_opinion
    if second and doubt and _may_overrule(second, judgement, module, artifact):
        second_judgement = judged_by(second)
        if _outranks(second_judgement, judgement):
            verdict.first_reference = OverruledReference(name=reference.name, reason=doubt)
            reference, judgement = second, second_judgement
    verdict.reference = reference.name
    if isinstance(judgement, Mismatch):
        found = blame(judgement, history, replay, reference)
        verdict.rule, verdict.tensor = found.rule, found.tensor
        raise StageFailed(found.error.code, found.error.message, verification=verdict)

    _doubt_placeholders(judgement, module, source)
    obstacles = " ".join(f"{f.signature!r}: {f.obstacle}" for f in judgement if f.obstacle)
    verdict.reason = obstacles or None
    verdict.max_error = max((e for f in judgement for e in f.errors.values()), default=None)
    verdict.signatures = [finding.describe() for finding in judgement]
    if obstacles and _must_load(module, source) and not artifact.loads():
        raise StageFailed(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"LiteRT cannot load the converted model, and {obstacles} LiteRT's kernels mostly "
            "take float32 and int32; export the model so.",
            verification=verdict,
        )
    verdict.status = "unverified" if obstacles else "passed"
    return Proof(verdict, reference, {f.signature: f.cases for f in judgement})


def _must_load(module: Module, source: Source) -> bool:
    # An opaque operator may have its kernel elsewhere, but what we chose to emit must load.
    is_ours = not any(isinstance(node.op, ops.Opaque) for node in module.nodes())
    # Loading takes every open size as 1, which may just be too small.
    has_sizes = all(x.type.is_static for s in module.signatures for x in s.graph.inputs)
    return is_ours and has_sizes and source.format != "tflite"


def _doubt_placeholders(findings: list[Finding], module: Module, source: Source) -> None:
    for finding, signature in zip(findings, module.signatures, strict=True):
        if _ignores_its_inputs(signature, source):
            finding.doubts.append(
                "no output depends on the inputs, so this may be a placeholder for the real "
                "model. Check `outputs`, or export the model again."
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


def _doubt(judgement: Judgement) -> str | None:
    """Why a second opinion is worth having."""
    if isinstance(judgement, Mismatch):
        return None if judgement.tensor is None else f"{judgement.tensor!r}: {judgement.fault}"
    return next((finding.obstacle for finding in judgement if not finding.cases), None)


def _may_overrule(second: Runner, first: Judgement, module: Module, artifact: Runner) -> bool:
    """A mismatch stands unless the second reference runs that very case, and agrees with us."""
    if not isinstance(first, Mismatch):
        return True
    signature = next(each for each in module.signatures if each.key == first.signature)
    try:
        return not judge(Pair(signature, second, artifact, first.context), first.trial).excused
    except (CannotRun, Mismatch):
        return False


def _outranks(second: Judgement, first: Judgement) -> bool:
    if isinstance(second, Mismatch):
        return not isinstance(first, Mismatch)
    return not any(finding.obstacle for finding in second)
