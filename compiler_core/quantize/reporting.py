"""The report's account of a quantized model, and of one that missed its budget."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module, Node
from compiler_core.ir.costs import macs
from compiler_core.quantize.accuracy import decibels
from compiler_core.quantize.budget import shortfalls
from compiler_core.quantize.scheme import Placement, Scheme
from compiler_core.quantize.search import Outcome
from compiler_core.quantize.spec import is_real, key
from compiler_core.quantize.trials import Bench
from compiler_core.quantize.visibility import visible_bounds
from compiler_core.settings.quantization import QuantizationSettings

_LAYER_SAMPLES = 4
_RANKED_SHOWN = 12


def describe(scheme: Scheme, outcome: Outcome, bench: Bench) -> dict[str, Any]:
    placed = scheme.place(outcome.lifted)
    errors = _layer_errors(scheme.module, scheme.build(outcome.lifted), bench)
    total_noise = sum(span.noise for span in outcome.ranking) or 1
    worst_kernels = {
        output: max(
            (scores[output] for scores in outcome.verdict.values()),
            key=lambda score: (output.shortfall(score) is not None, score.noise),
        )
        for output in next(iter(outcome.verdict.values()))
    }
    return {
        "status": "failed" if shortfalls(outcome.verdict) else "passed",
        "kernels": list(outcome.verdict),
        "outputs": [output.to_json(score) for output, score in worst_kernels.items()],
        "int8_mac_share": round(mac_shares(scheme.module, placed).get("int8", 0.0), 4),
        "mac_shares": {k: round(v, 4) for k, v in mac_shares(scheme.module, placed).items()},
        "lifted": [unit.name for unit in outcome.lifted],
        "sensitive": [
            {
                "tensors": [unit.name for unit in span.units],
                "noise_share": round(span.noise / total_noise, 4),
            }
            for span in outcome.ranking[:_RANKED_SHOWN]
        ],
        "layers": [
            {
                "name": node.name,
                "op": node.op.name,
                "snr_db": errors.get(node.outputs[0].tap) if node.outputs else None,
                "precision": str(placed[node].precision),
                "reason": placed[node].reason,
            }
            for graph in scheme.module.graphs
            for node in graph.ordered()
            if node in placed
        ],
    }


def mac_shares(module: Module, placed: dict[Node, Placement]) -> dict[str, float]:
    counts = Counter[str]()
    for node in module.nodes():
        counts[str(placed[node].precision) if node in placed else "float32"] += macs(node)
    return {precision: count / counts.total() for precision, count in counts.items() if count}


def budget_error(outcome: Outcome, settings: QuantizationSettings, typical: bool) -> CompileError:
    culprits = [unit.name for span in outcome.ranking[:4] for unit in span.units]
    remedies = [] if typical else ["give typical `samples`, since these inputs were made up"]
    if settings.integer_only:
        remedies.append("drop `integer_only`")
    if settings.io_type != "float32":
        remedies.append("keep `io_type` at 'float32'")
    gentler = {"int8": "'int16x8', 'dynamic' or 'float16'", "float16": "'none'"}
    remedies.append("choose the mode " + gentler.get(settings.mode, "'float16'"))
    if settings.is_calibrated:
        remedies.append("check that the samples are scaled as the model expects")
    tried = f", even with {len(outcome.lifted)} tensors lifted" if outcome.lifted else ""
    return CompileError(
        ErrorCode.ACCURACY_NOT_MET,
        f"Quantization loses too much accuracy{tried}: "
        f"{'; '.join(shortfalls(outcome.verdict)[:3])}. Most of the error comes from "
        f"{listed(culprits, 5)}. You can {'; '.join(remedies)}; or lower `min_snr_db` or "
        "`min_top1_agreement`.",
    )


def _layer_errors(exact: Module, quantized: Module, bench: Bench) -> dict[str | None, float]:
    """Each tensor's signal-to-noise ratio in the whole quantized model, so errors accumulate."""
    powers = defaultdict[str, Any](lambda: np.zeros(2))
    with bench.loaded(exact.clone()) as before, bench.loaded(quantized) as after:
        for ours, theirs in zip(quantized.signatures, exact.signatures, strict=True):
            kept = {value.tap for node in ours.graph for value in node.outputs}
            computed = (value for node in theirs.graph for value in node.outputs[:1])
            visible = visible_bounds(theirs.graph)
            bounds = {key(v): visible[v] for v in computed if is_real(v) and v.tap in kept}
            taps = list(bounds)
            data = bench.data[ours.key]
            for inputs in data.read(data.held_back[:_LAYER_SAMPLES]):
                (want,), (got,) = (m.stream(ours.key, [inputs], taps=taps) for m in (before, after))
                for tap in taps:
                    a, b = (np.clip(run.taps[tap], *bounds[tap]) for run in (want, got))
                    if a.shape == b.shape and np.isfinite(a).all() and np.isfinite(b).all():
                        powers[tap] += [np.square(x, dtype=float).sum() for x in (a, a - b)]
    return {tap: round(decibels(*power), 1) for tap, power in powers.items()}
