"""One small function for each TensorFlow operator. They lower exactly, and fuse nothing."""

from compiler_core.importers.tensorflow.lowerings import arrays, elementwise, layers, reductions
from compiler_core.importers.tensorflow.lowerings.table import LOWERINGS

__all__ = ["LOWERINGS", "arrays", "elementwise", "layers", "reductions"]
