"""Arguments that change a layer's result, and that some Keras releases left out of their files.

Keras itself loads such a layer with the default, as the reference does: verification cannot tell.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import h5py
from keras.src.backend.common.backend_utils import compute_conv_transpose_output_shape
from keras.src.utils.naming import to_snake_case

from compiler_core.importers.keras.files import Configuration, Entry
from compiler_core.importers.keras.weights import paths_in
from compiler_core.importers.source import check_names

_TRANSPOSED = ("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")


def restore_arguments(configuration: Configuration, stated: Mapping[str, bool]) -> dict[str, str]:
    """From `unsaved_flags`, or from the rest of the file. Returns the flags left open, by layer."""
    lacking = [(x, flag) for x in configuration.entries() if (flag := _lost_flag(x, configuration))]
    what = "a Keras layer whose file lacks a flag"
    check_names(stated, (entry.layer for entry, _ in lacking), "unsaved_flags", what)
    flags = {flag for _, flag in lacking}
    counts = _weights_of_norms(configuration) if "rms_scaling" in flags else {}
    masks_in_calls = "causal" in flags and any(map(_states_mask_in_call, configuration.layers()))
    still_open = {}
    for entry, flag in lacking:
        if entry.layer in stated:
            entry.arguments[flag] = stated[entry.layer]
        elif flag == "rms_scaling":
            # With it a layer has one weight, and without it one each for `center` and `scale`.
            usual = entry.arguments["center"] + entry.arguments["scale"]
            if usual == 1:
                still_open[entry.layer] = flag
            else:
                entry.arguments[flag] = counts.get(entry.layer) == 1
        elif not (flag == "causal" and masks_in_calls):
            still_open[entry.layer] = flag
    if not configuration.is_keras_2:
        _restore_output_paddings(configuration)
    return still_open


def _lost_flag(entry: Entry, configuration: Configuration) -> str | None:
    if configuration.is_keras_2:
        flags = {"Attention": "causal", "AdditiveAttention": "causal"}
        if not configuration.is_older_than(2, 10):  # Which is when it came.
            flags["Normalization"] = "invert"
    else:
        flags = {"LayerNormalization": "rms_scaling"}
    flag = flags.get(entry.kind)
    return None if flag in entry.arguments else flag


def _states_mask_in_call(layer: Entry) -> bool:
    """Whoever passes this has no use for the deprecated `causal`."""
    return "use_causal_mask" in str(layer.item.get("inbound_nodes"))


def _weights_of_norms(configuration: Configuration) -> Counter[str]:
    """How many weights the file has for each layer."""
    with h5py.File(configuration.weights, "r") as file:
        paths = [path.split("/") for path in paths_in(file)]
    # An .h5 has them under the layer's name, and a .keras file under its class and position.
    by_name = Counter(path[-2] for path in paths if path[-1] in ("gamma", "beta") and path[1:])
    by_group = Counter(tuple(path[:-2]) for path in paths if path[-2:-1] == ["vars"])
    groups = _groups_within(Entry("", configuration.tree), ())
    return by_name or Counter({layer: by_group[group] for layer, group in groups})


def _groups_within(outer: Entry, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    yield outer.arguments["name"], path
    if wrapped := outer.arguments.get("layer"):
        yield from _groups_within(Entry("", wrapped), (*path, "layer"))
    seen: Counter[str] = Counter()
    for item in outer.arguments.get("layers", ()):
        stem = to_snake_case(item["class_name"])
        group = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        yield from _groups_within(Entry("", item), (*path, "layers", group))


def _restore_output_paddings(configuration: Configuration) -> None:
    """The layer after a transposed convolution records the size that it got."""
    for model in configuration.entries():
        layers = [Entry("", item) for item in model.arguments.get("layers", ())]
        lacking = [
            x for x in layers if x.kind in _TRANSPOSED and "output_padding" not in x.arguments
        ]
        if not lacking:
            continue
        shapes = _recorded_shapes(configuration, layers, model.kind == "Sequential")
        for layer in lacking:
            if recorded := shapes.get(layer.arguments["name"]):
                _fit_output_padding(layer.arguments, *recorded)


def _recorded_shapes(
    configuration: Configuration, layers: list[Entry], is_sequential: bool
) -> dict[str, tuple[Any, Any]]:
    """Each layer's input and result in its first call, where the file has both."""
    inputs, results = {}, {}
    for layer in layers:
        name = layer.arguments["name"]
        inputs[name] = layer.item.get("build_config", {}).get("input_shape")
        calls = replace(configuration, tree=layer.item.get("inbound_nodes")).entries()
        tensors = [entry.arguments for entry in calls if entry.kind == "__keras_tensor__"]
        if tensors:
            inputs[name] = tensors[0]["shape"]
        for tensor in tensors:
            producer, call, _ = tensor["keras_history"]
            if call == 0:
                results[producer] = tensor["shape"]
    if is_sequential:
        results = {name: inputs[following] for name, following in pairwise(inputs)}
    return {x: (inputs[x], results[x]) for x in inputs if inputs[x] and results.get(x)}


def _fit_output_padding(arguments: dict[str, Any], before: Any, after: Any) -> None:
    keys = ("kernel_size", "filters", "strides", "padding", "data_format", "dilation_rate")
    form = {key: arguments[key] for key in keys}
    spatial = slice(2, None) if form["data_format"] == "channels_first" else slice(1, -1)
    usual = compute_conv_transpose_output_shape(before, **form)[spatial]
    unpadded = compute_conv_transpose_output_shape(before, **form, output_padding=0)[spatial]
    sizes = list(after[spatial])
    if sizes != usual and None not in sizes + unpadded:
        arguments["output_padding"] = [a - b for a, b in zip(sizes, unpadded, strict=True)]
