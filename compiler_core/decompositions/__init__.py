"""Each operator in simpler ones, once, for whoever lacks it; and the legalizer."""

import importlib
import pkgutil

# A decomposition joins the library when its file is imported.
for _found in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_found.name}")
