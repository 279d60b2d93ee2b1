"""Chooses a precision for each matrix, writes the file, and holds it to the floors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol, TypeVar

from compiler_core import ops
from compiler_core.backends.capabilities import Capabilities, Feature
from compiler_core.errors import ErrorCode
from compiler_core.importers.huggingface.decoder import DECODE, EMBEDDING, HEAD, LOGITS
from compiler_core.ir import Array, Module
from compiler_core.language import int4
from compiler_core.language.examination import Examination
from compiler_core.language.fidelity import Judgement
from compiler_core.language.weights import (
    Stored,
    in_float16,
    in_float32,
    in_int8,
    in_int8_with_one_scale,
    with_weights,
)
from compiler_core.progress import counted
from compiler_core.quantize.balancing import round_balanced_to_int8
from compiler_core.quantize.blocks import fits_blocks
from compiler_core.quantize.exclusion import excluded_names
from compiler_core.quantize.journal import PHASE, Journal
from compiler_core.quantize.reporting import mac_shares
from compiler_core.quantize.scheme import EXCLUDED, Placement
from compiler_core.reporting.language_model import Calibration, LanguageModelSection
from compiler_core.reporting.passlog import PassLog
from compiler_core.reporting.quantization import LayerPrecision, OutputAccuracy, QuantizationSection
from compiler_core.reporting.section import StageFailed

Plan = Mapping[str, Placement]


class _Written(Protocol):
    path: Path


_File = TypeVar("_File", bound=_Written)

_STORE: dict[str, Callable[[Array], Stored]] = {
    "float32": in_float32,
    "float16": in_float16,
    "int8": in_int8,
}
# By mode: the precision of its matrices, and of those that must do better.
_PRECISIONS = {
    "float16": ("float16", "float32"),
    "dynamic": ("int8", "float32"),
    "int4": ("int4", "int8"),
}
# The shares of the int4 weights that go to int8, in the order in which they are tried.
_SHARES_IN_INT8 = (0.0, 0.15, 0.3, 0.5)
# All in int4 is good enough at this share of the limit. Later plans need only meet the limit.
_AIM = 0.2
_SENSITIVE = "it is sensitive to rounding"


@dataclass
class Quantizer:
    exam: Examination
    weightless: Module
    target: Capabilities
    log: PassLog
    account: LanguageModelSection

    def __post_init__(self) -> None:
        self._matrices, self._settings = self.exam.model.decoder.matrices, self.exam.settings
        self._calibrated = int4.Calibrated()
        self._stored = cache(self._store)

    def run(self, write: Callable[[Module], _File]) -> tuple[_File, QuantizationSection]:
        """`write` replaces the file that it wrote before. Raises StageFailed if none is good."""
        for plan, is_first_of_several in self._plans():
            forms = {
                name: self._stored(name, plan[name].precision)
                for name in counted(list(plan), "storing weights")
            }
            journal = Journal()
            file = write(with_weights(self.weightless, forms.__getitem__, self.target, journal))
            judgement = self.exam.judge_quantized(file.path)
            fidelity = self.account.fidelity = judgement.fidelity
            self.log.summary(
                PHASE, "trial", kl=round(fidelity.kl_divergence, 5), **self._shares(plan)
            )
            misses_aim = fidelity.kl_divergence > _AIM * fidelity.max_kl_divergence
            if not judgement.shortfall and not (is_first_of_several and misses_aim):
                break
        journal.write_to(self.log)
        section = self._describe(plan, judgement)
        if judgement.shortfall:
            raise StageFailed(
                ErrorCode.ACCURACY_NOT_MET, self._explain(judgement), quantization=section
            )
        return file, section

    def _plans(self) -> Iterator[tuple[Plan, bool]]:
        plan = self._usual_plan()
        candidates = [name for name, placed in plan.items() if placed.precision == "int4"]
        if not candidates:
            yield plan, False
            return
        texts, from_user = int4.calibration_texts(self.exam, self._in_int8)
        self.account.calibration = Calibration(
            tokens=texts.size, from_samples=from_user * texts.shape[1]
        )
        self._stored.cache_clear()  # What stays in int8 can now be rounded better.
        self._calibrated = int4.round_matrices(self.exam, texts, candidates)
        sizes = {name: self._matrices[name].size for name in candidates}
        blocks = self.exam.model.decoder.config.num_hidden_layers
        for share in _SHARES_IN_INT8:
            sensitive = int4.most_sensitive(sizes, blocks, share)
            yield plan | dict.fromkeys(sensitive, Placement("int8", _SENSITIVE)), share == 0

    def _usual_plan(self) -> dict[str, Placement]:
        usual, higher = _PRECISIONS[self._settings.quantization.mode]
        excluded = excluded_names(self._settings.quantization.exclude, self._matrices)
        plan = {}
        for name, matrix in self._matrices.items():
            reason = EXCLUDED if name in excluded else None
            if usual == "int4" and name in (EMBEDDING, HEAD):
                reason = "a table of tokens loses too much in int4"
            elif usual == "int4" and not fits_blocks(matrix):
                reason = "its width is no multiple of 32"
            plan[name] = Placement(higher if reason else usual, reason)
        return plan

    def _store(self, name: str, precision: str) -> Stored:
        if precision == "int4":
            return self._calibrated.in_int4[name]
        if (energy := self._calibrated.input_energy.get(name)) is not None:
            return round_balanced_to_int8(self._matrices[name], energy)
        if precision == "int8" and not self.target.has(Feature.PER_CHANNEL_HYBRID_DENSE):
            return in_int8_with_one_scale(self._matrices[name])
        return _STORE[precision](self._matrices[name])

    def _in_int8(self, name: str) -> Stored:
        return self._stored(name, "int8")

    def _shares(self, plan: Plan) -> dict[str, float]:
        """Of the MACs that one decoded token takes."""
        (decode,) = (s for s in self.weightless.signatures if s.key == DECODE)
        dense = (node for node in decode.graph if isinstance(node.op, ops.FullyConnected))
        placed = {node: plan[node.inputs[1].name] for node in dense if node.inputs[1].name in plan}
        return mac_shares(Module([decode]), placed)

    def _describe(self, plan: Plan, judgement: Judgement) -> QuantizationSection:
        measured = {
            "signature": DECODE,
            "name": LOGITS,
            "top1_agreement": round(judgement.fidelity.next_token_agreement, 4),
            "within_budget": not judgement.shortfall,
        }
        logits = OutputAccuracy.model_validate(
            dict.fromkeys(OutputAccuracy.model_fields) | measured
        )
        layers = [
            LayerPrecision(
                name=name,
                op="Gather" if name == EMBEDDING else "FullyConnected",
                snr_db=None,
                precision=placed.precision,
                reason=placed.reason,
            )
            for name, placed in plan.items()
        ]
        shares = self._shares(plan)
        return QuantizationSection(
            mode=self._settings.quantization.mode,
            status="failed" if judgement.shortfall else "passed",
            warnings=[],
            layers=layers,
            float_bytes=4 * self.exam.model.decoder.tensors.parameters,
            kernels=["xnnpack"],
            outputs=[logits],
            int8_mac_share=shares.get("int8", 0.0),
            mac_shares=shares,
            lifted=[name for name, placed in plan.items() if placed.reason == _SENSITIVE],
        )

    def _explain(self, judgement: Judgement) -> str:
        finer = {"int4": "dynamic", "dynamic": "float16"}.get(self._settings.quantization.mode)
        return (
            f"The quantized model misses {judgement.shortfall}. {judgement.fidelity.summary} "
            f"Choose the mode {finer or 'none'!r}, `exclude` some layers, or set another limit."
        )
