"""Finds the software Vulkan driver on which the accelerator runs."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

# The Vulkan loader's own variables, the newer one first.
VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
REMEDY = (
    "Install Debian's `chromium-common` and `libvulkan1`, or conda-forge's `mesa-lavapipe` with "
    "`libvulkan1` and its manifest in `VK_ICD_FILENAMES`."
)
# Debian 12's lavapipe is too old, so SwiftShader goes before the system's.
_USUAL_PLACES = (
    (sys.prefix, "share/vulkan/icd.d/lvp_icd*.json"),
    ("/usr/lib/chromium", "vk_swiftshader_icd.json"),
    ("/usr/share/vulkan/icd.d", "lvp_icd*.json"),
)


def manifests() -> list[Path]:
    """Those that the environment names, or else the first in a usual place."""
    for variable in VARIABLES:
        if named := os.environ.get(variable):
            return [Path(path).absolute() for path in named.split(os.pathsep) if path]
    found = [path for folder, name in _USUAL_PLACES for path in sorted(Path(folder).glob(name))]
    return found[:1]


def driver_files() -> list[Path]:
    """Each manifest, and the folder of its library, which holds those that the library needs."""
    files = manifests()
    for manifest in manifests():
        with suppress(OSError, ValueError, KeyError, TypeError):  # The loader will say so.
            library = json.loads(manifest.read_bytes())["ICD"]["library_path"]
            if os.sep in library:
                files.append((manifest.parent / library).resolve().parent)
    return files
