"""One lowering for each ATen operator that we convert ourselves. They fuse nothing."""

import importlib
import pkgutil

from compiler_core.importers.pytorch.lowerings.table import LOWERINGS, WITHOUT_SCHEMA

for _found in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_found.name}")

__all__ = ["LOWERINGS", "WITHOUT_SCHEMA"]
