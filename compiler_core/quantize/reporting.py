"""The report's account of a quantized model, and of one that missed its budget."""

import json
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import DType, Module, Node
from compiler_core.ir.costs import byte_size, macs
from compiler_core.quantize.accuracy import Output, Score, decibels
from compiler_core.quantize.budget import Scores, shortfalls
from compiler_core.quantize.dynamic_sources import Likeness
from compiler_core.quantize.scheme import EXCLUDED, Placement, Scheme, Unit
from compiler_core.quantize.search import SearchResult, Span
from compiler_core.quantize.spec import is_real, key
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.visibility import visible_bounds
from compiler_core.reporting.quantization import (
    LayerPrecision,
    OutputAccuracy,
    QuantizationSection,
    SampleCounts,
    SensitiveTensors,
)
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.verify.running import Kernels

_ENOUGH_SAMPLES = 100
_LAYER_SAMPLES = 4
_RANKED_SHOWN, _CULPRITS_TO_EXCLUDE = 12, 3
# An integer mode must reach one of these shares.
_LEAST_MACS, _LEAST_WEIGHTS = 0.01, 0.1
_USUAL_SHARE = 0.5


def describe_samples(bench: Bench, settings: QuantizationSettings, typical: bool) -> SampleCounts:
    data = bench.data[bench.original.signatures[0].key]
    calibrates = settings.is_calibrated or (settings.mode == "int4" and typical)
    return SampleCounts(
        source="samples" if typical else "generated",
        calibration=len(data.calibrating) if calibrates else 0,
        held_back=len(data.held_back),
    )


def sample_warnings(bench: Bench, settings: QuantizationSettings, typical: bool) -> list[str]:
    data = bench.data[bench.original.signatures[0].key]
    calibrating, held = len(data.calibrating), len(data.held_back)
    count = len({*data.calibrating, *data.held_back})
    if not typical:
        return ["The accuracy was measured on generated inputs. Give `samples` for real ones."]
    if count == 1:
        return [
            f"There is 1 sample, so none is held back, and the accuracy shown says little about "
            f"other inputs. Give {_ENOUGH_SAMPLES} or more."
        ]
    if count < _ENOUGH_SAMPLES:
        exceeds = f"about 1 input in {calibrating + 1} will exceed a calibrated range, and "
        return [
            f"There are only {count} samples: {exceeds if settings.is_calibrated else ''}the "
            f"{held} held back measure an agreement to within ±{min(1, 0.7 / held**0.5):.2f}. Give "
            f"{_ENOUGH_SAMPLES} or more."
        ]
    return []


def int8_warnings(shares: dict[str, float]) -> list[str]:
    if not shares or (share := shares.get("int8", 0)) >= _USUAL_SHARE:
        return []
    return [f"Only {share:.0%} of the MACs are in int8; `layers` gives the reasons."]


def int4_warnings(shares: dict[str, float]) -> list[str]:
    if (share := shares.get("int4", 0)) >= _USUAL_SHARE:
        return []
    return [f"Only {share:.0%} of the MACs have int4 weights; `layers` gives the reasons."]


def describe_outputs(verdict: dict[Kernels, Scores]) -> list[OutputAccuracy]:
    """Each under the kernels that serve it worse."""

    def worst(output: Output) -> Score:
        scores = (scores[output] for scores in verdict.values())
        return max(scores, key=lambda score: (output.shortfall(score) is not None, score.noise))

    return [output.describe(worst(output)) for output in next(iter(verdict.values()))]


def describe_sensitive(ranking: list[Span]) -> list[SensitiveTensors]:
    total = sum(span.noise for span in ranking) or 1
    return [
        SensitiveTensors(
            tensors=[unit.name for unit in span.units], noise_share=round(span.noise / total, 4)
        )
        for span in ranking[:_RANKED_SHOWN]
    ]


def describe_layers(scheme: Scheme, promoted: list[Unit], bench: Bench) -> list[LayerPrecision]:
    placed = scheme.place(promoted)
    errors = _layer_errors(scheme.module, scheme.build(promoted), bench)
    return [
        LayerPrecision(
            name=node.name,
            op=node.op.name,
            snr_db=errors.get(node.outputs[0].tap) if node.outputs else None,
            precision=str(placed[node].precision),
            reason=placed[node].reason,
        )
        for graph in scheme.module.graphs
        for node in graph.ordered()
        if node in placed
    ]


def mac_shares(module: Module, placed: dict[Node, Placement]) -> dict[str, float]:
    counts = Counter[str]()
    for node in module.nodes():
        counts[str(placed[node].precision) if node in placed else "float32"] += macs(node)
    return {kind: round(count / counts.total(), 4) for kind, count in counts.items() if count}


def budget_error(
    result: SearchResult, settings: QuantizationSettings, typical: bool
) -> CompileError:
    culprits = [unit for span in result.ranking[:4] for unit in span.units]
    remedies = [] if typical else ["give typical `samples`, since these inputs were made up"]
    # `exclude` takes the names of nodes, and a tensor is rounded for all those around it.
    worst = [unit for unit in culprits if unit.can_promote][:_CULPRITS_TO_EXCLUDE]
    if names := list(dict.fromkeys(node.name for unit in worst for node in unit.nodes)):
        remedies.append(f"add {json.dumps(names, ensure_ascii=False)} to `exclude`")
    if settings.integer_only:
        if settings.allow_int16 is False:
            remedies.append("set `allow_int16`")
        remedies.append("set `integer_only` to false")
    if settings.has_integer_io:
        remedies.append("keep `io_type` at 'float32'")
    # When int4 fails, it has tried all its weights in int8, which is what 'dynamic' makes of them.
    gentler = {"int8": "'int16x8', 'dynamic' or 'float16'", "float16": "'none'"}
    if settings.integer_only:
        gentler["int8"] = "'int16x8'"
    remedies.append("choose the mode " + gentler.get(settings.mode, "'float16'"))
    if settings.is_calibrated:
        remedies.append("check that the samples are scaled as the model expects")
    tried = (
        f", even with {len(result.promoted)} tensors in a higher precision"
        if result.promoted
        else ""
    )
    return CompileError(
        ErrorCode.ACCURACY_NOT_MET,
        f"Quantization loses too much accuracy{tried}: "
        f"{'; '.join(shortfalls(result.verdict)[:3])}. Most of the error comes from "
        f"{listed([unit.name for unit in culprits], 5)}. You can {'; '.join(remedies)}; or lower "
        "`min_snr_db` or `min_top1_agreement`.",
    )


def refuse_if_little_changes(placed: dict[Node, Placement], settings: QuantizationSettings) -> None:
    """A file that is neither smaller nor faster is no success. What the user excludes is wanted."""

    def weights(node: Node) -> int:
        return sum(byte_size(x) for x in node.inputs if x.data is not None and is_real(x))

    integer = [node for node in placed if placed[node].precision != DType.FLOAT32]
    meant = [node for node in placed if placed[node].reason != EXCLUDED]
    shares = [(macs, _LEAST_MACS), (weights, _LEAST_WEIGHTS)]
    if integer and any(sum(map(f, integer)) >= least * sum(map(f, meant)) for f, least in shares):
        return
    heaviest = sorted((node for node in placed if placed[node].reason), key=macs, reverse=True)
    reasons = "".join(f" {node}: {placed[node].reason}." for node in heaviest[:3])
    raise CompileError(
        ErrorCode.UNSUPPORTED_OPERATOR,
        f"The mode {settings.mode!r} would quantize {'next to ' * bool(integer)}nothing.{reasons} "
        "Choose the mode 'dynamic' or 'float16' for smaller weights, or leave `quantization` out.",
    )


def describe_likeness(section: QuantizationSection, likeness: Likeness) -> None:
    """For a source that rounds dynamically. Raises if the file is too far from it."""
    if likeness.meets_the_budget:
        section.outputs = describe_outputs(likeness.verdict)
        return
    if not likeness.is_within_its_rounding:
        section.status, section.outputs = "failed", describe_outputs(likeness.verdict)
        raise CompileError(
            ErrorCode.ACCURACY_NOT_MET,
            f"With TFLite's int8 kernels, {shortfalls(likeness.verdict)[0]}. Upload the float "
            "model, and quantize that.",
        )
    section.warnings.append(
        f"The source's own rounding leaves it a signal-to-noise ratio of {likeness.own_snr_db:.1f} "
        "dB, which no other kernel repeats. So `outputs` compares the file with the source "
        f"without that rounding. Against the source as it is, it has {likeness.snr_db:.1f} dB."
    )


def _layer_errors(exact: Module, quantized: Module, bench: Bench) -> dict[str | None, float]:
    """Each tensor's signal-to-noise ratio in the whole quantized model, so errors accumulate."""
    powers = defaultdict[str, Any](lambda: np.zeros(2))
    with bench.loaded(exact.clone()) as before, bench.loaded(quantized) as after:
        for ours, theirs in zip(quantized.signatures, before.module.signatures, strict=True):
            kept = {value.tap for node in ours.graph for value in node.outputs} - {None}
            computed = (value for node in theirs.graph for value in node.outputs[:1])
            visible = visible_bounds(theirs.graph)
            bounds = {key(v): visible[v] for v in computed if is_real(v) and v.tap in kept}
            taps = list(bounds)
            data = bench.data[ours.key]
            for inputs in data.read(data.held_back[:_LAYER_SAMPLES]):
                (want,) = before.stream(ours.key, [inputs], taps=taps)
                (got,) = after.stream(ours.key, [inputs], taps=taps)
                for tap in taps:
                    a, b = (np.clip(run.taps[tap], *bounds[tap]) for run in (want, got))
                    if a.shape == b.shape and np.isfinite(a).all() and np.isfinite(b).all():
                        powers[tap] += [np.square(x, dtype=float).sum() for x in (a, a - b)]
    return {tap: round(decibels(*power), 1) for tap, power in powers.items()}
