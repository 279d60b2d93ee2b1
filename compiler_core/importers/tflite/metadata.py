"""The metadata entries of a TFLite upload, which are dropped once they no longer hold."""

from compiler_core.ir import Module

# For apps and code generators: what each input and output means, and how to prepare it.
DESCRIPTION = "TFLITE_METADATA"


def drop_metadata(module: Module, name: str, reason: str) -> list[str]:
    """Remove the entry. If there was one, return a note for the report."""
    if name not in dict(module.metadata):
        return []
    module.metadata = [entry for entry in module.metadata if entry[0] != name]
    return [f"The metadata entry {name!r} was dropped, because {reason}."]
