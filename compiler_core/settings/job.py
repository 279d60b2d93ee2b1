"""A job's settings."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from compiler_core.backends.capabilities import Feature
from compiler_core.backends.interface import Backend
from compiler_core.backends.registry import BACKENDS
from compiler_core.devices.cpu.tunings.loop_large_recurrence import loop_large_recurrence
from compiler_core.devices.knobs import Preset, all_passes, enabled_passes, preset_knobs
from compiler_core.devices.registry import DEFAULT_DEVICE, DEVICES
from compiler_core.errors import CompileError, ErrorCode, listed, suggest
from compiler_core.rewrite import Rule
from compiler_core.settings.gates import Gates
from compiler_core.settings.images import ImageSettings
from compiler_core.settings.language_model import LanguageModelSettings
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.strict import Spelling, StrictModel

Name = Annotated[str, Field(min_length=1, max_length=4096)]
Size = Annotated[StrictInt, Field(ge=-1, lt=2**31)]
Release = Annotated[
    str, Spelling(r"^[0-9]{1,2}\.[0-9]{1,3}(\.[0-9]{1,3})?$", 'Give a release as text, like "2.4"')
]


def _knob_spellings() -> dict[str, str]:
    passes = sorted(all_passes().items())
    return {spelling: name for name, rule in passes for spelling in (name, *rule.aliases)}


def _describe_knobs(schema: dict[str, Any]) -> None:
    schema["additionalProperties"] = False
    schema["properties"] = {
        spelling: {"type": "boolean", "description": f"Another spelling of `{name}`."}
        for spelling, name in _knob_spellings().items()
    } | {
        name: {"type": "boolean", "default": rule.default, "description": rule.summary}
        for name, rule in all_passes().items()
    }


class Settings(StrictModel):
    """Those that belong to no target. `parse_settings` gives a subclass that has the rest."""

    targets: list[str] = Field(default=["tflite"], min_length=1)
    """The artifacts to make."""

    device: str = DEFAULT_DEVICE
    """Where the TFLite file will run. It is tuned for that device, and checked on its runtime."""

    objective: Literal["balanced", "speed"] = "balanced"
    """`speed` also runs the device's tunings that make the file larger. They need float32 weights,
    so a quantized result is the same under both."""

    inputs: list[Name] | None = Field(default=None, min_length=1)
    """Tensors at which the graph starts, in order. By default, the model's own inputs."""

    outputs: list[Name] | None = Field(default=None, min_length=1)
    """Tensors at which the graph ends, in order. By default, the model's own outputs."""

    input_shapes: dict[Name, list[Size | None]] = {}
    """Pins open dimensions of inputs. `null` or `-1` leaves a dimension as it is."""

    signatures: list[Name] | None = Field(default=None, min_length=1)
    """The SavedModel signatures to keep; each must convert. By default, all that do."""

    bridge: StrictBool = True
    """Lets TensorFlow's converter import a model with pure operators that Graphkiln lacks."""

    unsaved_flags: dict[Name, StrictBool] = {}
    """By Keras layer, whether it was built with the flag that its release left out of the file:
    `causal` of an attention, `rms_scaling` of a layer norm, or `invert` of a `Normalization`."""

    layouts: dict[Name, Literal["NCHW", "NHWC"]] = {}
    """The layout that an input or output should have in the artifact. `input_shapes` stays in
    the model's own layout; samples take the new one."""

    images: dict[Name, ImageSettings] = {}
    """By input name, how pictures become that input: `(pixel - mean) * scale / std`, with pixels
    from 0 to 255. `bgr` says that the model expects blue first. With `fold`, the artifact takes
    uint8 RGB pixels and does this itself."""

    class_labels: list[Name] = Field(default=[], max_length=100_000)
    """The names of the classes, in order. The TFLite file then has the metadata that MediaPipe's
    tasks read."""

    optimization: Preset | None = None
    """Which passes run, before `knobs` apply: `none`, `default`, or `portable`, which leaves out
    all tuning for the device. Unless set, it is `default` for a float result, and `portable` for a
    quantized or NNAPI one; a quantized one then keeps the tunings that suit integer kernels."""

    knobs: dict[str, StrictBool] = Field(default={}, json_schema_extra=_describe_knobs)
    """Turns single passes on or off."""

    quantization: QuantizationSettings = QuantizationSettings()

    language_model: LanguageModelSettings = LanguageModelSettings()

    min_runtime: Release | None = None
    """The oldest TensorFlow Lite release that must run the file, such as `"2.4"`. Newer operators
    and quantized forms are written with older ones, or the job fails and names them."""

    plan_arena: StrictBool = True
    """On a microcontroller, lets the file say where each tensor lies, if that saves memory. Turn it
    off for a file that Arm's Vela will compile."""

    measure_latency: StrictBool = False
    """Times the model before and after, on the worker's CPU."""

    gates: Gates = Gates()

    allow_unverified: StrictBool = False
    """Lets a job succeed whose result cannot be checked. A result found wrong still fails."""

    timeout_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False, strict=True)
    """The job's deadline. By default, and at most, the server's limit."""

    @classmethod
    def hint(cls, unknown_key: str) -> str:
        is_knob = unknown_key in _knob_spellings()
        return "It is a knob, and belongs under 'knobs'." if is_knob else super().hint(unknown_key)

    @field_validator("inputs", "outputs", "signatures")
    @classmethod
    def _distinct(cls, names: list[str] | None) -> list[str] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("A name is listed twice; list each once.")
        return names

    @field_validator("class_labels")
    @classmethod
    def _one_line_each(cls, labels: list[str]) -> list[str]:
        if broken := [label for label in labels if "\n" in label or "\r" in label]:
            raise ValueError(f"A label must be one line, unlike {listed(broken, 1)}.")
        return labels

    @field_validator("knobs")
    @classmethod
    def _canonical_knobs(cls, given: dict[str, bool]) -> dict[str, bool]:
        knobs: dict[str, bool] = {}
        for spelling, value in given.items():
            name = knob_name(spelling)
            if knobs.setdefault(name, value) != value:
                raise ValueError(f"The knob {name!r} is set both on and off, under two spellings.")
        return knobs

    @model_validator(mode="before")
    @classmethod
    def _device_of_targets(cls, given: Any) -> Any:
        """A target that exists for one device only says which is meant."""
        targets = given.get("targets") if isinstance(given, Mapping) else None
        for name, backend in BACKENDS.items():
            if backend.device and isinstance(targets, list) and name in targets:
                return {"device": backend.device, **given}
        return given

    @model_validator(mode="after")
    def _suits_the_device(self) -> Self:
        device, mode = DEVICES[self.device], self.quantization.mode
        if device.quantization_modes is not None and mode not in device.quantization_modes:
            raise ValueError(
                f"The {device.title} cannot run the quantization mode {mode!r}. Choose from "
                f"{listed(device.quantization_modes)}."
            )
        if self.gates.max_arena_bytes is not None and not device.has_arena:
            others = listed(name for name, other in DEVICES.items() if other.has_arena)
            raise ValueError(f"`gates.max_arena_bytes` needs the `device` {others}.")
        for backend in self.backends:
            if backend.device not in (None, self.device):
                raise ValueError(
                    f"The target {backend.name!r} needs the `device` {backend.device!r}."
                )
            if mode == "int4" and not backend.capabilities.has(Feature.INT4_BLOCKS):
                raise ValueError(
                    f"{backend.title} has no int4 weights. Leave {backend.name!r} out of "
                    "`targets`, or choose the quantization mode 'dynamic' or 'int8'."
                )
        return self

    @property
    def quantization_in_force(self) -> QuantizationSettings:
        return self.quantization.with_defaults(DEVICES[self.device].prefers_strict_int8)

    @property
    def backends(self) -> list[Backend]:
        return [backend for name, backend in BACKENDS.items() if name in self.targets]

    @property
    def preset(self) -> Preset:
        usual: Preset = "default" if self._runs_in_float and self._runs_on_device else "portable"
        return self.optimization or usual

    @property
    def passes(self) -> list[Rule]:
        return enabled_passes(self._knobs_in_force, self.preset, self.device)

    @property
    def passes_for_integers(self) -> list[Rule]:
        """For a model that its own scales will turn into integers, whatever the mode. A tuning for
        floats would make tensors that have no scale."""
        device = DEVICES[self.device]
        for_floats = {rule.name for rule in device.tunings if rule not in device.integer_tunings}
        return [
            rule
            for rule in self.passes
            if rule.name in self.knobs or (rule.suits_integers and rule.name not in for_floats)
        ]

    @property
    def _runs_in_float(self) -> bool:
        return self.quantization.mode in ("none", "float16")

    @property
    def _runs_on_device(self) -> bool:
        return all(backend.uses_device_kernels for backend in self.backends)

    @property
    def _knobs_in_force(self) -> dict[str, bool]:
        knobs = preset_knobs(self.preset, self.device)
        if self.optimization is None and self._runs_on_device:
            knobs |= {rule.name: rule.default for rule in DEVICES[self.device].integer_tunings}
        if not self._runs_in_float:
            knobs |= {name: False for name, rule in all_passes().items() if not rule.suits_integers}
        if self.min_runtime or not self._runs_on_device:
            knobs[loop_large_recurrence.name] = False
        if self._may_spend_size:
            knobs |= {rule.name: True for rule in DEVICES[self.device].speed_tunings}
        return knobs | self.knobs

    @property
    def _may_spend_size(self) -> bool:
        is_tuned_float = self.preset == "default" and self.quantization.mode == "none"
        return self.objective == "speed" and is_tuned_float

    def in_force(self) -> dict[str, Any]:
        """With every default written out."""
        return self.model_dump(mode="json") | {
            "optimization": self.preset,
            "knobs": self._knobs_in_force,
            "quantization": self.quantization_in_force.model_dump(mode="json"),
        }


def settings_model() -> type[Settings]:
    """`Settings`, with the names and the settings of the registered targets and devices."""
    return _with_registered(tuple(BACKENDS.values()), tuple(DEVICES))


@cache
def _with_registered(backends: tuple[Backend, ...], devices: tuple[str, ...]) -> type[Settings]:
    names: Any = Literal[tuple(backend.name for backend in backends)]
    fields: dict[str, Any] = {"targets": (list[names], Settings.model_fields["targets"])}
    fields["device"] = (Literal[devices], Settings.model_fields["device"])
    for backend in backends:
        if backend.settings_type:
            fields[backend.name] = (backend.settings_type, backend.settings_type())
    return create_model(
        "Settings", __base__=Settings, __doc__="Every setting is optional.", **fields
    )


def knob_name(spelling: str) -> str:
    spellings = _knob_spellings()
    if spelling not in spellings:
        raise ValueError(f"Unknown knob {spelling!r}. {suggest(spelling, spellings)}")
    return spellings[spelling]


def parse_settings(given: Mapping[str, Any] | str | bytes) -> Settings:
    """Settings from a mapping or from JSON, with every fault in one message."""
    try:
        if isinstance(given, str | bytes):
            return settings_model().model_validate_json(given)
        return settings_model().model_validate(given)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, ('settings', *fault['loc'])))!a}: "
            + fault["msg"].removeprefix("Value error, ").removesuffix(".")
            for fault in error.errors()[:10]
        )
        message = " ".join(fault if fault.endswith("?") else f"{fault}." for fault in faults)
        raise CompileError(ErrorCode.INVALID_SETTINGS, message) from None
