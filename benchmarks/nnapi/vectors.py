"""The evaluator against Android's conformance cases."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from compiler_core.backends.nnapi.evaluator import KERNELS, Rejected, compute, validate
from compiler_core.backends.nnapi.model import Model, Operand, Operation, Type

_NEWEST_LEVEL = 31


def forms_in(model: Model) -> set[Any]:
    """Each operation's tensor types, and its list of scalars."""
    for operation in model.operations:
        types = [model.operands[index].type for index in (*operation.inputs, *operation.outputs)]
        tensors = [type.name for type in types if type.is_tensor]
        is_variadic = operation.code in ("CONCATENATION", "SPLIT")
        yield operation.code, " ".join(tensors[:1] if is_variadic else tensors)
        yield operation.code, " ".join(type.name for type in types if not type.is_tensor)


def check_vectors(folder: Path) -> tuple[set[Any], list[str]]:
    """Returns the forms that passed, and the failures."""
    passed, failures, tally = set(), [], Counter()
    for code in sorted(KERNELS):
        for case in json.loads((folder / f"{code}.json").read_text()):
            verdict, model = _judge(case)
            tally[verdict if verdict in ("passed", "rejected", "left out") else "failed"] += 1
            if verdict == "passed":
                passed.update(forms_in(model))
            elif verdict not in ("rejected", "left out"):
                failures.append(f"vector {case['name']}: {verdict}")
    print(f"Conformance cases for {len(KERNELS)} operations: {dict(tally)}")
    return passed, failures


def _judge(case: dict[str, Any]) -> tuple[str, Model | None]:
    """Cases in forms that the evaluator refuses are left out; bundles cannot hold those either."""
    entries = case["operands"]
    if any(e["type"] not in Type.__members__ or e["lifetime"] == "no_value" for e in entries):
        return "left out", None
    operations = [
        Operation(o["op"], tuple(o["inputs"]), tuple(o["outputs"])) for o in case["operations"]
    ]
    model = Model(
        [_operand(entry) for entry in entries], operations, case["inputs"], case["outputs"]
    )
    try:
        validate(model, _NEWEST_LEVEL)
        outputs = compute(model, [_array(entries[index]) for index in model.inputs])
    except Rejected as error:
        if case["expect_failure"]:
            return "rejected", model
        is_outside = "has no form" in str(error) or any(0 in e["dims"] for e in entries)
        return "left out" if is_outside else str(error), model
    if case["expect_failure"]:
        return "it was accepted", model
    for index, actual in zip(model.outputs, outputs, strict=True):
        expected, kind = _array(entries[index]), model.operands[index].type
        is_float = kind is Type.TENSOR_FLOAT32
        tolerance = {
            "rtol": 5 * 2**-23 * is_float,
            "atol": 1e-5 if is_float else "QUANT" in kind.name,
        }
        agrees = np.allclose(actual.astype(float), expected, equal_nan=True, **tolerance)
        if not agrees and not entries[index].get("ignored"):
            return f"it gives {actual.ravel()[:8]}, not {expected.ravel()[:8]}", model
    return "passed", model


def _array(entry: dict[str, Any]) -> np.ndarray:
    return np.array(entry["value"], Type[entry["type"]].numpy).reshape(entry["dims"])


def _operand(entry: dict[str, Any]) -> Operand:
    return Operand(
        Type[entry["type"]],
        tuple(entry["dims"]),
        float(np.float32(entry["scale"])),
        entry["zero_point"],
        entry.get("channel_dim", 0),
        tuple(np.float32(entry.get("channel_scales", [])).tolist()),
        _array(entry) if entry["lifetime"] == "constant" else None,
    )
