"""report.json. It grows stage by stage, so a job that fails still says how far it came."""

import json
import platform
import sys
from pathlib import Path
from typing import Any

from compiler_core import __version__
from compiler_core.errors import ErrorCode
from compiler_core.ir import Module, Value
from compiler_core.settings import Settings

REPORT = "report.json"

_FRAMEWORKS = ("ai_edge_litert", "tensorflow", "keras", "tf_keras", "onnx", "onnxruntime", "numpy")

Report = dict[str, Any]


def new_report(settings: Settings) -> Report:
    return {
        "status": "failed",
        "error": None,
        "format": None,
        "importer": None,
        "verification": {"status": "not_run"},
        "interface": [],
        "dropped_signatures": {},
        "notes": [],
        "before": None,
        "after": None,
        "deployment": None,
        "gates": [],
        "nnapi": None,
        "rewrites": {},
        "quantization": None,
        "seconds": {},
        "settings": settings.in_force(),
        "versions": {"graphkiln": __version__, "python": platform.python_version()},
    }


def mark_failed(report: Report, code: ErrorCode, message: str) -> None:
    report.update(status="failed", error={"code": code.value, "message": message})


def framework_versions() -> dict[str, str]:
    return {name: sys.modules[name].__version__ for name in _FRAMEWORKS if name in sys.modules}


def write_report(report: Report, folder: Path) -> None:
    # Renamed into place, so that a job that is killed leaves a whole report.
    draft = folder / f".{REPORT}"
    draft.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    draft.replace(folder / REPORT)


def describe_interface(module: Module) -> list[dict[str, Any]]:
    return [
        {
            "signature": signature.key,
            "inputs": [_describe(*item) for item in signature.input_values.items()],
            "outputs": [_describe(*item) for item in signature.output_values.items()],
        }
        for signature in module.signatures
    ]


def _describe(name: str, value: Value) -> dict[str, Any]:
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    entry: dict[str, Any] = {
        "name": name,
        "dtype": value.dtype.value,
        "shape": shape if value.type.ranked else None,
    }
    if quantization := value.type.quantization:
        entry |= {
            "scales": list(quantization.scales),
            "zero_points": list(quantization.zero_points),
        }
    return entry
