"""A report in a few lines."""

from typing import Any

_ROWS = {
    "operators": "operators",
    "bytes": "bytes",
    "macs": "MACs",
    "peak_memory_bytes": "peak memory",
}


def summarize(report: dict[str, Any]) -> str:
    before, after, verification = report["before"], report["after"], report["verification"]
    lines = [f"{'':12}{'before':>16}{'after':>16}"]
    lines += [f"{label:12}{before[key]:>16,}{after[key]:>16,}" for key, label in _ROWS.items()]
    if verification["status"] == "passed":
        error = f"largest error {verification['max_error'] or 0:.1e} of the peak"
        lines.append(f"Verified against {verification['reference']}: {error}.")
    else:
        lines.append(f"NOT VERIFIED. {verification['reason']}")
    lines += [
        f"Dropped the signature {key!r}. {why}" for key, why in report["dropped_signatures"].items()
    ]
    return "\n".join([*lines, *report["notes"]])
