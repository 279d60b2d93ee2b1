"""nnapi.zip: the fixed C runtime, a program's tables, and its weights."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler_core import __version__
from compiler_core.backends.c_text import filled_templates, harmless, zip_entry
from compiler_core.backends.nnapi.geometry import shape_of
from compiler_core.backends.nnapi.options import NnapiSettings
from compiler_core.backends.nnapi.program import Program
from compiler_core.backends.nnapi.tables import Tables
from compiler_core.decompositions.operands import quantization_of
from compiler_core.ir import Value
from compiler_core.ir.costs import byte_size


def write_bundle(
    program: Program, settings: NnapiSettings, facts: Mapping[str, Any], path: Path
) -> None:
    """`facts` go into the manifest."""
    tables = Tables(program, settings.prefix, settings.relax_float16)
    manifest = {
        "generator": f"Graphkiln {__version__}",
        "prefix": settings.prefix,
        "relax_float16": settings.relax_float16,
        **facts,
        "inputs": [_describe(*item) for item in program.inputs.items()],
        "outputs": [_describe(*item) for item in program.outputs.items()],
        "weights": {"bytes": tables.weights.size, "id": tables.weights_id.hex()},
        "arena_bytes": tables.arena_bytes,
    }
    texts = _filled_templates(program, settings.prefix) | {
        f"{settings.prefix}_tables.c": tables.text,
        "manifest.json": json.dumps(manifest, indent=2) + "\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in sorted(texts.items()):
            archive.writestr(zip_entry(name), text, zipfile.ZIP_DEFLATED)
        # Stored: weights hardly shrink, and deflating them would take longer than all the rest.
        with archive.open(zip_entry("weights.bin", tables.weights.size), "w") as weights:
            weights.write(tables.weights_id)
            weights.writelines(tables.weights.chunks())


def _filled_templates(program: Program, prefix: str) -> dict[str, str]:
    rows = [
        f"| {role} {index} | `{harmless(name)}` | `{value.type}` |"
        for role, tensors in (("input", program.inputs), ("output", program.outputs))
        for index, (name, value) in enumerate(tensors.items())
    ]
    words = {
        "@api_level@": str(program.api_level),
        "@input_count@": str(len(program.inputs)),
        "@output_count@": str(len(program.outputs)),
        "@interface@": "\n".join(["| | Name | Type |", "| --- | --- | --- |", *rows]),
    }
    return filled_templates(__package__, prefix, words)


def _describe(name: str, value: Value) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name, "dtype": value.dtype.value, "shape": shape_of(value)}
    if quantization := quantization_of(value):
        entry |= {"scale": quantization.scales[0], "zero_point": quantization.zero_points[0]}
    return entry | {"bytes": byte_size(value)}
