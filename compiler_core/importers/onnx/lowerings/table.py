from compiler_core.importers.registry import Registry

LOWERINGS = Registry()
lowers = LOWERINGS.lowers
