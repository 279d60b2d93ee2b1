"""Operators that change how numbers are stored. None folds: that would undo the saving."""

from dataclasses import dataclass

from compiler_core.ir import Builtin, DType, Op, TensorType, Trait, Value
from compiler_core.ops.unary import Unary


@dataclass(frozen=True)
class Quantize(Unary):
    """Floats or other integers to integers, by the quantization on the output's type."""

    to: DType
    # Divides by the scale and rounds ties to even, as ONNX does. The kernel may be one step off.
    rounds_to_even: bool = False

    builtin = Builtin("QUANTIZE")
    traits = Trait.DISCONTINUOUS

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(self.to)


class Dequantize(Unary):
    """Quantized integers or float16 to float32."""

    builtin = Builtin("DEQUANTIZE")

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(DType.FLOAT32)


class Densify(Op):
    """A sparse constant to a dense tensor."""

    builtin = Builtin("DENSIFY")

    def infer(self, x: Value) -> TensorType:
        return x.type
