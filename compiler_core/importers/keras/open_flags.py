"""Judges by a model's structure whether a flag that its file lacks can be taken to be off."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.source import as_settings


def judge_open_flags(layers: Iterable[Any], flags: Mapping[str, str], saved_by: str) -> list[str]:
    """Refuses a model that may well have had a flag on. Returns notes for the others."""
    for layer in layers:
        if (flag := flags.get(layer.name)) and (doubt := _reason_to_doubt(layer, flag)):
            alike = [name for name in flags if flags[name] == flag]
            raise CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"Keras {saved_by!r} did not save whether {listed(alike, 3)} had `{flag}=True`, "
                f"and {layer.name!r} {doubt}. If the code that built the model does not pass it, "
                f"use the settings {as_settings({'unsaved_flags': dict.fromkeys(alike, False)})}. "
                "Put true for each layer to which it does.",
            )
    attentions = [name for name in flags if flags[name] == "causal"]
    if not attentions:
        return []
    return [
        f"Keras {saved_by!r} did not save whether {listed(attentions, 3)} had the deprecated "
        "`causal=True`. It is taken to be off, as when Keras loads the file. If it was on, say so "
        "in `unsaved_flags`."
    ]


def _reason_to_doubt(layer: Any, flag: str) -> str | None:
    """That the flag was off, in a model that has been loaded."""
    if flag == "rms_scaling":
        return "has one weight either way"
    if flag == "invert":
        is_late = any(_is_trained(node.layer) for node in _nodes_before(layer))
        return "follows trained layers, as one that scales a result back does" if is_late else None
    if "causal" in layer.name.lower():
        return "is named so"
    is_decoder = any(_attends_to_itself(x) and _steps_reach_the_end(x) for x in layer.inbound_nodes)
    return "is self-attention in a model with a result for each step" if is_decoder else None


def _is_trained(layer: Any) -> bool:
    return any("kernel" in weight.name for weight in layer.weights)


def _nodes_before(layer: Any) -> set[Any]:
    pending, found = list(layer.inbound_nodes), set[Any]()
    while pending:
        fresh = set(pending.pop().parent_nodes) - found
        found |= fresh
        pending += fresh
    return found


def _keeps_steps(node: Any, tensor: Any) -> bool:
    results = tf.nest.flatten(node.outputs)
    return any(len(y.shape) > 2 and y.shape[1] == tensor.shape[1] for y in results)


def _attends_to_itself(node: Any) -> bool:
    def origin(tensor: Any) -> Any:
        """Before any projections."""
        inputs = tensor.node.keras_inputs
        while (
            len(inputs) == 1 and len(inputs[0].shape) > 2 and _keeps_steps(tensor.node, inputs[0])
        ):
            tensor = inputs[0]
            inputs = tensor.node.keras_inputs
        return tensor

    query, value, *_ = node.keras_inputs
    return origin(query) is origin(value)


def _steps_reach_the_end(attention: Any) -> bool:
    """Then each step could see its own future, which a model that predicts it must not."""
    query, pending, seen = attention.keras_inputs[0], [attention], set[Any]()
    while pending:
        node = pending.pop()
        readers = {x for x in node.layer.outbound_nodes if node in x.parent_nodes}
        if not readers:
            return True
        fresh = {reader for reader in readers if _keeps_steps(reader, query)} - seen
        seen |= fresh
        pending += fresh
    return False
