"""prepare → calibrate → tune → search → judge."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from compiler_core.backends.capabilities import UNRESTRICTED, Capabilities
from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.ir import Module, Signature, is_static
from compiler_core.ir.costs import byte_size, macs
from compiler_core.quantize.budget import Budget, shortfalls
from compiler_core.quantize.calibration import Calibration, calibrate
from compiler_core.quantize.first_layers import unfold_normalizations
from compiler_core.quantize.input_ranges import input_ranges
from compiler_core.quantize.integer import IntegerScheme, Techniques
from compiler_core.quantize.integer_forms import write_as_products
from compiler_core.quantize.last_layers import standardize_outputs
from compiler_core.quantize.prepare import (
    Constraints,
    is_quantization_aware,
    prepare,
    refuse_if_quantized,
)
from compiler_core.quantize.reporting import budget_error, describe
from compiler_core.quantize.scheme import Scheme
from compiler_core.quantize.search import Outcome, search
from compiler_core.quantize.trials import Bench, Data
from compiler_core.quantize.tuning import tune
from compiler_core.quantize.weight_only import WeightScheme, layers_with_offset
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Rule
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.verify.inputs.maker import typical_inputs
from compiler_core.verify.running import CannotRun, Tensors
from compiler_core.verify.samples import Samples

_ENOUGH_SAMPLES = 100
_GENERATED_SAMPLES, _GENERATED_IF_SMALL = 12, 60
_SMALL_WORK = 10**6


def check_request(module: Module, settings: QuantizationSettings, samples: Samples | None) -> None:
    """The refusals that need only the imported model, so that they come before any long work."""
    if settings.mode != "none":
        refuse_if_quantized(module)
    settings.require_samples(samples is not None)
    missing = [s.key for s in module.signatures if s.inputs and not (samples and samples.covers(s))]
    if missing and settings.is_calibrated:
        raise CompileError(
            ErrorCode.INVALID_SAMPLES,
            f"Calibration needs samples for the signatures {listed(missing)} too. Add their "
            "inputs, or leave them out with `signatures`.",
        )


def is_wanted(module: Module, settings: QuantizationSettings) -> bool:
    return settings.mode != "none" or is_quantization_aware(module)


def quantize(
    module: Module,
    settings: QuantizationSettings,
    samples: Samples | None,
    log: PassLog,
    scratch: Path,
    section: dict[str, Any],
    passes: Sequence[Rule] = (),
    target: Capabilities = UNRESTRICTED,
    imported: Module | None = None,
) -> Module:
    """The quantized form of a verified float module, which is left as it is.

    `imported` is the module before the passes, which still shows how it normalizes its inputs.
    `section` is filled with the report's account, also when the budget is missed. With the mode
    `none`, a quantization-aware module that cannot be converted faithfully comes back as it is.
    """
    typical = bool(samples and all(samples.covers(s) for s in module.signatures if s.inputs))
    section.update(mode=settings.mode, status="failed", warnings=[], layers=[])
    try:
        sources = {s.key: s for s in (imported or module).signatures}
        data = {s.key: _data(s, sources[s.key], samples) for s in module.signatures}
        bench = Bench(module, data, scratch)
        _describe_samples(bench, settings, typical, section)
        prepared, rules = prepare(bench, settings, passes, target)
        budget = Budget(bench, settings, typical)
        scheme = _scheme(prepared, rules, budget, typical, log, section)
        if settings.mode == "none":  # The model's own scales leave nothing to choose.
            outcome = Outcome([], budget.judge(scheme.build([])))
        else:
            outcome = search(scheme, budget, log)
        section.update(describe(scheme, outcome, bench))
    except CannotRun as error:
        if settings.mode == "none":
            return _left_in_float(module, section, f"LiteRT cannot run the integer model ({error})")
        raise CompileError(
            ErrorCode.UNVERIFIED,
            f"The accuracy of the quantized model cannot be measured ({error}). Check that the "
            "model runs on all `samples`, or `exclude` the node that LiteRT names.",
        ) from error
    for node, placement in scheme.place(outcome.lifted).items():
        if placement.reason:
            log.declined("quantize", settings.mode, node, placement.reason)
    log.summary("quantize", "budget", status=section["status"], **section["mac_shares"])
    if missed := shortfalls(outcome.verdict):
        if settings.mode == "none":
            return _left_in_float(module, section, f"in integers, {missed[0]}")
        raise budget_error(outcome, settings, typical)
    if settings.mode == "none" and not section["int8_mac_share"]:
        return _left_in_float(module, section, "no layer has scales for both input and output")
    if not scheme.units:
        section["warnings"].append("Nothing could be quantized; `layers` gives the reasons.")
    return scheme.build(outcome.lifted)


def _scheme(
    module: Module,
    rules: Constraints,
    budget: Budget,
    typical: bool,
    log: PassLog,
    section: dict[str, Any],
) -> Scheme:
    if rules.settings.mode == "none":
        return IntegerScheme(Calibration(module, budget.bench), rules, Techniques())
    with_offset = set() if typical else layers_with_offset(module, rules)
    for layer in unfold_normalizations(module, rules, budget.bench, typical):
        log.summary("quantize", "unfold_normalization", layer=layer.name)
    if not rules.settings.is_calibrated:
        return WeightScheme(module, rules, with_offset)
    if rules.settings.integer_only:
        for graph in module.graphs:
            write_as_products(graph)
    for layer in standardize_outputs(module, rules, budget.outputs):
        log.summary("quantize", "standardize_outputs", layer=layer.name)
    calibration = calibrate(module, budget.bench)
    obstacles = IntegerScheme(calibration, rules, Techniques()).obstacles
    if obstacles and rules.settings.integer_only:
        shown = "; ".join(f"{node}: {reason}" for node, reason in list(obstacles.items())[:5])
        raise CompileError(
            ErrorCode.UNSUPPORTED_OPERATOR,
            f"`integer_only` cannot be met, because {len(obstacles)} nodes need floats. {shown}. "
            "Drop `integer_only`, or end the graph before them with `outputs`.",
        )
    scheme, section["techniques"] = tune(calibration, rules, budget, log)
    return scheme


def _left_in_float(module: Module, section: dict[str, Any], reason: str) -> Module:
    section.update(status="skipped", layers=[], int8_mac_share=0.0, mac_shares={"float32": 1.0})
    section["warnings"].append(
        f"The model is quantization-aware, but its layers stay in float: {reason}. "
        "Try the mode 'int8' with `samples`."
    )
    return module


def _data(signature: Signature, imported: Signature, samples: Samples | None) -> Data:
    if samples and samples.covers(signature):
        read = partial(_finite_sets, samples, signature)
        return Data.split(read, samples.count(signature), signature)
    made = list(islice(typical_inputs(signature), _generated_count(signature)))
    for name, expected in input_ranges(signature, imported).items():
        for inputs in made:
            inputs[name] = expected.denormalize(inputs[name])
    return Data.split(lambda indices: (made[index] for index in indices), len(made), signature)


def _generated_count(signature: Signature) -> int:
    """A small model has few output values for each input, and can afford more inputs."""
    work = sum(map(macs, signature.graph)) + sum(map(byte_size, signature.graph.inputs))
    is_fixed = all(is_static(value.shape[1:]) for value in signature.graph.inputs)
    return _GENERATED_IF_SMALL if is_fixed and work < _SMALL_WORK else _GENERATED_SAMPLES


def _finite_sets(
    samples: Samples, signature: Signature, indices: Iterable[int]
) -> Iterator[Tensors]:
    indices = list(indices)
    for index, inputs in zip(indices, samples.sets(signature, indices), strict=True):
        for name, array in inputs.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise CompileError(
                    ErrorCode.INVALID_SAMPLES,
                    f"Sample {index} of {name!r} holds NaN, which has no range. Remove it.",
                )
        yield inputs


def _describe_samples(
    bench: Bench, settings: QuantizationSettings, typical: bool, section: dict[str, Any]
) -> None:
    data = bench.data[bench.original.signatures[0].key]
    calibrating, held = len(data.calibrating), len(data.held_back)
    section["samples"] = {
        "source": "samples" if typical else "generated",
        "calibration": calibrating if settings.is_calibrated else 0,
        "held_back": held,
    }
    count = len({*data.calibrating, *data.held_back})
    if not typical:
        section["warnings"].append(
            "The accuracy was measured on generated inputs. Give `samples` for real ones."
        )
    elif count == 1:
        section["warnings"].append(
            f"There is 1 sample, so none is held back, and the accuracy shown says little about "
            f"other inputs. Give {_ENOUGH_SAMPLES} or more."
        )
    elif count < _ENOUGH_SAMPLES:
        exceeds = f"about 1 input in {calibrating + 1} will exceed a calibrated range, and "
        section["warnings"].append(
            f"There are only {count} samples: {exceeds if settings.is_calibrated else ''}the "
            f"{held} held back measure an agreement to within ±{min(1, 0.7 / held**0.5):.2f}. Give "
            f"{_ENOUGH_SAMPLES} or more."
        )
