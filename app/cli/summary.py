"""A report or an inspection, in a few lines."""

from typing import Any

from compiler_core.errors import listed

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
    if quantization := report.get("quantization"):
        lines += _quantization(quantization)
    lines += [
        f"Dropped the signature {key!r}. {why}" for key, why in report["dropped_signatures"].items()
    ]
    return _printable([*lines, *report["notes"]])


def _quantization(section: dict[str, Any]) -> list[str]:
    if section["status"] != "passed":
        return list(section["warnings"])
    shares = ", ".join(f"{share:.0%} {kind}" for kind, share in section["mac_shares"].items())
    lines = [f"Then quantized, with {len(section['lifted'])} tensors lifted. MACs: {shares or 0}."]
    for output in section["outputs"]:
        agreement, snr = output["top1_agreement"], output["worst_slice_snr_db"]
        figure = f"{snr} dB above the noise" if agreement is None else f"agreement {agreement:.3f}"
        lines.append(f"  {output['name']!r}: {figure}")
    return [*lines, *section["warnings"]]


def describe(inspection: dict[str, Any]) -> str:
    lines = [f"Format: {inspection['format']}"]
    for signature in inspection["signatures"]:
        lines.append(f"Signature {signature['signature']!r}")
        for side in ("input", "output"):
            lines += [f"  {side:7}{_tensor(tensor)}" for tensor in signature[f"{side}s"]]
    lines.append(f"Operators: {sum(inspection['operators'].values()):,}")
    lines += [f"  {count:>7,}  {name}" for name, count in inspection["operators"].items()]
    lines += [
        f"Unsupported: {what}" + (f", at {listed(nodes, 3)}" if nodes else "")
        for what, nodes in inspection["unsupported"].items()
    ]
    lines += [
        f"The signature {key!r} does not convert. {why}"
        for key, why in inspection["dropped_signatures"].items()
    ]
    if error := inspection["error"]:
        lines.append(f"It does not import as it is. {error['message']} [{error['code']}]")
    return _printable(lines)


def _tensor(tensor: dict[str, Any]) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in tensor["shape"] or ())
    shape = "of unknown rank" if tensor["shape"] is None else f"[{sizes}]"
    return f"{tensor['name']!r}  {tensor['dtype']} {shape}"


def _printable(lines: list[str]) -> str:
    """A model's names must not steer the terminal."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
