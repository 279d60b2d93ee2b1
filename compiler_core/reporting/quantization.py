"""The report's `quantization`."""

from typing import Literal

from compiler_core.reporting.section import Section


class SampleCounts(Section):
    source: Literal["samples", "generated"]
    calibration: int
    held_back: int


class OutputAccuracy(Section):
    """Against the float model, on the samples that were held back, under the worse kernels."""

    signature: str
    name: str
    snr_db: float | None
    worst_slice: str | None
    worst_slice_snr_db: float | None
    worst_octave_snr_db: float | None
    variation_snr_db: float | None
    top1_agreement: float | None
    min_snr_db: float | None
    min_top1_agreement: float | None
    within_budget: bool


class TechniqueGain(Section):
    kept: bool
    gain_db: float


class SensitiveTensors(Section):
    tensors: list[str]
    noise_share: float


class LayerPrecision(Section):
    name: str
    op: str
    snr_db: float | None
    precision: str
    reason: str | None


class QuantizationSection(Section):
    mode: str
    status: Literal["passed", "failed", "skipped"]
    warnings: list[str]
    layers: list[LayerPrecision]
    float_bytes: int | None = None
    samples: SampleCounts | None = None
    techniques: dict[str, TechniqueGain] = {}
    kernels: list[str] = []
    outputs: list[OutputAccuracy] = []
    int8_mac_share: float | None = None
    mac_shares: dict[str, float] = {}
    lifted: list[str] = []
    """The tensors that are kept in a higher precision, to meet the budget."""
    sensitive: list[SensitiveTensors] = []
