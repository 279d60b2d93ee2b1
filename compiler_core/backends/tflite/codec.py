"""Our operators to and from TFLite's Operator tables, as each one's `Builtin` declares."""

import re
import typing
from collections.abc import Callable, Sequence
from dataclasses import fields
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.schema import DTYPES, TYPE_CODES, listed, schema
from compiler_core.ir import ABSENT, Array, Builtin, DType, Node, Op, Value

OPS_BY_BUILTIN = {op.builtin.name: op for op in ops.concrete_ops() if op.builtin}

# Attributes that are named differently in the schema, or spread over several fields.
_RENAMED = {"activation": "fusedActivationFunction", "axes": "squeezeDims"}
_SPREAD = {
    "stride": ("strideD", "strideH", "strideW"),
    "dilation": ("dilationDFactor", "dilationHFactor", "dilationWFactor"),
    "window": ("filterHeight", "filterWidth"),
}
# This attribute is the dtype of the output tensor.
_OUTPUT_DTYPE = "to"

_Result = TypeVar("_Result")


def _cached(function: Callable[[type[Op]], _Result]) -> Callable[[type[Op]], _Result]:
    """`cache`, typed so that mypy accepts a class as the key."""
    cached: Any = cache(function)
    return typing.cast(Callable[[type[Op]], _Result], cached)


class NotModelled(Exception):
    """The operator is used in a way that its canonical form cannot express."""


def encode(node: Node) -> tuple[Any, list[Value | Array]]:
    """The node's options table, or None, and its inputs as TFLite wants them."""
    op, builtin = node.op, node.op.builtin
    assert builtin is not None, f"{node} was not legalized"
    inputs: list[Value | Array] = [node.inputs[position] for position in builtin.order]
    inputs += node.inputs[len(builtin.order) :]
    for attribute, position in builtin.operands.items():
        inputs.insert(position, np.array(getattr(op, attribute), np.int32))
    if isinstance(op, ops.FullyConnected) and len(inputs) == 2:
        inputs.append(ABSENT)  # Leaving it out altogether takes version 6.
    if builtin.options is None:
        return None, inputs

    options = getattr(schema, f"{builtin.options}OptionsT")()
    for attribute, names in _option_fields(type(op)).items():
        value = getattr(op, attribute)
        parts = value if attribute in _SPREAD else [value]
        for name, part in zip(names, parts, strict=True):
            setattr(options, name, TYPE_CODES[part] if isinstance(part, DType) else part)
    vars(options).update(op.derived_options(node))
    return options, inputs


def decode(
    name: str, options: Any, inputs: Sequence[Value], output_dtype: DType
) -> tuple[Op, list[Value]]:
    """The canonical op and its inputs. Raises NotModelled rather than lose anything."""
    kind = OPS_BY_BUILTIN.get(name)
    if kind is None or kind.builtin is None or kind.builtin.subgraphs:
        raise NotModelled
    builtin, values = kind.builtin, list(inputs)
    if issubclass(kind, ops.Linear) and values and values[-1] is ABSENT:
        values.pop()
    if any(not value.type.ranked or value.is_variable for value in values):
        raise NotModelled

    attributes = _read_options(kind, builtin, options)
    hints = _attribute_types(kind)
    for attribute, position in builtin.operands.items():
        data = values.pop(position).data if position < len(values) else None
        if data is None or data.dtype.kind != "i" or (hints[attribute] is int and data.size != 1):
            raise NotModelled
        attributes[attribute] = (
            data.item() if hints[attribute] is int else tuple(data.flat[:].tolist())
        )
    if _OUTPUT_DTYPE in hints:
        attributes[_OUTPUT_DTYPE] = output_dtype
    if len(values) < len(builtin.order):
        raise NotModelled
    ours = [values[builtin.order.index(position)] for position in range(len(builtin.order))]
    return kind(**attributes), ours + values[len(ours) :]


def _read_options(kind: type[Op], builtin: Builtin, options: Any) -> dict[str, Any]:
    expected = getattr(schema, f"{builtin.options}OptionsT") if builtin.options else None
    if expected and not isinstance(options, expected):
        # With no table at all, the runtime reads zeros, which are not always the defaults.
        if options is not None or not issubclass(kind, ops.Arithmetic | ops.Reduce | ops.Gather):
            raise NotModelled
        options = expected()
        if hasattr(options, "potScaleInt16"):
            options.potScaleInt16 = False
    if options is None:
        return {}

    stated, hints, attributes = dict(vars(options)), _attribute_types(kind), {}
    for attribute, names in _option_fields(kind).items():
        parts = [stated.pop(name) for name in names]
        attributes[attribute] = _typed(
            parts if attribute in _SPREAD else parts[0], hints[attribute]
        )
    defaults = vars(type(options)())
    for name, value in stated.items():
        if name not in builtin.derived and not np.array_equal(value, defaults[name]):
            raise NotModelled
    return attributes


def _typed(value: Any, hint: Any) -> Any:
    try:
        if hint is DType:
            return DTYPES[value]
        if isinstance(hint, type) and issubclass(hint, Enum):
            return hint(value)
    except (KeyError, ValueError):
        raise NotModelled from None
    return tuple(listed(value)) if typing.get_origin(hint) is tuple else hint(value)


@_cached
def _attribute_types(kind: type[Op]) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


@_cached
def _option_fields(kind: type[Op]) -> dict[str, list[str]]:
    """For each attribute that the options table stores, the fields that hold it."""
    if kind.builtin is None or kind.builtin.options is None:
        return {}
    table = vars(getattr(schema, f"{kind.builtin.options}OptionsT")())
    mapping = {}
    for attribute in _attribute_types(kind):
        camel = re.sub(r"_(.)", lambda match: match[1].upper(), attribute)
        names = _SPREAD.get(attribute) or (_RENAMED.get(attribute, camel),)
        if present := [name for name in names if name in table]:
            mapping[attribute] = present
    return mapping
