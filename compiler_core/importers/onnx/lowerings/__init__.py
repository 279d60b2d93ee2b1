"""One small function for each ONNX operator: lowering(build, node, *inputs).

An optional input that the node leaves out is None. Every module in this folder registers its own.
"""

import importlib
import pkgutil

from compiler_core.importers.onnx.lowerings.table import LOWERINGS

__all__ = ["LOWERINGS"]

for _found in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_found.name}")
