"""The builder that ONNX's lowerings use."""

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Builder, Value

# Smaller constants are bounds, scales and the like, which lowerings want to read.
_WORTH_HALVING = 256


class Build(Builder):
    def stored(self, array: Array) -> Value:
        """A constant of the model, as float32 if it is a float. float16 keeps its size on disk."""
        if array.dtype == "float16" and array.size > _WORTH_HALVING:
            return self(ops.Dequantize(), array)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return self.constant(array.astype(np.float32, copy=False))
        return self.constant(array)
