"""One small function for each TensorFlow operator. They lower exactly, and fuse nothing."""

import importlib
import pkgutil

from compiler_core.importers.tensorflow.lowerings.table import LOWERINGS, ON_COMPLEX, ON_ITEMS

for _found in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_found.name}")

OPERATORS = frozenset({*LOWERINGS, *ON_COMPLEX, *ON_ITEMS})

__all__ = ["LOWERINGS", "OPERATORS"]
