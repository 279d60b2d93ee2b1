"""The folder that receives a job's artifacts."""

import hashlib
import json
from pathlib import Path

REPORT = "report.json"
MODELS = ("model.tflite", "nnapi.zip")

_BESIDE_THE_REPORT = ("report.html", "passes.jsonl", "passes.log")


def clear_output(folder: Path, source: Path | None) -> None:
    """Removes what an earlier job wrote, so that nothing takes it for the next one's result.

    A model counts as that only if the report beside it has its checksum. Raises FileExistsError,
    with nothing removed, if an artifact could replace the next job's `source`.
    """
    checksums = _recorded_checksums(folder / REPORT)
    present = [path for name in MODELS if (path := folder / name).is_file()]
    earlier = [path for path in present if checksums and checksums.get(path.name) == _sha256(path)]
    for path in present:
        if source and (
            path.samefile(source)
            or folder.samefile(source)
            or (path not in earlier and folder.resolve().is_relative_to(source.resolve()))
        ):
            raise FileExistsError(f"An artifact would overwrite the model {path}.")
    if checksums is not None:
        for path in (*earlier, *(folder / name for name in (*_BESIDE_THE_REPORT, REPORT))):
            path.unlink(missing_ok=True)


def _recorded_checksums(report: Path) -> dict[str, str] | None:
    """None unless the file is one of our reports."""
    try:
        content = json.loads(report.read_bytes())
        return dict(content.get("sha256", {})) if "graphkiln" in content["versions"] else None
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
